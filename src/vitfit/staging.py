"""Outputs appear whole or not at all, have one writer, and replace only what vitfit wrote.

Each is written in a work folder beside its destination, `.NAME.ID.partial`, and then renamed. The
writer holds a lock in that folder while it lives, which is how another tells work in progress from
the remains of a killed run.
"""

import ctypes
import errno
import os
import random
import re
import shutil
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path

from vitfit import stamps
from vitfit.errors import InputError

SEAL = ".immutable"
"""Nothing in a folder that holds this file is ever replaced by an output."""

Inputs = Iterable[str | Path | None]
Written = Callable[[Path, list[Path]], Collection[Path]]
"""Given a folder's marker and its files, those that vitfit wrote and nobody has edited."""

_LOCK, _NEW, _OLD = "lock", "new", "old"
_WORK = re.compile(r"\.(.+)\.[0-9a-f]{12}\.partial", re.DOTALL)
_CLUTTER = re.compile(r"\.DS_Store|\._.+|Thumbs\.db|desktop\.ini|\.directory", re.IGNORECASE)
_AT_FDCWD, _RENAME_NOREPLACE, _RENAME_EXCHANGE = -100, 1, 2

_run: ContextVar[ExitStack | None] = ContextVar("run", default=None)
_claims: ContextVar[frozenset[Path]] = ContextVar("claims", default=frozenset())


@contextmanager
def one_run() -> Iterator[None]:
    """Decorates a command, so that each output that it reserves is its own until it ends."""
    with ExitStack() as tidy:
        tidy.callback(_claims.reset, _claims.set(frozenset()))
        tidy.callback(_run.reset, _run.set(tidy))
        yield


def reserve(
    destination: Path,
    *,
    overwrite: bool,
    marker: str | None = None,
    written: Written = stamps.vouched_for,
    inputs: Inputs = (),
) -> None:
    """Refuse a bad destination before any long work, and keep other runs from a good one."""
    _check_inputs(destination, inputs)
    with ExitStack() as briefly:
        (_run.get() or briefly).enter_context(claimed(destination))
        check_destination(destination, overwrite=overwrite, marker=marker, written=written)


def check_destination(
    destination: Path,
    *,
    overwrite: bool,
    marker: str | None = None,
    written: Written = stamps.vouched_for,
) -> None:
    """Refuse a destination that cannot be written, or whose replacement would lose something.

    A folder has a `marker`, the file that names its kind, and a single file has none.
    """
    target = _writable(destination)
    recover(target)
    if not target.exists() or (marker and target.is_dir() and _is_empty(target)):
        return
    if not overwrite:
        raise _taken(destination)
    if not marker:
        if not (target.is_file() and stamps.is_stamped(target)):
            raise not_ours(destination)
        return
    files = files_in(target) if target.is_dir() else []
    if any(file.name == SEAL for file in files):
        raise InputError(
            f"{destination} holds a registry, which would be lost: choose another output"
        )
    plain = [file for file in files if file.is_file() and not file.is_symlink()]
    if target / marker not in plain:
        example = f", and holds {files[0].relative_to(target)}" if files else ""
        raise InputError(
            f"{destination} is not an earlier output of this kind{example}, so --overwrite will "
            "not replace it: choose another output"
        )
    ours = written(target / marker, plain)
    for file in (target / marker, *files):
        if file not in ours or file.is_symlink():
            raise not_ours(destination / file.relative_to(target))


def not_ours(file: Path) -> InputError:
    return InputError(
        f"{file} was edited or is not an earlier output of this vitfit, so it is never replaced: "
        "move it away, or choose another output"
    )


def files_in(folder: Path) -> list[Path]:
    """Every file and link below a folder, less a desktop's clutter and killed writers' remains."""
    found = []
    for item in sorted(folder.iterdir()):
        if item.is_symlink() or not item.is_dir():
            found += [] if _CLUTTER.fullmatch(item.name) else [item]
        elif not _WORK.fullmatch(item.name) or _is_locked(item):
            found += files_in(item)
    return found


@contextmanager
def staged(
    destination: Path,
    *,
    overwrite: bool,
    marker: str | None = None,
    written: Written = stamps.vouched_for,
) -> Iterator[Path]:
    """Yield a path to write, and move it to `destination` if the block succeeds.

    With a `marker` the path is an empty folder; without one it is a file yet to be made.
    """
    target = destination.resolve()
    with claimed(destination):
        check_destination(destination, overwrite=overwrite, marker=marker, written=written)
        with workplace(target) as path:
            if marker:
                path.mkdir()
            yield path
            if not marker:
                stamps.stamp(path)
            elif written is stamps.vouched_for:
                stamps.stamp(path / marker, files_in(path))
            _flush_all(path)
            try:
                check_destination(destination, overwrite=overwrite, marker=marker, written=written)
                _rename(path, target, overwrite=overwrite or target.is_dir())
            except InputError as error:
                _rename(path, spare := _spare_name(target, bool(marker)), overwrite=False)
                raise InputError(f"the finished output is in {spare}, because {error}") from error


@contextmanager
def claimed(destination: Path) -> Iterator[None]:
    """Be the only writer of `destination`. Under `torchrun` the first process claims for all."""
    target = _writable(destination)
    follows = os.environ.get("WORLD_SIZE", "1") != "1" and os.environ.get("RANK", "0") != "0"
    if follows or target in _claims.get():
        yield
        return
    with ExitStack() as tidy:
        for folder in reversed(target.parents):
            if not folder.exists():
                tidy.callback(remove_if_empty, folder)
        # Each takes its own lock before it looks for others, so two can never both go on. Two
        # that start together see each other, and step back for different times.
        for _ in range(6):
            with ExitStack() as attempt:
                own = attempt.enter_context(_work_folder(target))
                if not any(work != own and _is_locked(work) for work in _work_folders(target)):
                    tidy.push(attempt.pop_all())
                    break
            time.sleep(random.SystemRandom().uniform(0, 0.05))
        else:
            raise InputError(
                f"another run is writing {destination}: wait for it to end, or choose another "
                "output"
            )
        tidy.callback(_claims.reset, _claims.set(_claims.get() | {target}))
        yield


