"""Where candidates are made. Each is written as a file, loaded, scored and timed for real."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from vitfit.compression.config import CompressionConfig, SearchConfig
from vitfit.compression.estimator import USUAL, WARY, AccuracyEstimator, Loss
from vitfit.compression.guide import Guides, fit_guides
from vitfit.compression.recovery import RecoveryObjective
from vitfit.compression.reduced import Reduced, can_reduce, merging_blocks, schedule
from vitfit.compression.serving_calibration import needs_calibration, passes_needed
from vitfit.compression.teachers import TeacherEnsemble, at_trained_grid
from vitfit.data.dataset import Dataset
from vitfit.deadline import Deadline
from vitfit.evaluation.latency import RUNS_FOR, time_pipelines
from vitfit.images.preprocess import normalise
from vitfit.models.model import Model
from vitfit.pipeline import Pipeline
from vitfit.runtime import ONNX
from vitfit.runtimes.onnx.build import export_graph
from vitfit.runtimes.onnx.quantise import Quantiser
from vitfit.training.examples import Examples
from vitfit.training.loop import Plan, run_loop

_CALIBRATION_IMAGES = 24
_GUIDE_IMAGES = 64
_RECOVERY_STEPS = 300
_RECOVERY_BATCH = 4


@dataclass(frozen=True)
class Attempt:
    compression: CompressionConfig
    file: Path
    loss: Loss
    latency_ms: float
    """The median from file to label."""
    p95_ms: float
    rejected: str | None = None


class CandidateBuilder:
    """The first of its attempts is the model as it came. It writes their files into `folder`."""

    def __init__(
        self, model: Model, config: SearchConfig, deadline: Deadline, folder: Path
    ) -> None:
        self.model, self.config, self._folder = model, config, folder
        self._examples = Examples(config.learn_from, model.contract, folder)
        held_out = config.held_out
        self._paths = held_out.paths if isinstance(held_out, Dataset) else held_out
        started = time.monotonic()
        (file := folder / "0.onnx").write_bytes(ONNX.build(model)[ONNX.file])
        reference = self._open(file)
        building = time.monotonic() - started
        self.attempts = [
            Attempt(CompressionConfig(), file, Loss(0, 0, 0), *self._latency(reference))
        ]

        self._seconds_each = self.attempts[0].latency_ms / 1000
        self.estimator = AccuracyEstimator(
            reference,
            held_out,
            config.slices,
            margin=config.max_drop or 0.0,
            readings=int(np.clip(0.08 * deadline.left / self._seconds_each, 16, 2000)),
            caution=WARY if model.head == "patch" else USUAL,
            folder=folder,
        )
        smaller = at_trained_grid(model) if can_reduce(model) else None
        agreeing = [smaller] if smaller and self.estimator.consult(TeacherEnsemble(smaller)) else []
        self._teacher = TeacherEnsemble(model, *agreeing)
        self._attempt_seconds = 3 * building + self.estimator.readings * self._seconds_each
        self._timing_seconds = min(0.04 * deadline.left, 10)
        calibrating = passes_needed(held_out, config.learn_from) * needs_calibration(model)
        closing = self._timing_seconds + 3 * building + 0.7 * calibrating * self._seconds_each
        self._deadline = deadline.sooner(closing)

    def has_time(self, attempts: float = 1) -> bool:
        return self._deadline.left > attempts * self._attempt_seconds

    def attempt(self, compression: CompressionConfig, model: Model | None = None) -> Attempt:
        """Try `design` on `model`, or on the model as it came."""
        started, model = time.monotonic(), model or self.model
        if can_reduce(model):
            reduced = self._reduced(model, compression.share)
            graph = export_graph(reduced, reduced.forward, model.contract)
        else:
            graph = self.attempts[0].file.read_bytes()
        if (tolerance := compression.tolerance) is not None:
            few = self._examples.sample(_CALIBRATION_IMAGES, self.config.seed)
            batches = (normalise(few.pixels([index]), few.contract) for index in range(len(few)))
            quantiser = Quantiser(graph, batches)
            spared = sum(error > tolerance for error in quantiser.errors)
            if spared == len(quantiser.errors):
                compression = replace(compression, tolerance=None)
            else:
                graph = quantiser.graph(tolerance)
                compression = replace(compression, float_layers=spared)
        (file := self._folder / f"{len(self.attempts)}.onnx").write_bytes(graph)
        pipeline = self._open(file)
        loss = self.estimator.loss(pipeline)
        self.attempts.append(Attempt(compression, file, loss, *self._latency(pipeline)))
        self._attempt_seconds = time.monotonic() - started
        return self.attempts[-1]

    def recovered(
        self, compression: CompressionConfig, start: Model, share: float
    ) -> tuple[Attempt, Model]:
        """Train a copy of `start` under `design`, for that share of the time left, and try it."""
        student = start.copy()
        objective = RecoveryObjective(
            self._reduced(student, compression.share), self._teacher, self._examples
        )
        plan = Plan(
            examples=len(self._examples),
            batch_size=_RECOVERY_BATCH,
            steps=min(2 * len(self._examples), _RECOVERY_STEPS),
            seconds=max(share * (self._deadline.left - 1.3 * self._attempt_seconds), 0.1),
            seed=self.config.seed + len(self.attempts),
        )
        run = run_loop(
            objective, plan, description="Recovering accuracy", device=self.config.device
        )
        return self.attempt(replace(compression, recovery_steps=run.steps), student), student

    def time_in_turns(self, finalists: Sequence[int]) -> None:
        """Time these attempts again, since each was first timed alone, at a moment of its own."""
        pipelines = [self._open(self.attempts[i].file) for i in finalists]
        timings = time_pipelines(pipelines, self._paths, runs=60, seconds=self._timing_seconds)
        for index, timing in zip(finalists, timings, strict=True):
            self.attempts[index] = replace(self.attempts[index], latency_ms=timing.p50_ms or 0.0)

    def _open(self, file: Path) -> Pipeline:
        return Pipeline(ONNX.open(lambda _: file.read_bytes(), self.model.manifest))

    def _latency(self, pipeline: Pipeline) -> tuple[float, float]:
        """p50 and p95. With too few runs for that, a tenth over the median stands in."""
        runs, seconds = (20, 0.5) if self.config.max_latency_ms is None else (RUNS_FOR[95], 3.0)
        (timing,) = time_pipelines([pipeline], self._paths, runs=runs, seconds=seconds)
        assert timing.p50_ms is not None, "every timing has runs enough for a median"
        return timing.p50_ms, timing.p95_ms or 1.1 * timing.p50_ms

    def _reduced(self, model: Model, share: float) -> Reduced:
        plan = schedule(model, share)
        return Reduced(model, plan, self._guides if plan else {})

    @cached_property
    def _guides(self) -> Guides:
        count = int(np.clip(0.02 * self._deadline.left / self._seconds_each, 8, _GUIDE_IMAGES))
        few, cpu = self._examples.sample(count, self.config.seed), torch.device("cpu")
        batches = (few.inputs(pixels, cpu) for _, pixels in few.batches("Finding what matters"))
        return fit_guides(self.model, merging_blocks(self.model), batches)
