"""Many files through a model, with decoding overlapped."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from vitfit.cores import usable_cores
from vitfit.errors import InputError
from vitfit.familiarity import describe
from vitfit.images.headers import Source
from vitfit.images.preprocess import Pixels, load_pixels, normalise
from vitfit.images.stream import read_ahead, stream_pixels
from vitfit.runtime import Outputs, Reentrant, Session

_TORCH_BATCH = 8
_FILES_A_CORE = 16
"""With fewer, loading the model a second time for single threads costs more than it saves."""


def run_files(
    session: Session, paths: Sequence[Path], batch_size: int | None = None
) -> Iterator[Outputs | InputError]:
    """An item for each file, in order: its outputs as a batch of one, or why it cannot be read.

    Without a `batch_size`, a graph gets one image at a time, which stays in the processor's cache.
    """
    if batch_size or not isinstance(session, Reentrant):
        return _in_batches(session, paths, batch_size or _TORCH_BATCH)
    if len(paths) < _FILES_A_CORE * usable_cores():
        return _in_batches(session, paths, 1)
    return _one_a_core(session.single_threaded(), paths)


def run_pixels(session: Session, pixels: Pixels) -> Outputs:
    """Run B x H x W x C framed images, and mark those that are unlike the training images."""
    return checked(session, pixels, session.run(normalise(pixels, session.contract)))


def checked(session: Session, pixels: Pixels, outputs: Outputs) -> Outputs:
    if not (familiarity := session.familiarity):
        return outputs
    marks = map(familiarity.is_unfamiliar, outputs.embedding, map(describe, pixels))
    return replace(outputs, unfamiliar=np.fromiter(marks, bool))


def _in_batches(
    session: Session, paths: Sequence[Path], batch_size: int
) -> Iterator[Outputs | InputError]:
    stream = stream_pixels(paths, session.contract)
    while items := list(islice(stream, batch_size)):
        rows: Iterator[Outputs] = iter(())
        if readable := [item for item in items if not isinstance(item, InputError)]:
            rows = run_pixels(session, np.stack(readable)).rows()
        for item in items:
            yield item if isinstance(item, InputError) else next(rows)


def _one_a_core(session: Session, paths: Sequence[Path]) -> Iterator[Outputs | InputError]:
    def run(path: Source) -> Outputs:
        return run_pixels(session, load_pixels(path, session.contract)[None])

    return read_ahead(run, paths, threads=usable_cores())
