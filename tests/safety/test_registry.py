"""A stored version is never written over, and a damaged log never changes what is live unseen."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.colours import colour_bundle
from vitfit import InputError, release
from vitfit.release import registry

LOG = Path("registry", registry.DATABASE)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def promote(*names):
    for name in names:
        live = release.promote(colour_bundle(Path(name), weights=name.encode()), force="set-up")
    return live


def sql(script):
    with closing(sqlite3.connect(LOG)) as database:
        database.executescript(script)


def stored():
    return {file: file.read_bytes() for file in Path("registry/versions").glob("*/*.*")}


def damage():
    return "\n".join(registry.registry_damage("registry"))


def test_deleting_an_old_version_does_not_expose_the_live_one():
    promote("a", "b")
    shutil.rmtree("registry/versions/1")
    sql("DELETE FROM events WHERE version = 1; DELETE FROM versions WHERE version = 1")
    before = stored()
    live = promote("c")
    assert before.items() <= stored().items()
    assert (live.version, live.replaced) == (3, 2)
    assert "version 1" in damage()


@pytest.mark.parametrize("later", ["b", "bc"])
def test_an_older_log_writes_over_no_version(later):
    promote("a")
    backup = LOG.read_bytes()
    promote(*later)
    LOG.write_bytes(backup)
    before = stored()
    assert promote("z").version == 2 + len(later)
    assert before.items() <= stored().items()
    assert f"{Path('versions/2')} is not in the log" in damage()


def test_a_promotion_cut_short_before_its_commit_blocks_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    promote("a")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(registry, "_make_live", interrupt)
        promote("b")
    assert registry.live_release("registry").version == 1
    assert promote("c").replaced == 1
    assert release.rollback().version == 1


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM events WHERE id = 3",
        "DELETE FROM events",
        "DELETE FROM versions WHERE version = 1",
        "UPDATE events SET version = 2 WHERE id = 3",
        "UPDATE events SET version = 'x' WHERE id = 3",
    ],
)
def test_a_lost_entry_makes_no_other_version_live(cli, script):
    promote("a", "b")
    release.rollback()
    sql(script)
    assert not any(each.live for each in release.list())
    with pytest.raises(InputError, match="live version is unknown"):
        registry.live_bundle("registry")
    for command in (["rollback"], ["promote", "b"]):
        finished = cli("release", *command)
        assert (finished.status, finished.err.count("\n")) == (3, 1)
    assert "live version is unknown" in damage()
    assert release.rollback(to=2).live
    assert registry.live_release("registry").version == 2


def test_a_format_1_registry_is_sound_until_it_loses_an_event():
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "registry-1", "registry")
    assert registry.registry_damage("registry") == []
    sql("DELETE FROM events WHERE version = 2")
    with pytest.raises(InputError, match="live version is unknown"):
        registry.live_release("registry")


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM events WHERE id = 1",
        "DELETE FROM events WHERE id = 2",
        "DELETE FROM versions WHERE version = 2",
        "DELETE FROM versions",
        "UPDATE versions SET replaced = 9",
        "UPDATE versions SET replaced = version",
        "UPDATE versions SET replaced = 'x'",
        "DROP TABLE events",
    ],
)
def test_no_damage_to_the_log_ends_in_a_traceback(cli, script):
    promote("a", "b", "c")
    sql(script)
    before = stored()
    for command in ("list", "rollback --steps 2", "rollback --to 1", "promote b --force repair"):
        finished = cli("release", *command.split())
        assert finished.status != 1 and "unexpectedly" not in finished.err
    assert before.items() <= stored().items()


def test_each_damaged_version_is_named():
    promote("a", "b", "c")
    assert damage() == ""
    shutil.rmtree("registry/versions/1")
    Path("registry/versions/2/model.onnx").unlink()
    first, second, third = (each.damage() for each in release.list())
    assert ("missing" in first, "model.onnx" in second, third) == (True, True, None)
    assert damage() == f"{first}\n{second}"
