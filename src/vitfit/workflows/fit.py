"""The models that `fit` trains: its candidates, their baseline and a rival architecture."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from vitfit.bundle import Bundle
from vitfit.compression.config import DEFAULT_DROP, SearchConfig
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
        self, name: str, size: Size, crop: Crop | None, like: FittedModel | None = None
    ) -> FittedModel:
        """Train and optimise. With `like`, repeat that model's choices instead of making any."""
        deadline = self.agenda.start(name)
        log.info("%s: training at %s", name, size.spelled())
        experiment = self.experiment
        if like and not like.contract.windows:
            experiment = experiment.like(like.trained)
        model = experiment.framed(self.source, size, crop)
        trained = experiment.train(name, model, deadline.share(0.85 if like else 0.75))
        return self._optimised(name, trained, deadline, like)

    def train_windows(self, plan: WindowPlan) -> FittedModel:
        deadline = self.agenda.start("model")
        # The optimiser exports a graph or two, and reads the validation frames with each.
        reading = 3 * len(self.experiment.splits.validation) * plan.seconds_a_frame
        optimising = min(reading + 1500 * plan.seconds_each, deadline.left / 2)
        trained = self.experiment.train_windows(plan, deadline.sooner(optimising))
        return self._optimised("model", trained, deadline)

    def _optimised(
        self, name: str, trained: Trained, deadline: Deadline, like: FittedModel | None = None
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
            precision_of=like.served.compression if like else None,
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
        crop = None if candidate.contract.windows else candidate.contract.crop
        return self.train(BASELINE, self.source.contract.size, crop, like=candidate)

    def favours(self, baseline: FittedModel, candidate: FittedModel) -> bool:
        """Whether the baseline is the one to ship, by validation data and the latency budget.

        A whole frame can score well by what lies around a defect, and windows that learned from
        marks cannot, so they give way only to a clear lead.
        """
        budget_ms = self.policy.max_latency_ms or math.inf
        if baseline.served.chosen.p95_ms > budget_ms:
            return False
        lead = baseline.trained.estimate
        score = lead.low if candidate.contract.windows else lead.value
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
