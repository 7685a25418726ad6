"""The stages of `fit`, and how they share its time."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vitfit import bundle
from vitfit.bundle import Bundle
from vitfit.compression.config import DEFAULT_DROP, SearchConfig
from vitfit.contract import Crop
from vitfit.data.dataset import match_classes
from vitfit.data.splits import Splits
from vitfit.deadline import Agenda, Deadline
from vitfit.geometry import Size
from vitfit.images.framing import size_on_grid
from vitfit.models.loading import load_model
from vitfit.models.model import Model
from vitfit.progress import log
from vitfit.report.records import Candidate, Curve, Report, SizeTrial
from vitfit.report.write import write_report
from vitfit.runtime import ONNX
from vitfit.runtimes.onnx.build import check_exportable
from vitfit.runtimes.saving import save_bundle
from vitfit.training.finetune import Trained
from vitfit.training.run_state import model_digest
from vitfit.workflows.experiment import Experiment, open_experiment
from vitfit.workflows.fit_request import FitRequest, FitResult
from vitfit.workflows.gate import BASELINE, run_gate
from vitfit.workflows.inherited import with_policy
from vitfit.workflows.opening import open_pipeline
from vitfit.workflows.optimize import Optimised, optimised

ALTERNATIVES = "alternatives"
_WORTH_LOCATING = 0.7
"""The largest share of the frame that a located region may take, and still save time."""


@dataclass(frozen=True)
class _Made:
    """A model that is trained and ready to serve."""

    name: str
    trained: Trained
    served: Optimised

    @property
    def file(self) -> Candidate:
        return self.served.chosen

    def save(self, folder: Path) -> Bundle:
        return save_bundle(self.served.model, folder, {ONNX.file: self.served.graph})


def run_fit(
    request: FitRequest,
    splits: Splits,
    baseline: str | Path | Bundle | None,
    deadline: Deadline,
    *,
    resume: bool,
    overwrite: bool,
) -> FitResult:
    source = load_model(request.origin or request.model)
    check_exportable(source.module)
    rival = load_model(request.compare) if request.compare else None
    if baseline is not None:
        match_classes(splits.train, open_pipeline(baseline).contract.labels)
    with open_experiment(
        request.output,
        splits,
        request.recipe,
        identity=(request, model_digest(source), model_digest(rival)),
        device=request.device,
        resume=resume,
        overwrite=overwrite,
    ) as experiment:
        if baseline is None and experiment.retrains(source):
            baseline = request.origin
        job = _FitRun(
            request, experiment, source, deadline, rival=rival, trains_baseline=baseline is None
        )
        size, trials = experiment.choose_size(
            source, job.sizes, request.crop, job.agenda.start("size")
        )
        candidate, others = job.within_budget(job.make("model", size, request.crop))
        old = baseline or job.baseline_for(candidate)
        compared, curves = job.comparisons(candidate)
        with bundle.staged_bundle(request.output, overwrite=overwrite) as folder:
            return job.judge(folder, candidate, old, others, compared, trials, curves)


class _FitRun:
    def __init__(
        self,
        request: FitRequest,
        experiment: Experiment,
        source: Model,
        deadline: Deadline,
        *,
        rival: Model | None,
        trains_baseline: bool,
    ) -> None:
        self.request, self.experiment, self.source, self.rival = request, experiment, source, rival
        self.notes: list[str] = []
        size = request.size or (None if experiment.retrains(source) else "auto")
        self.sizes = experiment.sizes_for(source, size, request.crop)
        trains_baseline &= self.sizes != [source.contract.size]
        assert experiment.splits.test is not None
        self.test = experiment.splits.test

        each = experiment.seconds_each(source, self.sizes[-1])
        # Whatever trains, the serving file runs on the processor.
        on_cpu = experiment.run_state.distributed.device.type == "cpu"
        served = each if on_cpu else experiment.seconds_each(source, self.sizes[-1], "cpu")
        growth = math.prod(source.contract.size) / math.prod(self.sizes[-1])
        old = float(np.clip(growth, 0.3, 1.5))
        budget_ms = request.policy.max_latency_ms
        # A budget that the whole model meets with ease is unlikely to need a second try.
        retries = 0.0 if budget_ms is None else 1.0 if budget_ms < 3000 * served else 0.4
        weights = {
            "size": 0.45 * (len(self.sizes) > 1),
            "model": 1.3,
            "smaller": 0.6 * retries,
            "located": 0.6 * retries,
            BASELINE: 1.3 * old * trains_baseline,
            "compared": 1.0 * bool(rival),
            "curve": 0.8 * request.learning_curve,
            "compared curve": 0.8 * request.learning_curve * bool(rival),
        }
        self.timing_seconds = min(0.015 * deadline.left, 10)
        # The gate reads the test images with each model, then times them and draws the report.
        models = 1 + growth + bool(rival) + retries
        closing = 8 + self.timing_seconds * (1 + bool(rival) + retries)
        closing += served * models * (len(self.test) + (60 if budget_ms else 20))
        least = experiment.least_seconds(each) + 30 * served
        deadline.require(closing + least * sum(weights.values()) / weights["model"], "do all this")
        self.agenda = Agenda(deadline.sooner(closing), weights)

    def make(self, name: str, size: Size, crop: Crop | None, like: _Made | None = None) -> _Made:
        """Train and optimise. With `like`, repeat that model's choices instead of making any."""
        deadline, request, splits = self.agenda.start(name), self.request, self.experiment.splits
        log.info("%s: training at %s", name, size.spelled())
        experiment = self.experiment.like(like.trained) if like else self.experiment
        model = experiment.framed(self.source, size, crop)
        trained = experiment.train(name, model, deadline.share(0.85 if like else 0.75))
        log.info("%s: %.1f points on validation data; optimising", name, trained.score)
        self.notes += trained.notes
        config = SearchConfig(
            learn_from=splits.train,
            held_out=splits.validation,
            slices=[each for each in request.policy.slices if each in splits.validation.columns],
            max_drop=DEFAULT_DROP if request.max_drop is None else request.max_drop,
            max_latency_ms=request.policy.max_latency_ms,
            min_recall=request.policy.min_recall,
            precision_of=like.served.compression if like else None,
            seed=request.recipe.seed,
            device=request.device,
        )
        model = with_policy(trained.model, request.policy)
        return _Made(name, trained, optimised(model, config, deadline, experiment.run_state.folder))

    def within_budget(self, asked: _Made) -> tuple[_Made, list[_Made]]:
        """If `asked` is too slow, try less of each image. Returns the one to ship, and the rest."""
        budget_ms, contract = self.request.policy.max_latency_ms, asked.trained.model.contract
        if budget_ms is None or not asked.file.rejected:
            self.agenda.skip("smaller", "located")
            return asked, []
        patch, area = contract.patch or Size(32, 32), math.prod(contract.size)
        aspect = contract.size.width / contract.size.height
        shrink = float(np.clip(0.7 * budget_ms / asked.file.latency_ms, 0.1, 0.7))
        made = [
            asked,
            self.make("smaller", size_on_grid(shrink * area, aspect, patch), contract.crop),
        ]
        region = np.median(self.experiment.located_sizes(), axis=0)
        share = region / np.median(self.experiment.splits.sizes, axis=0)
        if contract.crop != "locate" and share.prod() <= _WORTH_LOCATING:
            same_detail = size_on_grid(share.prod() * area, aspect * share[1] / share[0], patch)
            made.append(self.make("located", same_detail, "locate"))
        else:
            self.agenda.skip("located")
            self.notes.append("No localised crop was tried: no smaller region stands out.")
        asked = made[0] = replace(asked, name="asked")
        if meeting := [each for each in made if not each.file.rejected]:
            chosen = max(meeting, key=lambda each: each.trained.score)
            self.notes.append(
                f"{contract.size} could not meet {budget_ms:g} ms. Of what could, {_title(chosen)} "
                "did best on validation data, and is the model that was written."
            )
        else:
            chosen, nearest = asked, min(made, key=lambda each: each.file.latency_ms)
            self.notes.append(
                f"Nothing met the budget of {budget_ms:g} ms. The nearest is {_title(nearest)}, "
                f"whose {nearest.file.rejected}."
            )
        return chosen, [each for each in made if each is not chosen]

    def baseline_for(self, candidate: _Made) -> _Made | None:
        """The original size, with all else alike, so that the difference is the resolution's."""
        if candidate.trained.model.contract.size == self.source.contract.size:
            self.agenda.skip(BASELINE)
            return None
        crop = candidate.trained.model.contract.crop
        return self.make(BASELINE, self.source.contract.size, crop, like=candidate)

    def comparisons(self, candidate: _Made) -> tuple[Trained | None, tuple[Curve, ...]]:
        """The other architecture, and learning curves, on the same split and crop."""
        experiment, model, agenda = self.experiment, candidate.trained.model, self.agenda
        contenders = {
            "curve": (self.request.model, experiment.beside(self.source, model), candidate.trained)
        }
        compared = None
        if self.rival:
            rival = experiment.beside(self.rival, model)
            whole = experiment.under(replace(experiment.recipe, blocks=None))
            compared = whole.train("compared", rival, agenda.start("compared"))
            contenders["compared curve"] = (str(self.request.compare), rival, compared)
        return compared, tuple(
            experiment.learning_curve(task, *contender, agenda.start(task))
            for task, contender in contenders.items()
            if self.request.learning_curve
        )

    def judge(
        self,
        folder: Path,
        candidate: _Made,
        baseline: _Made | str | Path | Bundle | None,
        others: list[_Made],
        compared: Trained | None,
        trials: tuple[SizeTrial, ...],
        curves: tuple[Curve, ...],
    ) -> FitResult:
        """Write the bundles, then score each on the test data, for the first and only time."""
        request, trained_baseline = self.request, isinstance(baseline, _Made)
        old_name = str(request.against or request.model) if baseline else None
        if isinstance(baseline, _Made):
            baseline, old_name = baseline.save(folder / BASELINE), str(request.output / BASELINE)
        alternatives = {
            _title(each): each.save(folder / ALTERNATIVES / each.name) for each in others
        }
        if compared:
            rival = with_policy(compared.model, request.policy)
            place = folder / ALTERNATIVES / "compared"
            alternatives[str(request.compare)] = save_bundle(rival, place, ONNX.build(rival))
        log.info("scoring the test data")
        gated = run_gate(
            candidate.save(folder),
            baseline,
            self.test,
            request.policy,
            remembered=request.remembered,
            replaces=request.against is not None,
            no_group=request.no_group,
            judge_baseline=trained_baseline,
            names=(str(request.output), old_name),
            device="cpu",  # Wherever it trained, model.onnx is the file that is served.
            timing_seconds=self.timing_seconds,
        )
        report = Report(
            title=f"{request.model} at {candidate.trained.model.contract.size}",
            evidence=gated.illustrated(),
            alternatives=tuple(
                gated.measure(name, model, timing_seconds=self.timing_seconds / 2)
                for name, model in alternatives.items()
            ),
            data=self.experiment.summary(request.note),
            size_trials=trials,
            stages=self.experiment.stages(candidate.trained),
            learning_curves=curves,
            optimisation=candidate.served.optimisation,
            notes=tuple(self.notes),
        )
        write_report(folder, report)
        return FitResult(request.output, old_name, gated.verdict, report)


def _title(made: _Made) -> str:
    contract = made.trained.model.contract
    view = "a localised crop" if contract.crop == "locate" else "the whole frame"
    return f"{view} at {contract.size}"
