"""`bench`: latency from file to label, throughput and peak memory."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vitfit import units
from vitfit.contract import Record
from vitfit.data.survey import survey
from vitfit.errors import InputError
from vitfit.evaluation.hardware import Hardware, this_hardware
from vitfit.evaluation.latency import RUNS_FOR, Timing, time_pipelines
from vitfit.geometry import Size
from vitfit.images.files import find_images
from vitfit.progress import track
from vitfit.runtime import Device
from vitfit.workflows.loaded_model import load_all, other_differences

MOST_IMAGES = 256
LARGEST_BATCH = 1024
DEFAULT_SECONDS = 60


class Benched(Timing):
    model: str
    size: Size
    differences: tuple[str, ...]
    """What differs from the first model besides the resolution."""


class BenchResult(Record):
    hardware: Hardware
    images: int
    timings: tuple[Benched, ...]
    """One for each batch size and model."""


def bench(
    models: str | Path | Sequence[str | Path],
    images: str | Path | Sequence[str | Path],
    *,
    batch: int | Sequence[int] = 1,
    runs: int | None = None,
    time: str | float | None = None,
    device: Device = "auto",
) -> BenchResult:
    """Time the models in turn on the same files, at each batch size.

    By default that is enough runs for a p99, or a minute if that is over sooner.
    """
    batches = [batch] if isinstance(batch, int) else list(batch)
    if not batches or not all(1 <= size <= LARGEST_BATCH for size in batches):
        raise InputError(f"cannot time batches of {batch}: use sizes from 1 to {LARGEST_BATCH}")
    if runs is not None and runs < RUNS_FOR[50]:
        raise InputError(f"{runs} runs are too few for a median: use at least {RUNS_FOR[50]}")
    seconds = math.inf if runs else DEFAULT_SECONDS
    if time is not None:
        seconds = units.seconds(time)
    found = find_images(images)
    spread = np.linspace(0, len(found) - 1, min(len(found), MOST_IMAGES), dtype=int)
    paths = [found[index] for index in spread]
    sizes = survey(paths).sizes
    loaded_models = load_all(models, device, to_predict=False)
    differences = [other_differences(loaded, loaded_models[0]) for loaded in loaded_models]
    rows = []
    for size in batches:
        timings = time_pipelines(
            [loaded.pipeline for loaded in loaded_models],
            paths,
            batch=size,
            runs=runs or RUNS_FOR[99],
            seconds=seconds / len(batches),
        )
        measuring = track(loaded_models, "Measuring memory", len(loaded_models))
        for loaded, timing, differs in zip(measuring, timings, differences, strict=True):
            memory = loaded.peak_memory(paths, sizes, size)
            figures = dict(timing.changed(peak_memory_bytes=memory))
            contract = loaded.contract
            rows.append(
                Benched(model=loaded.name, size=contract.size, differences=differs, **figures)
            )
    return BenchResult(hardware=this_hardware(), images=len(paths), timings=tuple(rows))
