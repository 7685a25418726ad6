import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.colours import colour_bundle, colour_files, save_bundle, two_unlike_bundles
from vitfit import InputError, Predictor, release
from vitfit.bundle import GRAPH, WEIGHTS, check_destination, open_bundle
from vitfit.evaluation.hardware import this_hardware
from vitfit.release.registry import DATABASE, live_bundle
from vitfit.release.verdicts import Verdict, read_verdicts, store_verdict


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def old(tmp_path):
    """A bundle that is live."""
    path = colour_bundle(tmp_path / "old")
    judge(path)
    release.promote(path)
    return path


@pytest.fixture
def new(tmp_path):
    return colour_bundle(tmp_path / "new", (64, 40))


def judge(candidate, baseline=None, outcome="pass"):
    verdict = Verdict(
        outcome=outcome,
        candidate=str(candidate),
        candidate_digest=open_bundle(candidate).digest,
        baseline=str(baseline),
        baseline_digest=baseline and open_bundle(baseline).digest,
        data="test.csv",
        data_checksum="",
        hardware=this_hardware(),
        rules=(),
    )
    store_verdict(open_bundle(candidate), verdict)


def live_versions():
    return [each.version for each in release.list() if each.live]


def damage(file):
    file.chmod(0o644)
    file.write_bytes(b"damaged")


def test_reading_an_unused_registry_creates_nothing(cli, tmp_path):
    assert cli("release", "list", "--json").json == []
    assert live_bundle("registry") is None
    assert "no releases" in cli("release", "rollback").err
    assert not list(tmp_path.iterdir())


def test_a_release_outlives_its_source_and_is_read_only(cli, old):
    digest = open_bundle(old).digest
    shutil.rmtree(old)
    (listed,) = cli("release", "list", "--json").json
    assert (listed["version"], listed["live"], listed["grounds"]) == (1, True, "first")
    assert open_bundle(listed["path"]).digest == digest
    files = filter(Path.is_file, Path(listed["path"]).rglob("*"))
    assert not any(file.stat().st_mode & 0o222 for file in files)


def test_a_registry_can_be_moved(old):
    Path("registry").rename("elsewhere")
    assert live_bundle("elsewhere").digest == open_bundle(old).digest


def test_a_passing_verdict_against_the_live_version_promotes_and_is_kept(cli, old, new):
    judge(new, old)
    assert "Version 2 is live (passed the gate)" in cli("release", "promote", new).out
    assert read_verdicts(live_bundle("registry")) == read_verdicts(open_bundle(new))


def test_without_a_verdict_the_command_says_what_to_run(cli, old, new):
    finished = cli("release", "promote", new)
    assert finished.status == 2
    assert f"vitfit gate {new} --against live" in finished.err
    assert live_versions() == [1]


@pytest.mark.parametrize("outcome", ["fail", "not enough evidence"])
def test_the_latest_verdict_decides(old, new, outcome):
    judge(new, old)
    judge(new, old, outcome)
    with pytest.raises(InputError, match=outcome):
        release.promote(new)


def test_a_verdict_lapses_when_another_version_goes_live(tmp_path, old, new):
    judge(new, old)
    release.promote(colour_bundle(tmp_path / "third", gain=3.0), force="hotfix")
    with pytest.raises(InputError, match="another model"):
        release.promote(new)


def test_a_verdict_does_not_carry_over_to_other_bytes(tmp_path, old, new):
    judge(new, old)
    other = colour_bundle(tmp_path / "other", (64, 40), gain=3.0)
    shutil.copytree(new / "verdicts", other / "verdicts")
    with pytest.raises(InputError, match="no verdict"):
        release.promote(other)


def test_force_needs_a_reason_and_keeps_it_as_text(cli, old, new):
    assert "needs a reason" in cli("release", "promote", new, "--force", " ").err
    assert "not UTF-8" in cli("release", "promote", new, "--force", "caf\udce9").err
    reason = "it's [bold]urgent'); --"
    assert cli("release", "promote", new, "--force", reason, "--json").json["reason"] == reason
    assert f"forced: {reason}" in cli("release", "list").out


def test_force_excuses_neither_damage_nor_an_untrained_head(tmp_path, new):
    manifest, files = colour_files()
    untrained = save_bundle(tmp_path / "untrained", manifest.changed(head_trained=False), files)
    damage(new / WEIGHTS)
    for path, cause in ((untrained, "never trained"), (new, "damaged")):
        with pytest.raises(InputError, match=cause):
            release.promote(path, force="please")
    assert release.list() == []


