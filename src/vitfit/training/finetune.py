"""From a pretrained encoder to a classifier: a frozen stage, then staged unfreezing."""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from vitfit.bundle import Step
from vitfit.deadline import Deadline
from vitfit.errors import InputError
from vitfit.images.splits import Splits
from vitfit.measure.metrics import balanced_accuracy, class_weights
from vitfit.models.model import Model
from vitfit.models.surgery import head_names, plain_vit_args
from vitfit.runtime.decision import decide, softmax
from vitfit.training.cache import spare_bytes
from vitfit.training.calibration import calibrate, merit_of, with_thresholds
from vitfit.training.examples import Examples
from vitfit.training.journal import Journal
from vitfit.training.labels import LabelObjective
from vitfit.training.loop import Plan, Run, run_loop
from vitfit.training.probe import Probe, Tap, best_probe, feature_bytes, run_probes, taps_to_try
from vitfit.training.recipe import Recipe
from vitfit.training.record import having_seen, trained_fates
from vitfit.training.teacher import TeacherObjective
from vitfit.training.vetting import CLEAR_LEAD, AugmentationPolicy

_EPOCHS = 20
_STAGES = {"none": (), "upper": ("upper",), "all": ("upper", "all")}
_UPPER_SHARE = 0.1
_PACE_AFTER_RUIN = 0.25
"""A stage that loses half of the lead over chance was too bold: the next starts over, slowly."""
_STEP_COST = 3.2
"""A training step, in forward passes."""


@dataclass(frozen=True)
class StageResult:
    name: str
    blocks: int
    steps: int
    seconds: float
    score: float
    """Balanced accuracy on validation data, in points."""
    kept: bool = False


@dataclass(frozen=True)
class Trained:
    model: Model
    stages: tuple[StageResult, ...]
    score: float
    loss: float
    """Balanced accuracy and log loss of the finished model on validation data."""
    steps: int
    batch_size: int


def least_seconds(seconds_each: float, classes: int) -> float:
    """The frozen stage on a handful of images a class: less cannot be called training."""
    return 4 + 2 * seconds_each * _fewest_images(classes) * 3


def finetune(
    model: Model,
    splits: Splits,
    recipe: Recipe,
    *,
    deadline: Deadline,
    journal: Journal,
    teacher: Model | None = None,
) -> Trained:
    """Train a copy of `model` on the training split, making every choice on validation data."""
    return _Session(model, splits, recipe, deadline, journal, teacher).run()


def _fewest_images(classes: int) -> int:
    return max(4 * classes, 16)


