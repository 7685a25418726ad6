"""Many files through a model, with decoding overlapped."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from vitfit.cores import usable_cores
from vitfit.errors import InputError
from vitfit.images.headers import Source
from vitfit.images.preprocess import Pixels, load_pixels, normalise
from vitfit.images.stream import read_ahead, stream_pixels
from vitfit.runtime.backend import Backend, Outputs, Reentrant
from vitfit.runtime.familiarity import describe

_TORCH_BATCH = 8
_FILES_A_CORE = 16
"""With fewer, loading the model a second time for single threads costs more than it saves."""


def run_files(
    backend: Backend, paths: Sequence[Path], batch_size: int | None = None
) -> Iterator[Outputs | InputError]:
    """An item for each file, in order: its outputs as a batch of one, or why it cannot be read.

    Without a `batch_size`, a graph gets one image at a time, which stays in the processor's cache.
    """
    if batch_size or not isinstance(backend, Reentrant):
        return _in_batches(backend, paths, batch_size or _TORCH_BATCH)
    if len(paths) < _FILES_A_CORE * usable_cores():
        return _in_batches(backend, paths, 1)
    return _one_a_core(backend.single_threaded(), paths)


def run_pixels(backend: Backend, pixels: Pixels) -> Outputs:
    """Run B x H x W x C framed images, and mark those that are unlike the training images."""
    return checked(backend, pixels, backend.run(normalise(pixels, backend.contract)))


def checked(backend: Backend, pixels: Pixels, outputs: Outputs) -> Outputs:
    if not (familiarity := backend.familiarity):
        return outputs
    marks = map(familiarity.is_unfamiliar, outputs.embedding, map(describe, pixels))
    return replace(outputs, unfamiliar=np.fromiter(marks, bool))


def _in_batches(
    backend: Backend, paths: Sequence[Path], batch_size: int
) -> Iterator[Outputs | InputError]:
    stream = stream_pixels(paths, backend.contract)
    while items := list(islice(stream, batch_size)):
        rows: Iterator[Outputs] = iter(())
        if readable := [item for item in items if not isinstance(item, InputError)]:
            rows = run_pixels(backend, np.stack(readable)).rows()
        for item in items:
            yield item if isinstance(item, InputError) else next(rows)


def _one_a_core(backend: Backend, paths: Sequence[Path]) -> Iterator[Outputs | InputError]:
    def run(path: Source) -> Outputs:
        return run_pixels(backend, load_pixels(path, backend.contract)[None])

    return read_ahead(run, paths, threads=usable_cores())
