"""A registry and a bundle under kills, a full disk and eight promoters at once.

    python -m benchmarks.durability        (about ten seconds; needs fork)

Each trial raises on the first broken promise. By default a limit on file size stands in for the
full disk. `--small-disk DIR` really fills the file system of DIR, such as a small tmpfs.
"""

import argparse
import errno
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path

import filelock  # noqa: F401 (loaded here once, not in every child)

from tests.colours import colour_files, save_bundle
from vitfit import InputError, bundle, release, staging
from vitfit.release import registry as registry_module

FORK = multiprocessing.get_context("fork")
OPERATIONS = ("promote", "rollback", "write")
WEIGHT_BYTES = 200_000
LARGEST_SMALL_DISK = 64 * 2**20


class Site:
    """A registry and an output bundle, and all that has been seen or reported of them."""

    def __init__(self, folder, sources):
        self.registry, self.output, self.sources = folder / "registry", folder / "output", sources
        self.contents = [colour_files(weights=bytes([n]) * WEIGHT_BYTES) for n in range(3)]
        self.digests = {
            bundle.open_bundle(save_bundle(sources / str(number), *content)).digest
            for number, content in enumerate(self.contents)
        }
        self.history = []
        for number, operation in enumerate(("promote", "promote", "write")):
            self.do(operation, number)
        self.check()

    def do(self, operation, number):
        """Returns the version that went live, if one did."""
        if operation == "write":
            save_bundle(self.output, *self.contents[number % 3], overwrite=True)
            return None
        if operation == "promote":
            source = self.sources / str(number % 3)
            return release.promote(source, registry=self.registry, force="trial").version
        versions = release.list(registry=self.registry)
        version = versions[number % len(versions)].version
        return release.rollback(registry=self.registry, to=version).version

    def check(self, reported=()):
        """`reported` are the versions that calls said were live since the last check."""
        versions = release.list(registry=self.registry)
        (live,) = (each for each in versions if each.live)
        assert live.open().digest in self.digests, "the live version is not whole"
        assert bundle.open_bundle(self.output).digest in self.digests, "the output is not whole"
        history = sorted((e.number, each.version) for each in versions for e in each.events)
        assert history[: len(self.history)] == self.history, "an old entry was lost"
        since = {version for _, version in history[max(len(self.history) - 1, 0) :]}
        assert since >= set(reported), "an entry was reported and then lost"
        self.history = history

    def check_tidy(self):
        """The next writes work and leave no remains, and every version ever listed is whole."""
        for number in range(2):
            self.do("promote", number)
        self.do("write", 0)
        self.check()
        versions = release.list(registry=self.registry)
        assert all(each.open() for each in versions)
        # A promotion killed just before its commit leaves a whole copy that the log does not list.
        assert all(map(bundle.open_bundle, (self.registry / "versions").glob("[0-9]*")))
        remains = list(self.output.parent.rglob("*.partial"))
        # A writer killed before it took its lock leaves an empty folder, removed when older.
        assert not [item for work in remains for item in work.iterdir() if item.name != "lock"]