class _Session:
    def __init__(
        self,
        model: Model,
        splits: Splits,
        recipe: Recipe,
        deadline: Deadline,
        journal: Journal,
        teacher: Model | None,
    ) -> None:
        if recipe.blocks and recipe.blocks != model.depth:
            if not model.can_shorten or recipe.blocks > model.depth:
                allowed = f"at most {model.depth}" if model.can_shorten else "no number"
                raise InputError(f"this model cannot keep {recipe.blocks} blocks: give {allowed}")
            model = model.shortened(recipe.blocks)
        if teacher and recipe.head != "patch" and _takes_distillation_token(model):
            model = model.with_head("plain", splits.train.classes).with_distillation_token()
            recipe = replace(recipe, head="plain")
        self.source, self.splits, self.recipe, self.teacher = model, splits, recipe, teacher
        self.deadline, self.journal, self.team = deadline, journal, journal.team
        self.labels = splits.train.classes
        self.augmentation = AugmentationPolicy(recipe.augment, len(self.labels))
        contract = model.contract.changed(labels=self.labels, thresholds={}, priors=())
        self.train = Examples(splits.train, contract, journal.folder)
        self.validation = Examples(splits.validation, contract, journal.folder)
        self.seconds_each = self.train.seconds_each(model.module, self.team)
        share = 0.25 if recipe.unfreeze == "none" else 0.04
        count = journal.remember("validation", lambda: self._affordable(share, most=5000))
        self.validation = self.validation.sample(count)

    def run(self) -> Trained:
        frozen = self.journal.remember("frozen", self._frozen_stage)
        probes = [Probe(**{**each, "tap": Tap(**each["tap"])}) for each in frozen["probes"]]
        probe = best_probe(probes, self.source.depth)
        best = start = probe.installed(self.source, self.labels)
        # Under a head that has the images by heart, the encoder has no reason to learn.
        latest = start if probe.learned else probe.forgotten().installed(self.source, self.labels)
        stages = [
            StageResult(f"frozen, {p.tap.head} head", p.tap.blocks, p.steps, p.seconds, p.accuracy)
            for p in probes
        ]
        kept, merit, pace = probes.index(probe), merit_of(probe.accuracy, probe.loss), 1.0
        batch_size = self.journal.remember("batch size", lambda: self._batch_size(start))
        for name in _STAGES[self.recipe.unfreeze]:
            model = latest.copy()
            run = self._unfreeze(name, model, batch_size, pace)
            if run is None:
                continue
            score = max(run.scores, default=0.0)
            title = f"{name} blocks" + (f" ({run.stopped})" if run.stopped else "")
            stages.append(StageResult(title, model.depth, run.steps, run.seconds, round(score, 2)))
            lead = merit - 100 / len(self.labels)
            if lead > CLEAR_LEAD and score < merit - lead / 2:
                pace *= _PACE_AFTER_RUIN
            else:
                latest = model
            if score > merit:
                kept, merit, best = len(stages) - 1, score, model
            if run.stopped:
                break
        stages[kept] = replace(stages[kept], kept=True)
        details = {
            "steps": sum(stage.steps for stage in stages[len(probes) :]),
            "batch_size": batch_size,
            "augmentation": self.augmentation.record(),
        }
        return self._finished(start, best.copy(), tuple(stages), details)

    def _unfreeze(self, name: str, model: Model, batch_size: int, pace: float) -> Run | None:
        """Train `model` in place through one stage, unless there is no time or step for it."""
        steps, seconds = self.journal.remember(
            f"{name} plan", lambda: self._limits(name, model, batch_size)
        )
        if not steps:
            return None
        kind = partial(TeacherObjective, self.teacher) if self.teacher else LabelObjective
        objective = kind(
            model,
            self.train,
            self.validation,
            augmentation=self.augmentation,
            frozen_blocks=model.depth // 2 if name == "upper" else 0,
            pace=pace,
            team=self.team,
        )
        plan = Plan(
            examples=len(self.train),
            batch_size=batch_size,
            steps=steps,
            seconds=seconds,
            seed=2 * self.recipe.seed + (name == "all"),
            weights=class_weights(self.train.truth).tolist(),
            reviews=(1.0,),
            averaged=name == self.recipe.unfreeze,
        )
        return run_loop(
            objective,
            plan,
            description=f"Training {name} blocks at {model.contract.size}",
            device=self.team.kind,
            checkpoint=self.journal.file(name),
        )

    def _affordable(self, share: float, most: int) -> int:
        """How many images can be read once in that share of the time left."""
        fewest = _fewest_images(len(self.labels))
        return int(
            np.clip(share * self.deadline.left / self.seconds_each, fewest, max(most, fewest))
        )

    def _frozen_stage(self) -> dict[str, Any]:
        recipe = self.recipe
        last = recipe.unfreeze == "none"
        count = self._affordable(
            0.5 if last else 0.2, most=20_000 if last else max(600, 30 * len(self.labels))
        )
        taps = taps_to_try(self.source, recipe.head, fixed_depth=recipe.blocks is not None)
        count = min(count, spare_bytes(self.journal.folder) // feature_bytes(self.source, taps))
        probes = run_probes(
            self.source,
            taps,
            self.train.sample(self.team.agree(max(count, len(self.labels))), recipe.seed),
            self.validation,
            team=self.team,
            seed=recipe.seed,
            seconds=self.team.agree((0.3 if last else 0.1) * self.deadline.left),
            folder=self.journal.folder,
        )
        return {"probes": [asdict(probe) for probe in probes]}

    def _pass_seconds(self, model: Model) -> float:
        return self.seconds_each * model.depth / self.source.depth

    def _batch_size(self, model: Model) -> int:
        """Small batches buy more steps from a short budget."""
        if self.recipe.batch_size:
            return self.recipe.batch_size
        if self.recipe.steps:
            return 8
        affordable = self.deadline.left / (_STEP_COST * self._pass_seconds(model))
        images = min(affordable, _EPOCHS * len(self.train))
        return 4 if images < 4000 else 8 if images < 50_000 else 32

    def _limits(self, name: str, model: Model, batch_size: int) -> tuple[int, float | None]:
        """A stage's steps and seconds. The last stage takes whatever the first has left."""
        last = name == self.recipe.unfreeze
        total = self.recipe.steps or max(_EPOCHS * len(self.train) // batch_size, 100)
        early = round(total * _UPPER_SHARE) if self.recipe.unfreeze == "all" else 0
        steps = total - early if last else early
        if math.isinf(self.deadline.left):
            return steps, None
        each = self._pass_seconds(model)
        step = _STEP_COST * each * batch_size
        # Two reviews and the calibration each read the validation images after the clock.
        spare = self.deadline.left - 3.3 * each * len(self.validation) - 2 * step - 1
        seconds = spare if last else spare * _UPPER_SHARE
        return steps if seconds > 5 * step else 0, seconds

    def _finished(
        self, start: Model, model: Model, stages: tuple[StageResult, ...], details: dict[str, Any]
    ) -> Trained:
        truth = self.validation.truth
        logits = self.validation.logits(model.module, self.team)
        calibration = calibrate(logits, truth, self.train.truth)
        calibration.fold_into(model)
        probabilities = softmax(calibration.applied(logits))
        contract = with_thresholds(model.contract, probabilities, truth, self.recipe.min_recall)
        score = balanced_accuracy(truth, decide(probabilities, contract))

        step = Step(
            action="train",
            new_grid=contract.grid,
            new_patch=contract.patch,
            tensors=trained_fates(start, model, also=tuple(head_names(model))),
            details={
                **details,
                "seed": self.recipe.seed,
                "images": len(self.train),
                "validation_images": len(self.validation),
                "validation_balanced_accuracy": score,
                "temperature": calibration.temperature,
                "teacher": self.teacher.history[0].source if self.teacher else None,
                "stages": [asdict(stage) for stage in stages],
            },
        )
        model = model.recorded(
            step,
            contract=contract,
            head_trained=True,
            attachments=having_seen(model, self.splits.seen),
        )
        return Trained(
            model, stages, score, calibration.loss, details["steps"], details["batch_size"]
        )


def _takes_distillation_token(model: Model) -> bool:
    plain = plain_vit_args(model.encoder) and model.encoder.global_pool == "token"
    return bool(plain and model.contract.prefix.count == 1)