@contextmanager
def workplace(target: Path) -> Iterator[Path]:
    """Yield an unused path from which `publish` can reach `target`, and tidy up afterwards."""
    try:
        with _work_folder(target) as work:
            yield work / _NEW / target.name
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(error.errno, f"no room to write {target}") from error
        raise


def publish(path: Path, target: Path, *, overwrite: bool) -> None:
    """Flush what was written at a `workplace`, and give it the name `target`."""
    _flush_all(path)
    _rename(path, target, overwrite=overwrite)


def recover(target: Path) -> None:
    """Remove what killed writers left beside `target`, and put back what they had set aside."""
    for work in _work_folders(target):
        with suppress(OSError):
            # A writer makes its folder a moment before it can lock it.
            started = (work / _NEW).exists() or time.time() - work.stat().st_mtime > 60
            if started and not _is_locked(work):
                _clear(work, target)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _check_inputs(destination: Path, inputs: Inputs) -> None:
    target = destination.resolve()
    if not target.exists():
        return
    for given in map(Path, filter(None, inputs)):
        # A checkpoint's folder may be made of links to files that lie elsewhere.
        links = filter(Path.is_symlink, given.iterdir()) if given.is_dir() else ()
        for path in filter(Path.exists, (given, *links)):
            if path.samefile(target) or path.resolve().is_relative_to(target):
                raise InputError(
                    f"{destination} holds the input {path}, which even --overwrite never "
                    "replaces: choose another output"
                )


def _writable(destination: Path) -> Path:
    """The real path of a destination, unless nothing may be written there."""
    target = destination.resolve()
    if Path.cwd().is_relative_to(target) or os.path.ismount(target):
        what = "is a mount point" if os.path.ismount(target) else "holds the current directory"
        raise InputError(f"{destination} {what}, so it cannot be replaced: name a folder inside it")
    guards = target.parents if target.exists() else [target.parent]
    if any((folder / SEAL).exists() for folder in guards):
        raise InputError(
            f"{destination} is in a registry, whose versions never change: choose another output"
        )
    parent = next(folder for folder in target.parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"cannot write {destination}: {parent} is not a writable folder")
    return target


def _is_empty(folder: Path) -> bool:
    return all(item.is_file() and _CLUTTER.fullmatch(item.name) for item in folder.iterdir())


def _spare_name(target: Path, is_folder: bool) -> Path:
    stem, suffix = (target.name, "") if is_folder else (target.stem, target.suffix)
    names = (target.with_name(f"{stem}.finished-{number}{suffix}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


@contextmanager
def _work_folder(target: Path) -> Iterator[Path]:
    from filelock import FileLock

    work = target.with_name(f".{target.name}.{os.urandom(6).hex()}.partial")
    try:
        work.mkdir(parents=True)
        with FileLock(work / _LOCK):
            (work / _NEW).mkdir()
            yield work
    finally:
        _clear(work, target)


def _work_folders(target: Path) -> list[Path]:
    named = ((work, _WORK.fullmatch(work.name)) for work in target.parent.glob(".*.partial"))
    return [work for work, match in named if match and match[1] == target.name]


def _is_locked(work: Path) -> bool:
    """A lock that cannot be tried, such as another user's, counts as held."""
    from filelock import FileLock

    if not os.path.exists(work / _NEW):  # noqa: PTH110 (False, too, where it may not be read)
        return False
    try:
        with FileLock(work / _LOCK, timeout=0):
            return False
    except OSError:
        return work.exists()
    finally:
        if not os.path.exists(work / _NEW):  # noqa: PTH110
            # Its owner has just cleared it, and trying the lock may have made it again.
            shutil.rmtree(work, ignore_errors=True)


def _rename(path: Path, target: Path, *, overwrite: bool) -> None:
    if overwrite and target.is_dir():
        if not _rename_in_one_step(path, target, _RENAME_EXCHANGE):
            target.rename(path.parents[1] / _OLD)
            path.rename(target)
    elif overwrite:
        path.replace(target)
    else:
        try:
            if not _rename_in_one_step(path, target, _RENAME_NOREPLACE):
                path.rename(target)
        except OSError as error:
            if target.exists():
                raise _taken(target) from error
            raise
    _flush(target.parent)


def _clear(work: Path, target: Path) -> None:
    between_renames = (work / _OLD).exists() and (work / _NEW / target.name).exists()
    if between_renames and not target.exists():
        (work / _OLD).rename(target)
    for _ in range(2):  # Another writer that tries the lock meanwhile makes its file again.
        shutil.rmtree(work, ignore_errors=True)


def _rename_in_one_step(source: Path, target: Path, flags: int) -> bool:
    """Linux's renameat2, which Python lacks. False where the system cannot do it."""
    rename = sys.platform == "linux" and getattr(
        ctypes.CDLL(None, use_errno=True), "renameat2", None
    )
    if not rename:
        return False
    if rename(_AT_FDCWD, bytes(source), _AT_FDCWD, bytes(target), flags) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
        return False
    raise OSError(code, os.strerror(code), str(target))


def _flush_all(path: Path) -> None:
    for item in (*path.rglob("*"), path):
        _flush(item)


def _flush(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder.
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _taken(destination: Path) -> InputError:
    return InputError(f"{destination} exists: choose another output, or pass --overwrite")