def timed_kills(site, kills, seed=0):
    """SIGKILL a child that repeats one operation, within about its first three turns."""
    chance, started = random.Random(seed), time.perf_counter()
    for operation in OPERATIONS:
        site.do(operation, 0)
    three_turns = time.perf_counter() - started
    site.check()

    def repeat(operation, first, reports):
        os.write(reports, b"\n")
        for number in count(first):
            os.write(reports, f"{json.dumps(site.do(operation, number))}\n".encode())

    for kill in range(kills):
        reading, writing = os.pipe()
        child = FORK.Process(target=repeat, args=(OPERATIONS[kill % 3], kill // 3, writing))
        child.start()
        os.close(writing)
        with os.fdopen(reading) as reports:
            reports.readline()
            time.sleep(chance.uniform(0, three_turns))
            child.kill()
            child.join()
            assert child.exitcode == -signal.SIGKILL, "the child failed by itself"
            site.check([version for version in map(json.loads, reports) if version])
    site.check_tidy()
    return f"{kills} kills, {len(site.history)} entries, none lost"


def stepped_kills(site, kills, seed=0):
    """SIGKILL at a random line of the code that writes, since a timer rarely hits a brief gap."""
    chance, killed = random.Random(seed), 0
    watched = {staging.__file__, bundle.__file__, registry_module.__file__}

    def die_at(line, operation, number):
        lines = count()

        def trace(frame, event, _):
            if frame.f_code.co_filename not in watched or frame.f_code.co_name == "_read":
                return None
            if next(lines) == line:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace

        sys.settrace(trace)
        site.do(operation, number)

    while killed < kills:
        choice = (chance.randrange(600), chance.choice(OPERATIONS), chance.randrange(1000))
        status = _in_child(die_at, *choice)
        assert status in (0, -signal.SIGKILL), "the child failed by itself"
        killed += status != 0
        site.check()
    site.check_tidy()
    return f"{kills} kills, {len(site.history)} entries, none lost"


def full_disk(site, steps, *, really=False):
    """Try each operation with less and less room, down to none."""
    outcomes = Counter()

    def attempt(operation, number, room):
        if not really:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        try:
            site.do(operation, number)
        except (InputError, OSError):
            os._exit(2)

    for step in range(steps):
        room = round(2 * WEIGHT_BYTES * (1 - step / (steps - 1)) ** 3)
        for number, operation in enumerate(OPERATIONS):
            filler = site.output.with_name("filler")
            if really:
                _fill(filler, room)
            before = site.history
            status = _in_child(attempt, operation, step + number, room)
            site.check()
            filler.unlink(missing_ok=True)
            assert status == 0 or (status == 2 and site.history == before), "a failure had effects"
            outcomes[status] += 1
    assert outcomes[2], "the disk was never full"
    site.check_tidy()
    return f"{outcomes[2]} refused and {outcomes[0]} done, nothing lost"


def promoters(folder, rounds, together=8):
    """Each round, all promote at one moment. The first round also creates the registry."""
    registry, barrier = folder / "shared", FORK.Barrier(together)
    sources = [
        save_bundle(folder / f"model{number}", *colour_files(weights=b"%d" % number))
        for number in range(rounds * together)
    ]

    def promote(own):
        for source in own:
            barrier.wait(60)
            release.promote(source, registry=registry, force="trial")

    children = [FORK.Process(target=promote, args=(sources[n::together],)) for n in range(together)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert not any(child.exitcode for child in children), "a promoter failed"
    versions = release.list(registry=registry)
    promoted = sorted(bundle.open_bundle(source).digest for source in sources)
    assert sorted(each.open().digest for each in versions) == promoted, "an entry was lost"
    assert [each.replaced for each in versions] == [None, *range(1, len(sources))]
    assert [each.version for each in versions if each.live] == [len(sources)]
    return f"{len(sources)} promotions, {together} at once, all listed and whole"


def _in_child(work, *arguments):
    child = FORK.Process(target=work, args=arguments)
    child.start()
    child.join()
    return child.exitcode


def _fill(filler, room):
    with filler.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(65536))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        file.truncate(max(file.tell() - room, 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--disk-steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--small-disk", type=Path)
    arguments = parser.parse_args()
    small = arguments.small_disk
    if small and shutil.disk_usage(small).total > LARGEST_SMALL_DISK:
        parser.error(f"{small} is on a file system of over 64 MiB, which this will not fill")

    def trial(name, work, place=None):
        with tempfile.TemporaryDirectory(dir=place) as folder, tempfile.TemporaryDirectory() as own:
            print(f"| {name} | {work(Site(Path(folder), Path(own)))} |", flush=True)

    print("| trial | result |\n| --- | --- |")
    trial("kills at random times", lambda site: timed_kills(site, arguments.kills))
    trial("kills at random lines", lambda site: stepped_kills(site, arguments.kills))
    trial(
        "full disk" if small else "file size limit",
        lambda site: full_disk(site, arguments.disk_steps, really=bool(small)),
        small,
    )
    trial("promoters at once", lambda site: promoters(site.sources, arguments.rounds))


if __name__ == "__main__":
    main()
