import errno
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vitfit import InputError, staging, stamps
from vitfit.staging import check_destination, staged

MARKER = "marker.txt"


def write(destination, text, *, overwrite=False):
    with staged(destination, overwrite=overwrite, marker=MARKER) as folder:
        (folder / MARKER).write_text(text)


def content(destination):
    return (destination / MARKER).read_text().strip()


def names(folder):
    return sorted(item.name for item in folder.iterdir())


@pytest.fixture(params=["one step", "plain renames"])
def any_system(request, monkeypatch):
    if request.param == "plain renames":
        monkeypatch.setattr(staging, "_rename_in_one_step", lambda *_: False)


@pytest.fixture
def on_second_rename(monkeypatch):
    """On a system that needs two renames, call a function in the gap between them."""

    def arrange(interrupt):
        rename = Path.rename

        def interrupted(source, target):
            if source.parent.name == "new":
                interrupt()
            return rename(source, target)

        monkeypatch.setattr(staging, "_rename_in_one_step", lambda *_: False)
        monkeypatch.setattr(Path, "rename", interrupted)

    return arrange


def test_an_output_is_replaced_only_when_asked(tmp_path, any_system):
    write(tmp_path / "out", "old")
    with pytest.raises(InputError, match="--overwrite"):
        write(tmp_path / "out", "new")
    assert content(tmp_path / "out") == "old"
    write(tmp_path / "out", "new", overwrite=True)
    assert content(tmp_path / "out") == "new"
    assert names(tmp_path) == ["out"]


def test_an_empty_folder_is_free(tmp_path, any_system):
    (tmp_path / "out").mkdir()
    write(tmp_path / "out", "new")
    assert content(tmp_path / "out") == "new"


def test_a_file_is_staged_like_a_folder(tmp_path, any_system):
    for text in ("old", "new"):
        with staged(tmp_path / "a" / "file.txt", overwrite=text == "new") as path:
            path.write_text(text)
        assert (tmp_path / "a" / "file.txt").read_text().strip() == text
    assert names(tmp_path / "a") == ["file.txt"]


def test_someone_elses_folder_is_never_replaced(tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "a.jpg").touch()
    with pytest.raises(InputError, match="not an earlier output"):
        write(tmp_path / "photos", "new", overwrite=True)


def test_the_folder_that_holds_the_current_directory_is_refused(tmp_path, monkeypatch):
    write(tmp_path / "out", "old")
    (tmp_path / "out" / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "out" / "inner")
    for destination in (".", ".."):
        with pytest.raises(InputError, match="current directory"):
            write(Path(destination), "new", overwrite=True)


def test_a_link_is_written_through(tmp_path):
    write(tmp_path / "real", "old")
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link", "new", overwrite=True)
    assert (tmp_path / "link").is_symlink()
    assert content(tmp_path / "real") == "new"


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o755), (0o027, 0o750), (0o002, 0o775)])
def test_permissions_follow_the_umask(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        write(tmp_path / "out", "new")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) & 0o777 == mode


def test_everything_is_flushed_before_it_gets_its_name(tmp_path, monkeypatch):
    flushes = []

    def record(descriptor):
        flushes.append((os.fstat(descriptor).st_ino, (tmp_path / "out").exists()))

    monkeypatch.setattr(os, "fsync", record)
    write(tmp_path / "out", "new")
    file, folder, parent = (
        p.stat().st_ino for p in (tmp_path / "out" / MARKER, tmp_path / "out", tmp_path)
    )
    assert flushes == [(file, False), (folder, False), (parent, True)]


def test_a_full_disk_keeps_the_old_output_and_is_named(tmp_path):
    write(tmp_path / "out", "old")
    with (
        pytest.raises(OSError, match=r"no room to write .*out"),
        staged(tmp_path / "out", overwrite=True, marker=MARKER),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (content(tmp_path / "out"), names(tmp_path)) == ("old", ["out"])


def test_a_failure_between_two_renames_puts_the_old_output_back(tmp_path, on_second_rename):
    write(tmp_path / "out", "old")

    def fail():
        raise OSError(errno.EIO, "Input/output error")

    on_second_rename(fail)
    with pytest.raises(OSError, match="Input/output"):
        write(tmp_path / "out", "new", overwrite=True)
    assert (content(tmp_path / "out"), names(tmp_path)) == ("old", ["out"])


def test_a_kill_between_two_renames_is_undone_by_the_next_writer(tmp_path, on_second_rename):
    working, killed = tmp_path / "working", tmp_path / "killed"
    write(working / "out", "old")
    # A kill leaves the folder exactly as it is at that moment.
    on_second_rename(lambda: shutil.copytree(working, killed))
    write(working / "out", "new", overwrite=True)
    assert not (killed / "out").exists()
    with pytest.raises(InputError, match="exists"):
        check_destination(killed / "out", overwrite=False, marker=MARKER)
    assert (content(killed / "out"), names(killed)) == ("old", ["out"])


def test_a_second_writer_is_refused_and_leaves_work_in_progress_alone(tmp_path, any_system):
    with staged(tmp_path / "out", overwrite=True, marker=MARKER) as folder:
        (folder / MARKER).write_text("slow")
        with staging.one_run(), pytest.raises(InputError, match="another run"):
            write(tmp_path / "out", "quick")
    assert (content(tmp_path / "out"), names(tmp_path)) == ("slow", ["out"])


def test_of_writers_that_start_together_never_two_go_on(tmp_path):
    start, tried = Barrier(4), Barrier(4)

    def attempt(_):
        start.wait()
        try:
            with staging.claimed(tmp_path / "out"):
                tried.wait()
        except InputError:
            tried.wait()
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(attempt, range(4))) <= 1
    assert names(tmp_path) == []


@given(
    content=st.binary(max_size=300), place=st.integers(0), suffix=st.sampled_from(["png", "svg"])
)
def test_a_stamp_holds_until_any_byte_changes(tmp_path_factory, content, place, suffix):
    file = tmp_path_factory.getbasetemp() / f"stamped.{suffix}"
    file.write_bytes(b"head of the file" + content)
    assert not stamps.is_stamped(file)
    stamps.stamp(file)
    assert stamps.is_stamped(file)
    changed = bytearray(file.read_bytes())
    changed[place % len(changed)] ^= 1
    file.write_bytes(changed)
    assert not stamps.is_stamped(file)


def test_the_loser_of_a_race_replaces_nothing(tmp_path, any_system):
    write(tmp_path / "out", "winner")
    with staging.workplace(tmp_path / "out") as folder:
        folder.mkdir()
        with pytest.raises(InputError, match="exists"):
            staging.publish(folder, tmp_path / "out", overwrite=False)
    assert content(tmp_path / "out") == "winner"
