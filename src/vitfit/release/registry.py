"""The registry: a folder of immutable bundles, and an SQLite log of which one was live when.

The log is only ever added to, and its last entry names the live version. A version's folder is
in place and flushed before the entry that names it is committed. A log cannot show that its own
last entry is gone, so that entry is repeated in a file beside it.
"""

import os
import re
import sqlite3
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from vitfit import staging
from vitfit.bundle import Bundle, copy_bundle, open_bundle
from vitfit.errors import InputError, RegistryError

FORMAT_VERSION = 1
DEFAULT_REGISTRY = Path("registry")
DATABASE = "registry.sqlite"
VERSIONS = "versions"
LAST_EVENT = "last-event"

_LOCK_WAIT_SECONDS = 300
_SCHEMA = (
    """CREATE TABLE versions (
        version INTEGER PRIMARY KEY,
        digest TEXT NOT NULL,
        source TEXT NOT NULL,
        replaced INTEGER REFERENCES versions,
        grounds TEXT NOT NULL CHECK (grounds IN ('first', 'verdict', 'forced')),
        reason TEXT
    )""",
    """CREATE TABLE events (
        id INTEGER PRIMARY KEY,
        at TEXT NOT NULL,
        action TEXT NOT NULL CHECK (action IN ('promote', 'rollback')),
        version INTEGER NOT NULL REFERENCES versions
    )""",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

Action = Literal["promote", "rollback"]
Grounds = Literal["first", "verdict", "forced"]


@dataclass(frozen=True)
class Event:
    """One time that a version went live."""

    number: int
    """Its place among all the events of the registry, from 1."""
    at: str
    action: Action


@dataclass(frozen=True)
class Release:
    version: int
    path: Path
    live: bool
    digest: str
    source: str
    replaced: int | None
    """The version that was live when this one was promoted, to which a rollback returns."""
    grounds: Grounds
    reason: str | None
    """Why the promotion was forced."""
    events: tuple[Event, ...]

    def open(self) -> Bundle:
        """The stored bundle, checked to be the one that was promoted."""
        bundle = open_bundle(self.path)
        if bundle.digest != self.digest:
            raise InputError(
                f"{self.path} is not the bundle that was promoted as version {self.version}: "
                "restore it from a backup, or release another version"
            )
        return bundle

    def damage(self) -> str | None:
        """What is wrong with the stored bundle, if anything. This reads all of its files."""
        if not self.path.is_dir():
            return f"{self.path} is missing: restore it from a backup"
        try:
            self.open()
        except (InputError, OSError) as error:
            return str(error)
        return None


@dataclass(frozen=True)
class _Log:
    registry: Path
    releases: dict[int, Release]
    events: dict[int, int]
    """The version that each event made live, by the event's number."""
    last_event: int
    """The highest number that an event is known to have had."""
    doubt: str | None
    """Why the log cannot say which version is live."""

    def live(self) -> Release | None:
        if self.doubt:
            raise RegistryError(self.doubt)
        return next((release for release in self.releases.values() if release.live), None)


def list_releases(registry: str | Path) -> list[Release]:
    """Every version, oldest first; none is live if the log cannot say. Reading creates nothing."""
    return list(_current_log(Path(registry)).releases.values())


def registry_damage(registry: str | Path) -> list[str]:
    """A line for each fault in the log and in the stored versions, all of which are read."""
    stored = _stored_versions(Path(registry))
    log = _current_log(Path(registry))
    faults = [log.doubt, *(release.damage() for release in log.releases.values())]
    faults += [
        f"{Path(registry, VERSIONS, str(version))} is not in the log, which lost it or whose "
        "promotion was cut short: it is kept, and can be promoted again"
        for version in sorted(stored - log.releases.keys())
    ]
    if lost := log.last_event - len(log.events):
        faults.append(f"the log has lost {lost} of its {log.last_event} events")
    named = {*log.events.values(), *(each.replaced for each in log.releases.values())} - {None}
    faults += [
        f"the log names version {version}, but has lost its row"
        for version in sorted(named - log.releases.keys(), key=str)
    ]
    faults += [
        f"the log has lost the promotion of version {each.version}"
        for each in log.releases.values()
        if not _was_promoted(each.events)
    ]
    return [fault for fault in faults if fault]


def live_release(registry: str | Path) -> Release | None:
    """None before the first release. A log that cannot say raises `RegistryError`."""
    return _current_log(Path(registry)).live()


def live_bundle(registry: str | Path) -> Bundle | None:
    """The live version's bundle, verified; None before the first release."""
    release = live_release(registry)
    return release.open() if release else None


def add_release(
    registry: Path,
    bundle: Bundle,
    admit: Callable[[Release | None], Grounds],
    reason: str | None = None,
) -> Release:
    """Copy `bundle` in as the next version and make it live, unless it is live already.

    `admit` is given the live version, and raises to refuse. It runs under the write lock, so no
    other release can come between its judgement and the promotion. Only a forced promotion, which
    has a `reason`, goes ahead where the log cannot say what is live.
    """
    if _is_unused(registry):
        registry.mkdir(parents=True, exist_ok=True)
    # Committed apart, so that a version's folder is never found without a database.
    with _transaction(registry, "IMMEDIATE") as database:
        if not _format_version(database):
            for statement in _SCHEMA:
                database.execute(statement)
    with _transaction(registry, "IMMEDIATE") as database:
        log = _read(database, registry)
        live = None if log.doubt and reason else log.live()
        if live and live.digest == bundle.digest and not live.damage():
            return live
        grounds = admit(live)
        if log.doubt and grounds != "forced":
            raise RegistryError(log.doubt)
        version = _store(bundle, log)
        source = os.fsencode(bundle.path.resolve()).decode(errors="replace")
        database.execute(
            "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?)",
            (version, bundle.digest, source, live and live.version, grounds, reason),
        )
        release = _make_live(database, log, "promote", version)
    return _note_last_event(registry, release)


def roll_back(registry: Path, *, steps: int = 1, to: int | None = None) -> Release:
    """Make version `to` live, or else undo `steps` promotions."""
    if not (list_releases(registry) or live_release(registry)):
        raise InputError(f"{registry} has no releases to roll back: check --registry")
    with _transaction(registry, "IMMEDIATE") as database:
        log = _read(database, registry)
        target = _earlier(log, steps) if to is None else log.releases.get(to)
        if target is None:
            raise InputError(f"{registry} has no version {to}: see vitfit release list")
        target.open()
        if target.live:
            return target
        release = _make_live(database, log, "rollback", target.version)
    return _note_last_event(registry, release)


def _earlier(log: _Log, steps: int) -> Release:
    """Follow `replaced`, not the numbering, which would revive a version that was rolled back."""
    live = release = log.live()
    assert live and release, "a log with versions names a live one, or is in doubt"
    for taken in range(steps):
        if release.replaced is None:
            raise InputError(
                f"cannot go back {steps} from version {live.version}, which has {taken} before "
                "it: see vitfit release list"
            )
        earlier = log.releases.get(release.replaced)
        if earlier is None or earlier.version >= release.version:
            raise RegistryError(
                f"{log.registry / DATABASE} has lost what version {release.version} replaced: "
                "restore it from a backup, or name a version with --to"
            )
        release = earlier
    return release


def _store(bundle: Bundle, log: _Log) -> int:
    """Copy the bundle in, under a number that no row or folder has, and give that number."""
    named = [version for version in log.events.values() if isinstance(version, int)]
    version = 1 + max([0, *log.releases, *named, *_stored_versions(log.registry)])
    target = log.registry.resolve() / VERSIONS / str(version)
    for unfinished in (target.with_name(str(version - 1)), target):
        staging.recover(unfinished)
    with staging.workplace(target) as folder:
        (target.parent / staging.SEAL).touch()
        copy_bundle(bundle, folder)
        for file in filter(Path.is_file, folder.rglob("*")):
            file.chmod(file.stat().st_mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
        staging.publish(folder, target, overwrite=False)
    return version


def _stored_versions(registry: Path) -> set[int]:
    return {int(item.name) for item in (registry / VERSIONS).glob("*") if item.name.isdecimal()}


def _make_live(database: sqlite3.Connection, log: _Log, action: Action, version: int) -> Release:
    event = Event(log.last_event + 1, datetime.now(UTC).isoformat(timespec="seconds"), action)
    database.execute("INSERT INTO events VALUES (?, ?, ?, ?)", (*astuple(event), version))
    return replace(_read(database, log.registry).releases[version], live=True)


def _note_last_event(registry: Path, live: Release) -> Release:
    """This follows the commit, so the note may lag behind a sound log but is never ahead of it."""
    with suppress(OSError):
        (registry / LAST_EVENT).write_text(f"{live.events[-1].number} {live.version}\n")
    return live


def _noted_event(registry: Path) -> tuple[int, int | None]:
    """The number and the version of the last event, as noted beside the log."""
    with suppress(FileNotFoundError):
        if note := re.fullmatch(rb"(\d+) (\d+)\s+", (registry / LAST_EVENT).read_bytes()):
            return int(note[1]), int(note[2])
    return 0, None


def _current_log(registry: Path) -> _Log:
    if _is_unused(registry):
        return _Log(registry, {}, {}, 0, None)
    with _transaction(registry, "DEFERRED") as database:
        return _read(database, registry)


def _read(database: sqlite3.Connection, registry: Path) -> _Log:
    # The transaction has locked the log against commits, so the note cannot overtake it.
    noted = _noted_event(registry)
    rows, entries = [], []
    if _format_version(database):
        rows = database.execute("SELECT * FROM versions ORDER BY version").fetchall()
        entries = database.execute("SELECT * FROM events ORDER BY id").fetchall()
    events: dict[int, list[Event]] = {row[0]: [] for row in rows}
    for *event, version in entries:
        events.get(version, []).append(Event(*event))
    number, *_, live = entries[-1] if entries else (0, None)
    if noted[0] and noted[0] >= number:
        complete = noted == (number, live)
    else:
        complete = not rows or _was_promoted(events[rows[-1][0]])
    doubt = None
    if not complete or (entries and live not in events):
        doubt = (
            f"{registry / DATABASE} has lost its latest entry, so the live version is unknown: "
            "restore the whole registry from the same backup, or name a version with vitfit "
            "release rollback --to VERSION, or promote with --force"
        )
    folder = registry.resolve() / VERSIONS
    releases = {
        version: Release(
            version=version,
            path=folder / str(version),
            live=version == live and not doubt,
            digest=digest,
            source=source,
            replaced=replaced,
            grounds=grounds,
            reason=reason,
            events=tuple(events[version]),
        )
        for version, digest, source, replaced, grounds, reason in rows
    }
    made_live = {entry[0]: entry[-1] for entry in entries}
    return _Log(registry, releases, made_live, max(number, noted[0]), doubt)


def _was_promoted(events: Iterable[Event]) -> bool:
    return any(event.action == "promote" for event in events)


@contextmanager
def _transaction(
    registry: Path, mode: Literal["DEFERRED", "IMMEDIATE"]
) -> Iterator[sqlite3.Connection]:
    """Commit if the block succeeds. IMMEDIATE waits for other writers, and lets readers in."""
    file = registry / DATABASE
    try:
        connection = sqlite3.connect(file, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)
        with closing(connection) as database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute(f"BEGIN {mode}")
            if (version := _format_version(database)) > FORMAT_VERSION:
                raise InputError(
                    f"{registry} is in a newer registry format ({version}) than this vitfit reads "
                    f"({FORMAT_VERSION}): upgrade vitfit"
                )
            yield database
            database.execute("COMMIT")
    except sqlite3.Error as error:
        raise RegistryError(
            f"cannot use {file} ({error}): check its disk and permissions, or restore a backup"
        ) from error


def _format_version(database: sqlite3.Connection) -> int:
    """0 until the tables have been made."""
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _is_unused(registry: Path) -> bool:
    """Whether there is no log yet. A registry that has lost its log must not pass for new."""
    if registry.is_file():
        raise InputError(f"{registry} is a file: --registry takes a folder")
    # In this order, since a first promotion may be making the log, and then the folder, just now.
    has_versions = (registry / VERSIONS).exists()
    has_log = (registry / DATABASE).exists() and (registry / DATABASE).stat().st_size > 0
    if has_versions and not has_log:
        raise RegistryError(
            f"{registry} has a {VERSIONS} folder but no {DATABASE}: restore that file from a "
            "backup, or choose another --registry"
        )
    return not has_log
