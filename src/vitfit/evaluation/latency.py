"""Timing from file to label. Models take turns, so that a busy moment slows them all alike."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import special

from vitfit.contract import Record
from vitfit.pipeline import Pipeline
from vitfit.progress import task

WARM_UP_RUNS = 3
RUNS_FOR = {50: 5, 95: 60, 99: 200}
"""The fewest runs from which each percentile is given."""


class Timing(Record):
    """One model at one batch size. Latencies are for a whole batch; None means too few runs."""

    engine: str
    batch: int
    runs: int
    first_run_ms: float
    """Part of the warm-up, which is in no other figure."""
    p50_ms: float | None
    p95_ms: float | None
    p95_interval_ms: tuple[float, float] | None
    p99_ms: float | None
    decode_ms: float
    resize_ms: float
    model_ms: float
    """The three stages' medians."""
    images_per_second: float
    peak_memory_bytes: int | None = None


def time_pipelines(
    pipelines: Sequence[Pipeline],
    paths: Sequence[Path],
    *,
    batch: int = 1,
    runs: int = RUNS_FOR[99],
    seconds: float = math.inf,
    fewest_runs: int = RUNS_FOR[50],
) -> list[Timing]:
    """Time each pipeline on the same files, `runs` times.

    Stops sooner once `seconds` have passed in all, but never before `fewest_runs`.
    """
    deadline = time.monotonic() + seconds
    # A table sorted by camera would otherwise be timed on its first camera alone.
    order = np.random.default_rng(0).permutation(len(paths))
    rounds = []
    with task(f"Timing batches of {batch}", runs) as update:
        for run in range(-WARM_UP_RUNS, runs):
            if run >= fewest_runs and time.monotonic() > deadline:
                break
            files = [paths[order[(run * batch + at) % len(paths)]] for at in range(batch)]
            stages = np.empty((len(pipelines), 3))
            # The first pipeline finds the files uncached, so the order rotates.
            for turn in np.roll(np.arange(len(pipelines)), run).tolist():
                stages[turn] = timed_run(pipelines[turn], files)
            rounds.append(stages)
            update(max(run + 1, 0))
    stages_ms = 1000 * np.stack(rounds, axis=1)
    return [_summary(*each, batch) for each in zip(pipelines, stages_ms, strict=True)]


def timed_run(pipeline: Pipeline, files: Sequence[Path]) -> NDArray[np.float64]:
    """Answer one batch. Returns the seconds spent decoding, resizing and in the model."""
    results = pipeline.run([pipeline.prepare(file) for file in files])
    seconds: NDArray[np.float64] = np.sum([result.seconds for result in results], axis=0)
    return seconds


def _summary(pipeline: Pipeline, stages_ms: NDArray[np.float64], batch: int) -> Timing:
    timed = stages_ms[WARM_UP_RUNS:]
    totals = np.sort(timed.sum(axis=1))
    percentiles = {
        rank: float(np.percentile(totals, rank)) if len(totals) >= fewest else None
        for rank, fewest in RUNS_FOR.items()
    }
    decode_ms, resize_ms, model_ms = np.median(timed, axis=0)
    return Timing(
        engine=pipeline.session.engine,
        batch=batch,
        runs=len(totals),
        first_run_ms=stages_ms[0].sum(),
        p50_ms=percentiles[50],
        p95_ms=percentiles[95],
        p95_interval_ms=_p95_interval(totals) if percentiles[95] else None,
        p99_ms=percentiles[99],
        decode_ms=decode_ms,
        resize_ms=resize_ms,
        model_ms=model_ms,
        images_per_second=1000 * batch / totals.mean(),
    )


def _p95_interval(ordered: NDArray[np.float64]) -> tuple[float, float]:
    """The two runs that hold the true p95 between them nine times in ten."""
    at_most = special.bdtr(np.arange(len(ordered)), len(ordered), 0.95)
    low, high = np.searchsorted(at_most, [0.05, 0.95])
    return ordered[low - 1], ordered[high]
