"""The model that takes traffic, and its replacement when the registry moves on."""

import ctypes
import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vitfit.bundle import Bundle
from vitfit.errors import InputError
from vitfit.pipeline import Pipeline
from vitfit.progress import log
from vitfit.release.registry import Release, live_release
from vitfit.runtimes.reference_output import replay

POLL_SECONDS = 0.2
RETRY_SECONDS = 10.0


@dataclass(frozen=True)
class Version:
    """Weights and contract as one value, so that a request can never mix two versions."""

    name: int | str
    digest: str | None
    alone: Pipeline
    """Spreads one image over all the cores."""
    crowded: Pipeline
    """For when there is an image for every core."""


def prepare(name: int | str, pipeline: Pipeline, bundle: Bundle | None) -> Version:
    """Verify and warm a model. Any thread may run the result."""
    if bundle and not replay(bundle, pipeline.session).intact:
        raise InputError(
            f"{bundle.path} does not give the answers that it gave when it was made: "
            "see vitfit inspect --verify"
        )
    crowded, contract = pipeline.single_threaded(), pipeline.contract
    for each in (pipeline, crowded):
        each.session.run(np.zeros((1, contract.channels, *contract.size), np.float32))
    return Version(name, bundle.digest if bundle else None, pipeline, crowded)


@dataclass
class Slot:
    """What a request reads, once, to learn which version answers it."""

    version: Version
    problem: str | None = None
    """Why that is not the registry's live version."""


class Follower:
    """Keeps a slot on a registry's live version."""

    def __init__(self, registry: Path, open_model: Callable[[Bundle], Pipeline]) -> None:
        self._registry = registry
        self._open_model = open_model
        self._failed: Release | None = None
        self._retry_at = 0.0
        self.slot = Slot(self._load(self._live()))

    def catch_up(self) -> None:
        """Switch to the live version if it is another, and it works. Never raises."""
        try:
            live = self._live()
            if (live.version, live.digest) != (self.slot.version.name, self.slot.version.digest):
                if live == self._failed and time.monotonic() < self._retry_at:
                    return
                self._failed, self._retry_at = live, time.monotonic() + RETRY_SECONDS
                self.slot.version = self._load(live)
                _return_freed_memory()
                log.info("Now serving version %s", live.version)
            self._failed = self.slot.problem = None
        except Exception as error:  # However a new version fails, the old one must go on.
            if str(error) != self.slot.problem:
                log.warning("still serving version %s: %s", self.slot.version.name, error)
            self.slot.problem = str(error)

    @contextmanager
    def following(self) -> Iterator[None]:
        """Catch up in the background while the block runs."""
        stopped = threading.Event()

        def poll() -> None:
            while not stopped.wait(POLL_SECONDS):
                self.catch_up()

        thread = threading.Thread(target=poll, name="follower")
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _live(self) -> Release:
        if live := live_release(self._registry):
            return live
        raise InputError(f"{self._registry} has no live version: run vitfit release promote")

    def _load(self, release: Release) -> Version:
        bundle = release.open()
        return prepare(release.version, self._open_model(bundle), bundle)


def _return_freed_memory() -> None:
    """glibc keeps the pages of a model that is gone, and the next one seldom fits the holes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
