"""Keeping a model of windows within a latency budget, even on a frame that is full of defects."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vitfit.compression.serving_calibration import open_graph
from vitfit.images.headers import read_size
from vitfit.models.model import Model

_COMFORTABLE = 0.85
_FEWEST, _TIMED = 2, 10
_FRAMES, _RUNS = 3, 3


def within_drop(model: Model, max_drop: float | None) -> Model:
    """Without its first look, if that may cost more than `max_drop`, and with no window limit."""
    if (look := model.contract.first_look) is None:
        return model
    too_loose = max_drop is not None and max_drop < look.drop
    return model.looking(None if too_loose else look.changed(most=None))


def within_latency(model: Model, graph: bytes, paths: Sequence[Path], budget_ms: float) -> Model:
    """With a limit on the windows that are read, from timing the largest frames at two limits."""
    look = model.contract.first_look
    assert look, "it takes a first look to say which windows come first"
    largest = sorted(paths, key=lambda path: math.prod(read_size(path)))[-_FRAMES:]

    def timed(most: int) -> tuple[float, int]:
        crowded = model.looking(look.changed(threshold=-1e9, most=most))
        pipeline, laps, read = open_graph(graph, crowded), [], 0
        for path in largest * _RUNS:
            started = time.perf_counter()
            read = max(read, len(pipeline.read(path).views.boxes))
            laps.append(1000 * (time.perf_counter() - started))
        return float(np.median(np.reshape(laps, (_RUNS, -1)), axis=0).max()), read

    (least_ms, few), (more_ms, many) = timed(_FEWEST), timed(_TIMED)
    # Noise can make the difference tiny, so a window is given at least part of the mean.
    each_ms = max((more_ms - least_ms) / max(many - few, 1), 0.25 * more_ms / many)
    most = few + int((_COMFORTABLE * budget_ms - least_ms) / each_ms)
    return model.looking(look.changed(most=max(most, _FEWEST)))
