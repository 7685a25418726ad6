"""The models that `fit` trains: its candidates, their baseline and a rival architecture."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from vitfit.bundle import Bundle
from vitfit.compression.config import DEFAULT_DROP, CompressionConfig, SearchConfig
from vitfit.compression.search import TOLERANCES
from vitfit.contract import Contract, Crop
from vitfit.deadline import Agenda, Deadline
from vitfit.geometry import Size
from vitfit.images.framing import size_on_grid
from vitfit.models.model import Model
from vitfit.progress import log
from vitfit.release.policy import Policy
from vitfit.report.records import Curve
from vitfit.runtime import ONNX, Device
from vitfit.runtimes.saving import save_bundle
from vitfit.training.finishing import Trained
from vitfit.training.windows.plan import WindowPlan
from vitfit.workflows.experiment import Experiment
from vitfit.workflows.gate import BASELINE
from vitfit.workflows.inherited import with_policy
from vitfit.workflows.optimize import Optimised, optimised

ALTERNATIVES = "alternatives"
_INT8 = CompressionConfig(tolerance=TOLERANCES[0])
_WORTH_LOCATING = 0.7
"""The largest share of the frame that a located region may take, and still save time."""


@dataclass(frozen=True)
class FittedModel:
    """A model that is trained and optimised, and so ready to serve."""

    name: str
    trained: Trained
    served: Optimised

    @property
    def contract(self) -> Contract:
        return self.trained.model.contract

    @property
    def title(self) -> str:
        if self.contract.windows:
            return self.contract.reading
        view = "a localised crop" if self.contract.crop == "locate" else "the whole frame"
        return f"{view} at {self.contract.size}"

    def save(self, folder: Path) -> Bundle:
        return save_bundle(self.served.model, folder, {ONNX.file: self.served.graph})


@dataclass(frozen=True)
class FitRun:
    """Trains models from one source on one split. Each takes its share of the agenda by name."""

    experiment: Experiment
    source: Model
    agenda: Agenda
    policy: Policy
    max_drop: float | None
    device: Device
    notes: list[str] = field(default_factory=list)

    def train(
        self,
        name: str,
        size: Size,
        crop: Crop | None,
        like: FittedModel | None = None,
        *,
        plain: bool = False,
    ) -> FittedModel:
        """Train and optimise. With `like`, repeat that model's choices instead of making any.

        A model that is `plain`, or like another, keeps all of its tokens.
        """
        precision = like.served.compression if like else _INT8 if plain else None
        deadline = self.agenda.start(name)
        log.info("%s: training at %s", name, size.spelled())
        experiment = self.experiment.like(like.trained) if like else self.experiment
        model = experiment.framed(self.source, size, crop)
        trained = experiment.train(name, model, deadline.share(0.85 if precision else 0.75))
        return self._optimised(name, trained, deadline, precision)

    def train_windows(
        self, plan: WindowPlan, *, with_baseline: bool
    ) -> tuple[FittedModel, FittedModel | None]:
        """The baseline comes first, so that the time that it leaves goes to the windows."""
        baseline = None
        if with_baseline:
            baseline = self.train(BASELINE, self.source.contract.size, None, plain=True)
        deadline = self.agenda.start("model")
        # The optimiser exports a graph or two, and reads some validation frames with each.
        frames = len(self.experiment.splits.validation)
        reading = min(2 * frames * plan.seconds_a_frame, 0.08 * deadline.left)
        reading += (
            2 * min(frames, 32 + frames * bool(self.policy.min_recall)) * plan.seconds_a_frame
        )
        optimising = min(reading + 1500 * plan.seconds_each, deadline.left / 2)
        trained = self.experiment.train_windows(plan, deadline.sooner(optimising))
        return self._optimised("model", trained, deadline), baseline

    def _optimised(
        self,
        name: str,
        trained: Trained,
        deadline: Deadline,
        precision: CompressionConfig | None = None,
    ) -> FittedModel:
        experiment, splits = self.experiment, self.experiment.splits
        log.info("%s: %.1f points on validation data; optimising", name, trained.score)
        self.notes.extend(trained.notes)
        config = SearchConfig(
            learn_from=splits.train,
            held_out=splits.validation,
            slices=[each for each in self.policy.slices if each in splits.validation.columns],
            max_drop=DEFAULT_DROP if self.max_drop is None else self.max_drop,
            max_latency_ms=self.policy.max_latency_ms,
            min_recall=self.policy.min_recall,
            precision_of=precision,
            seed=experiment.recipe.seed,
            device=self.device,
        )
        model = with_policy(trained.model, self.policy)
        return FittedModel(
            name, trained, optimised(model, config, deadline, experiment.run_state.folder)
        )

    def within_budget(self, asked: FittedModel) -> tuple[FittedModel, list[FittedModel]]:
        """If `asked` is too slow, try less of each image. Returns the one to ship, and the rest."""
        budget_ms, contract = self.policy.max_latency_ms, asked.contract
        if budget_ms is None or not asked.served.chosen.rejected:
            self.agenda.skip("smaller", "located")
            return asked, []
        patch, area = contract.patch or Size(32, 32), math.prod(contract.size)
        aspect = contract.size.width / contract.size.height
        shrink = float(np.clip(0.7 * budget_ms / asked.served.chosen.latency_ms, 0.1, 0.7))
        tried = [
            asked,
            self.train("smaller", size_on_grid(shrink * area, aspect, patch), contract.crop),
        ]
        region = np.median(self.experiment.located_sizes(), axis=0)
        share = region / np.median(self.experiment.splits.sizes, axis=0)
        if contract.crop != "locate" and share.prod() <= _WORTH_LOCATING:
            same_detail = size_on_grid(share.prod() * area, aspect * share[1] / share[0], patch)
            tried.append(self.train("located", same_detail, "locate"))
        else:
            self.agenda.skip("located")
            self.notes.append("No localised crop was tried: no smaller region stands out.")
        asked = tried[0] = replace(asked, name="asked")
        if meeting := [each for each in tried if not each.served.chosen.rejected]:
            chosen = max(meeting, key=lambda each: each.trained.score)
            self.notes.append(
                f"{contract.size} could not meet {budget_ms:g} ms. Of what could, {chosen.title} "
                "did best on validation data, and is the model that was written."
            )
        else:
            chosen, nearest = asked, min(tried, key=lambda each: each.served.chosen.latency_ms)
            self.notes.append(
                f"Nothing met the budget of {budget_ms:g} ms. The nearest is {nearest.title}, "
                f"whose {nearest.served.chosen.rejected}."
            )
        return chosen, [each for each in tried if each is not chosen]

    def baseline_for(self, candidate: FittedModel) -> FittedModel | None:
        """The original size, with all else alike, so that the difference is the resolution's."""
        if candidate.contract.reading == self.source.contract.reading:
            self.agenda.skip(BASELINE)
            return None
        return self.train(BASELINE, self.source.contract.size, candidate.contract.crop, candidate)

    def favours(self, baseline: FittedModel, candidate: FittedModel) -> bool:
        """Whether the baseline is the one to ship, by validation data and the latency budget.

        A whole frame can score well by what lies around a defect. Windows can do so less, and
        least if they learned from marks, so they give way only to a lead that is unlikely by luck.
        """
        budget_ms = self.policy.max_latency_ms or math.inf
        if baseline.served.chosen.p95_ms > budget_ms:
            return False
        lead = baseline.trained.estimate
        score = lead.value
        if candidate.contract.windows:
            marked = bool(self.experiment.splits.train.marks)
            score = lead.low if marked else (lead.low + lead.value) / 2
        if too_slow := bool(candidate.served.chosen.rejected):
            self.notes.append(f"The model that reads {candidate.title} is over the budget.")
        if too_slow or score > candidate.trained.score:
            self.notes.append(
                f"The model that was written reads {baseline.title}. It scores {lead.value:.1f} on "
                f"validation data, against {candidate.trained.score:.1f} for {candidate.title}."
            )
            return True
        return False

    def train_rival(self, rival: Model, candidate: FittedModel) -> Trained:
        """Another architecture with all of its blocks, at the candidate's size and crop."""
        experiment = self.experiment.under(replace(self.experiment.recipe, blocks=None))
        model = experiment.beside(rival, candidate.trained.model)
        return experiment.train("compared", model, self.agenda.start("compared"))

    def learning_curve(
        self, task: str, name: object, source: Model, whole: Trained, candidate: FittedModel
    ) -> Curve:
        """`source` on fewer labels, at the candidate's size and crop. `whole` had them all."""
        model = self.experiment.beside(source, candidate.trained.model)
        return self.experiment.learning_curve(
            task, str(name), model, whole, self.agenda.start(task)
        )

    def save_rival(self, rival: Trained, folder: Path) -> Bundle:
        model = with_policy(rival.model, self.policy)
        return save_bundle(model, folder, ONNX.build(model))