def test_promoting_the_live_bundle_again_changes_nothing_unless_it_is_damaged(old):
    before = release.list()
    assert [release.promote(old)] == before == release.list()
    damage(before[0].path / GRAPH)
    assert release.promote(old, force="repair").open()


def test_a_rollback_restores_size_labels_and_preprocessing_together(tmp_path):
    small, large = two_unlike_bundles(tmp_path)
    release.promote(small, force="trial")
    assert Predictor(release.promote(large, force="trial").path).labels[0] == "blue"
    assert Predictor(release.rollback().path).contract == open_bundle(small).contract


def test_a_rollback_never_revives_a_version_that_was_rolled_back(cli, tmp_path, old, new):
    release.promote(new, force="bad")
    release.rollback()
    for gain in (2.0, 3.0):
        release.promote(colour_bundle(tmp_path / str(gain), gain=gain), force="trial")
    assert "cannot go back 3" in cli("release", "rollback", "--steps", 3).err
    assert cli("release", "rollback", "--steps", 2, "--json").json["version"] == 1
    assert cli("release", "rollback", "--to", 2, "--json").json["version"] == 2


@pytest.mark.parametrize("how", [{"to": 0}, {"to": 3}, {"steps": 0}, {"steps": 1, "to": 1}])
def test_a_senseless_rollback_changes_nothing(old, new, how):
    release.promote(new, force="trial")
    with pytest.raises(InputError):
        release.rollback(**how)
    assert live_versions() == [2]


def test_a_damaged_or_swapped_version_is_not_made_live(old, new):
    first = release.list()[0].path
    release.promote(new, force="trial")
    damage(first / GRAPH)
    with pytest.raises(InputError, match="damaged"):
        release.rollback()
    shutil.rmtree(first)
    shutil.copytree(new, first)
    with pytest.raises(InputError, match="not the bundle that was promoted"):
        release.rollback()
    assert live_versions() == [2]


def test_no_output_can_replace_a_version_or_a_registry(old):
    for destination in ("registry/versions/1", "registry/versions/2"):
        with pytest.raises(InputError, match="in a registry"):
            check_destination(destination, overwrite=True)
    release.promote(old, registry=old / "inner")
    with pytest.raises(InputError, match="holds a registry"):
        check_destination(old, overwrite=True)


def test_a_newer_registry_is_refused_untouched(cli, old, new):
    file = Path("registry", DATABASE)
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 2")
    before = file.read_bytes()
    for command in (["list"], ["rollback"], ["promote", new, "--force", "trial"]):
        finished = cli("release", *command)
        assert (finished.status, "newer registry format" in finished.err) == (2, True)
    assert file.read_bytes() == before


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_a_lost_log_is_not_taken_for_a_new_registry(old, new, content):
    file = Path("registry", DATABASE)
    file.unlink() if content is None else file.write_bytes(content)
    for attempt in (release.list, lambda: release.promote(new)):
        with pytest.raises(InputError, match="backup"):
            attempt()
    assert open_bundle("registry/versions/1").digest == open_bundle(old).digest


@settings(max_examples=8)
@given(st.lists(st.integers(0, 2), max_size=8))
def test_the_live_version_is_the_top_of_a_stack(tmp_path_factory, moves):
    """0 promotes, and any other number goes back that many steps."""
    folder = tmp_path_factory.mktemp("stack")
    registry, stack, events = folder / "registry", [], 0
    for number, steps in enumerate(moves):
        if steps == 0:
            path = colour_bundle(folder / str(number), weights=b"%d" % number)
            stack.append(release.promote(path, registry=registry, force="trial").version)
        elif steps < len(stack):
            release.rollback(registry=registry, steps=steps)
            del stack[-steps:]
        else:
            continue
        events += 1
        versions = release.list(registry=registry)
        assert [each.version for each in versions if each.live] == stack[-1:]
        assert sum(len(each.events) for each in versions) == events


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_kills_a_full_disk_and_eight_promoters_lose_nothing():
    sizes = ["--kills", "18", "--disk-steps", "6", "--rounds", "1"]
    command = [sys.executable, "-m", "benchmarks.durability", *sizes]
    finished = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("18 kills") == 2
