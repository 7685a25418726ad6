"""`bench`: latency from file to label, throughput and peak memory."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from vitfit import options, units
from vitfit.contract import Record
from vitfit.data.survey import survey
from vitfit.errors import InputError
from vitfit.evaluation.hardware import Hardware, this_hardware
from vitfit.evaluation.latency import RUNS_FOR, Timing, time_pipelines
from vitfit.geometry import Size
from vitfit.images.files import find_images
from vitfit.options import Option, Paths, listed
from vitfit.progress import track
from vitfit.workflows.loaded_model import (
    load_for_evaluation,
    other_differences,
    resolved_all,
)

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


@options.command
def bench(
    models: options.Models,
    images: Annotated[Paths, Option("A file or folder. Repeat for more.", "IMAGES", several=True)],
    *,
    batch: Annotated[
        int | Sequence[int],
        Option("A batch size; 1 if not set. Repeat for more.", "N", several=True),
    ] = 1,
    runs: Annotated[
        int | None, Option("Timed runs of each model; 200 if not set.", "N", least=RUNS_FOR[50])
    ] = None,
    time: Annotated[
        str | float | None,
        Option("Stop timing after this long; 1m unless --runs is set.", "DURATION"),
    ] = None,
    device: options.Device = "auto",
) -> BenchResult:
    """Time the models in turn on the same files, at each batch size.

    By default that is enough runs for a p99, or a minute if that is over sooner.
    """
    batches = listed(batch)
    if not batches or not all(1 <= size <= LARGEST_BATCH for size in batches):
        raise InputError(f"cannot time batches of {batch}: use sizes from 1 to {LARGEST_BATCH}")
    seconds = math.inf if runs else DEFAULT_SECONDS
    if time is not None:
        seconds = units.seconds(time)
    found = find_images(images)
    spread = np.linspace(0, len(found) - 1, min(len(found), MOST_IMAGES), dtype=int)
    paths = [found[index] for index in spread]
    sizes = survey(paths).sizes
    loaded_models = [
        load_for_evaluation(model, device, name=name, to_predict=False)
        for name, model in resolved_all(models)
    ]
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
