"""Building candidates. Each is written as a serving file, then loaded, scored and timed."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from vitfit.adaptation.distillation import SelfDistillation
from vitfit.compression.config import Candidate, CompressionConfig, Loss, SearchConfig, paths_of
from vitfit.compression.distillation import ReducedStudent
from vitfit.compression.estimator import USUAL, WARY, AccuracyEstimator, sample_of
from vitfit.compression.guide import Guides, fit_guides
from vitfit.compression.reduced import Reduced, can_reduce, merging_blocks, schedule
from vitfit.compression.serving_calibration import glancing, open_graph, passes_needed
from vitfit.compression.teachers import TeacherEnsemble, at_trained_grid
from vitfit.compression.window_limit import within_latency
from vitfit.data.dataset import Dataset
from vitfit.deadline import Deadline
from vitfit.evaluation.latency import RUNS_FOR, time_pipelines
from vitfit.images.preprocess import Pixels, normalise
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
_BATCH_SIZE = 4


class CandidateBuilder:
    """The first of its candidates is the model as it came. It writes their files into `folder`."""

    def __init__(
        self, model: Model, config: SearchConfig, deadline: Deadline, folder: Path
    ) -> None:
        self.model, self.config, self._folder = model, config, folder
        self._examples = Examples(config.learn_from, model.contract, folder)
        self._paths = paths_of(config.held_out)
        self._last_quantiser: dict[tuple[Model, float], Quantiser] = {}
        self.candidates: list[Candidate] = []
        started = time.monotonic()
        reference = self._written(ONNX.build(model)[ONNX.file])
        building = time.monotonic() - started
        self._seconds_each = self._add(CompressionConfig(), reference, Loss()).latency_ms / 1000
        self.estimator = AccuracyEstimator(
            self._to_score(reference, self.graph(0)),
            config,
            readings=int(np.clip(0.08 * deadline.left / self._seconds_each, 16, 2000)),
            caution=WARY if model.head == "patch" else USUAL,
            folder=folder,
            second_teacher=at_trained_grid(model) if can_reduce(model) else None,
        )
        self._teacher = TeacherEnsemble(*filter(None, [model, self.estimator.second_teacher]))
        self._attempt_seconds = 3 * building + self.estimator.readings * self._seconds_each
        self._timing_seconds = min(0.04 * deadline.left, 10)
        calibrating = passes_needed(model, config)
        closing = self._timing_seconds + 3 * building + 0.7 * calibrating * self._seconds_each
        self._deadline = deadline.sooner(closing)

    def has_time(self, attempts: float = 1) -> bool:
        return self._deadline.left > attempts * self._attempt_seconds

    def attempt(self, compression: CompressionConfig, model: Model | None = None) -> Candidate:
        """Try `compression` on `model`, or on the model as it came."""
        started, model = time.monotonic(), model or self.model
        reused = (model, compression.share) in self._last_quantiser
        if (tolerance := compression.tolerance) is None:
            graph = self._float_graph(model, compression.share)
        else:
            quantiser = self._quantiser(model, compression.share)
            spared = sum(error > tolerance for error in quantiser.errors)
            if spared == len(quantiser.errors):
                graph, compression = quantiser.float_graph, replace(compression, tolerance=None)
            else:
                graph = quantiser.graph(tolerance)
                compression = replace(compression, float_layers=spared)
        # Two tolerances that spare the same layers give the same file.
        last = self.candidates[-1]
        if compression.name == last.name and graph == self.graph(len(self.candidates) - 1):
            return last
        pipeline = self._written(graph)
        candidate = self._add(
            compression, pipeline, self.estimator.loss(self._to_score(pipeline, graph))
        )
        if not reused:  # The next attempt may have to export and calibrate again.
            self._attempt_seconds = time.monotonic() - started
        return candidate

    def distilled(
        self, compression: CompressionConfig, start: Model, share: float
    ) -> tuple[Candidate, Model]:
        """Self-distil a copy of `start` for that share of the time left, and try it."""
        model = start.copy()
        student = ReducedStudent(self._reduced(model, compression.share))
        objective = SelfDistillation(student, self._teacher, self._examples)
        plan = Plan(
            examples=len(self._examples),
            batch_size=_BATCH_SIZE,
            steps=min(2 * len(self._examples), _RECOVERY_STEPS),
            seconds=max(share * (self._deadline.left - 1.3 * self._attempt_seconds), 0.1),
            seed=self.config.seed + len(self.candidates),
        )
        run = run_loop(objective, plan, description="Self-distillation", device=self.config.device)
        return self.attempt(replace(compression, recovery_steps=run.steps), model), model

    def with_window_limit(self, candidate: Candidate, budget_ms: float) -> Candidate:
        """The same file, reading no more windows than the budget allows. So does `model` now."""
        graph = self.graph(self.candidates.index(candidate))
        self.model = within_latency(self.model, graph, self._paths, budget_ms)
        look, pipeline = self.model.contract.first_look, self._written(graph)
        compression = replace(candidate.compression, most_windows=look.most if look else None)
        return self._add(compression, pipeline, self.estimator.loss(pipeline))

    def time_in_turns(self, finalists: Sequence[int]) -> None:
        """Time these candidates again side by side, as the machine's load may have changed."""
        pipelines = [open_graph(self.graph(index), self.model) for index in finalists]
        timings = time_pipelines(pipelines, self._paths, runs=60, seconds=self._timing_seconds)
        for index, timing in zip(finalists, timings, strict=True):
            self.candidates[index] = self.candidates[index].changed(latency_ms=timing.p50_ms)

    def graph(self, index: int) -> bytes:
        return (self._folder / f"{index}.onnx").read_bytes()

    def _written(self, graph: bytes) -> Pipeline:
        (self._folder / f"{len(self.candidates)}.onnx").write_bytes(graph)
        return open_graph(graph, self.model)

    def _to_score(self, pipeline: Pipeline, graph: bytes) -> Pipeline:
        """A limit on the windows can be judged only against a reference that has none."""
        if not self.model.contract.first_look or self.config.max_latency_ms is not None:
            return pipeline
        return open_graph(graph, glancing(self.model))

    def _add(self, compression: CompressionConfig, pipeline: Pipeline, loss: Loss) -> Candidate:
        latency_ms, p95_ms = self._latency(pipeline)
        candidate = Candidate(
            name=compression.name,
            latency_ms=latency_ms,
            loss=loss.points,
            estimated=not isinstance(self.config.held_out, Dataset),
            compression=compression,
            accuracy=loss,
            p95_ms=p95_ms,
        )
        self.candidates.append(candidate)
        return candidate

    def _float_graph(self, model: Model, share: float) -> bytes:
        if not can_reduce(model):
            return self.graph(0)
        reduced = self._reduced(model, share)
        return export_graph(reduced, reduced.forward, model.contract)

    def _quantiser(self, model: Model, share: float) -> Quantiser:
        """The last one is kept, since the search tries one graph at several tolerances."""
        if (model, share) not in self._last_quantiser:
            self._last_quantiser.clear()
            batches = (normalise(each[None], model.contract) for each in self._calibration_pixels)
            self._last_quantiser[model, share] = Quantiser(self._float_graph(model, share), batches)
        return self._last_quantiser[model, share]

    def _latency(self, pipeline: Pipeline) -> tuple[float, float]:
        """p50 and p95. If there are too few runs for a p95, it is taken as 1.1 times p50."""
        runs, seconds = (20, 0.5) if self.config.max_latency_ms is None else (RUNS_FOR[95], 3.0)
        (timing,) = time_pipelines([pipeline], self._paths, runs=runs, seconds=seconds)
        assert timing.p50_ms is not None, "every timing has runs enough for a median"
        return timing.p50_ms, timing.p95_ms or 1.1 * timing.p50_ms

    def _reduced(self, model: Model, share: float) -> Reduced:
        plan = schedule(model, share)
        return Reduced(model, plan, self._guides if plan else {})

    @cached_property
    def _calibration_pixels(self) -> list[Pixels]:
        """Of a frame that is read as windows: the most defective, the whole view, and any other."""
        config, contract = self.config, self.model.contract
        if not contract.windows:
            few = self._examples.sample(_CALIBRATION_IMAGES, config.seed)
            return [few[index] for index in range(len(few))]
        paths = paths_of(sample_of(config.learn_from, _CALIBRATION_IMAGES))
        random, found = np.random.default_rng(config.seed), []
        for at, result in enumerate(
            open_graph(self.graph(0), glancing(self.model)).read_all(paths)
        ):
            logits = result.outputs["logits"]
            other = int(random.integers(len(logits))) if at % 2 else 0
            strongest = int(logits.max(axis=1).argmax())
            found += [result.views.pixels[view] for view in (strongest, other)]
        return found

    @cached_property
    def _guides(self) -> Guides:
        count = int(np.clip(0.02 * self._deadline.left / self._seconds_each, 8, _GUIDE_IMAGES))
        few, cpu = self._examples.sample(count, self.config.seed), torch.device("cpu")
        batches = (few.inputs(pixels, cpu) for _, pixels in few.batches("Finding what matters"))
        return fit_guides(self.model, merging_blocks(self.model), batches)
