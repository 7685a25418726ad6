"""From a pretrained encoder to a classifier: a frozen stage, then staged unfreezing."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vitfit.bundle import Step
from vitfit.contract import Contract
from vitfit.data.split_record import SPLIT
from vitfit.data.splits import Splits
from vitfit.deadline import Deadline
from vitfit.errors import InputError
from vitfit.evaluation.intervals import Estimate, Sample
from vitfit.evaluation.metrics import class_weights
from vitfit.familiarity import Familiarity, describe
from vitfit.models.model import Model
from vitfit.models.surgery import (
    fold_calibration,
    head_names,
    plain_vit_args,
    shortened,
    with_distillation_token,
    with_head,
)
from vitfit.runtime import PYTORCH, Floats
from vitfit.task import Targets, task_of
from vitfit.tasks.classify.decision import prior_odds
from vitfit.training.cache import spare_bytes
from vitfit.training.distributed import Distributed
from vitfit.training.examples import Examples, balanced_sample
from vitfit.training.folds import scarce_folds
from vitfit.training.labels import LabelObjective
from vitfit.training.loop import Plan, Run, run_loop
from vitfit.training.probe import Probe, Tap, best_probe, feature_bytes, run_probes, taps_to_try
from vitfit.training.recipe import Recipe, Unfreeze
from vitfit.training.record import having_seen, trained_fates
from vitfit.training.run_state import RunState
from vitfit.training.teacher import TeacherObjective
from vitfit.training.vetting import CLEAR_LEAD, AugmentationPolicy

_EPOCHS = 20
_STAGES: dict[Unfreeze, tuple[Unfreeze, ...]] = {
    "none": (),
    "upper": ("upper",),
    "all": ("upper", "all"),
}
_UPPER_SHARE = 0.1
_PACE_AFTER_RUIN = 0.25
"""A stage that loses half of the lead over chance was too bold: the next starts over, slowly."""
_STEP_COST = 3.2
"""A training step, in forward passes."""
_CLEARLY_BETTER = 10.0
"""In points. A new head must gain this much to take the place of one that knows the classes."""
_FAMILIAR = 200
"""The most training images that join the validation images in saying what is familiar."""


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
    estimate: Estimate
    """The score with its interval."""
    folds: int
    """Over one if the validation data was too little, and the score is cross-validated."""
    notes: tuple[str, ...]


def least_seconds(seconds_each: float, splits: Splits) -> float:
    """The frozen stage on a handful of images a class, and one pass over the validation data."""
    fewest = _fewest_images(len(splits.train.classes))
    return 4 + seconds_each * (6 * fewest + len(splits.validation) / 2)


def knows_classes(model: Model, splits: Splits) -> bool:
    return model.head_trained and set(model.contract.labels) == set(splits.train.classes)


def finetune(
    model: Model,
    splits: Splits,
    recipe: Recipe,
    *,
    deadline: Deadline,
    run_state: RunState,
    teacher: Model | None = None,
    to_serve: bool = True,
) -> Trained:
    """Train a copy of `model` on the training split, making every choice on validation data.

    A model that is only a trial, and not `to_serve`, is scored on what its time allows.
    """
    # A model that knows the classes may have seen the folds' images, and would score too well.
    folds = scarce_folds(splits) if to_serve and not knows_classes(model, splits) else []
    own_time = deadline.share(0.5) if folds else deadline
    session = _FineTuning(model, splits, recipe, own_time, run_state, teacher, to_serve=to_serve)
    best, stages = session.run()
    kept = next(stage for stage in stages if stage.kept)
    repeated = replace(
        session.recipe,
        head="patch" if best.head == "patch" else "plain",
        blocks=best.depth,
        unfreeze=next((name for name in _STAGES["all"] if kept.name.startswith(name)), "none"),
        steps=session.steps or None,
        batch_size=session.batch_size,
    )
    others = [
        _FineTuning(
            model,
            fold,
            repeated,
            deadline.share(1 / (len(folds) - done)),
            run_state.part(f"fold {done}"),
            teacher,
            to_serve=False,
        ).out_of_fold()
        for done, fold in enumerate(folds)
    ]
    return session.finished(best, stages, others)


def _fewest_images(classes: int) -> int:
    return max(4 * classes, 16)


class _HeldOut(NamedTuple):
    logits: Floats
    truth: Targets
    groups: Sequence[str]


class _FineTuning:
    def __init__(
        self,
        model: Model,
        splits: Splits,
        recipe: Recipe,
        deadline: Deadline,
        run_state: RunState,
        teacher: Model | None,
        *,
        to_serve: bool,
    ) -> None:
        if recipe.blocks and recipe.blocks != model.depth:
            if not model.can_shorten or recipe.blocks > model.depth:
                allowed = f"at most {model.depth}" if model.can_shorten else "no number"
                raise InputError(f"this model cannot keep {recipe.blocks} blocks: give {allowed}")
            model = shortened(model, recipe.blocks)
        if teacher and recipe.head != "patch" and _takes_distillation_token(model):
            model = with_distillation_token(with_head(model, "plain", splits.train.classes))
            recipe = replace(recipe, head="plain")
        self.source, self.splits, self.recipe, self.teacher = model, splits, recipe, teacher
        self.deadline, self.run_state, self.distributed = deadline, run_state, run_state.distributed
        self.keeps_head = knows_classes(model, splits) and recipe.head in ("auto", model.head)
        self.labels = model.contract.labels if self.keeps_head else splits.train.classes
        self.to_serve, self.steps, self.batch_size = to_serve, 0, 0
        self.augmentation = AugmentationPolicy(recipe.augment, len(self.labels))
        contract = model.contract.changed(labels=self.labels, thresholds={}, priors=())
        self.task = task_of(contract)
        self.train = Examples(splits.train, contract, run_state.folder)
        self.all_validation = Examples(splits.validation, contract, run_state.folder)
        self.seconds_each = self.train.seconds_each(model.module, self.distributed)
        share = 0.25 if recipe.unfreeze == "none" else 0.04
        count = run_state.remember("validation", lambda: self._affordable(share, most=5000))
        self.validation = self.all_validation.sample(count)
        self.familiar = run_state.remember("familiar", lambda: self._affordable(0.02, _FAMILIAR))

    def run(self) -> tuple[Model, tuple[StageResult, ...]]:
        """The best model on validation data, and every stage."""
        frozen = self.run_state.remember("frozen", self._frozen_stage)
        probes = [Probe(**{**each, "tap": Tap(**each["tap"])}) for each in frozen["probes"]]
        probe = best_probe(probes, self.source.depth)
        best = probe.installed(self.source, self.labels)
        # Under a head that has the images by heart, the encoder has no reason to learn.
        latest = best if probe.learned else probe.forgotten().installed(self.source, self.labels)
        stages = [
            StageResult(f"frozen, {p.tap.head} head", p.tap.blocks, p.steps, p.seconds, p.accuracy)
            for p in probes
        ]
        kept, merit, pace = probes.index(probe), probe.accuracy - 1e-3 * probe.loss, 1.0
        if self.keeps_head:
            logits = self.validation.logits(self.source.module, self.distributed)
            own = self.task.calibration.calibrate(logits, self.validation.truth, self.train.truth)
            stages.append(StageResult("its own head", self.source.depth, 0, 0.0, own.accuracy))
            if own.accuracy > probe.accuracy - _CLEARLY_BETTER:
                kept, merit = len(stages) - 1, own.merit
                best = latest = self.source
        self.start = best
        batch_size = self.batch_size = self.run_state.remember(
            "batch size", lambda: self._batch_size(best)
        )
        for name in _STAGES[self.recipe.unfreeze]:
            model = latest.copy()
            run = self._unfreeze(name, model, batch_size, pace)
            if run is None:
                continue
            score = max(run.scores, default=0.0)
            title = f"{name} blocks" + (f" ({run.stopped})" if run.stopped else "")
            stages.append(StageResult(title, model.depth, run.steps, run.seconds, round(score, 2)))
            self.steps += run.steps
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
        self.latest = latest
        return best.copy(), tuple(stages)

    def out_of_fold(self) -> _HeldOut:
        """Train through the last stage, choosing nothing, and answer the fold's images."""
        best, _ = self.run()
        module = (self.latest if self.steps else best).module
        logits = self.all_validation.logits(module, self.distributed)
        return _HeldOut(logits, self.all_validation.truth, self.splits.validation.groups)

    def _unfreeze(self, name: str, model: Model, batch_size: int, pace: float) -> Run | None:
        """Train `model` in place through one stage, unless there is no time or step for it."""
        steps, seconds = self.run_state.remember(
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
            distributed=self.distributed,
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
            device=self.distributed.kind,
            checkpoint=self.run_state.file(name),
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
        head = self.source.head if self.keeps_head else recipe.head
        taps = taps_to_try(self.source, head, fixed_depth=self.keeps_head or bool(recipe.blocks))
        count = min(count, spare_bytes(self.run_state.folder) // feature_bytes(self.source, taps))
        probes = run_probes(
            self.source,
            taps,
            self.train.sample(self.distributed.agree(max(count, len(self.labels))), recipe.seed),
            self.validation,
            distributed=self.distributed,
            seed=recipe.seed,
            seconds=self.distributed.agree((0.3 if last else 0.1) * self.deadline.left),
            folder=self.run_state.folder,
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
        # Two reviews and the calibration read their images after the clock.
        closing = (
            len(self.all_validation) + self.familiar if self.to_serve else len(self.validation)
        )
        spare = (
            self.deadline.left - 1.1 * each * (2 * len(self.validation) + closing) - 2 * step - 1
        )
        seconds = spare if last else spare * _UPPER_SHARE
        return steps if seconds > 5 * step else 0, seconds

    def finished(
        self, model: Model, stages: tuple[StageResult, ...], folds: Sequence[_HeldOut]
    ) -> Trained:
        """Calibrate and score on all the validation images, and on those of the other folds."""
        splits, recipe = self.splits, self.recipe
        validation, groups = self.all_validation, splits.validation.groups
        if not self.to_serve:
            chosen = balanced_sample(validation.truth, len(self.validation))
            validation, groups = self.validation, splits.validation.subset(chosen).groups
        own, embeddings = read_examples(model, validation, self.distributed)
        parts = [_HeldOut(own, validation.truth, groups), *folds]
        logits, truth, objects = (np.concatenate(each) for each in zip(*parts, strict=True))
        calibration = self.task.calibration.calibrate(logits, truth, self.train.truth)
        fold_calibration(model, calibration.temperature, torch.from_numpy(calibration.shifts))
        logits = calibration.applied(logits)
        contract = self.task.calibration.with_thresholds(
            self._contract(model), logits, truth, recipe.min_recall
        )
        estimate = Sample(truth, objects).accuracy(
            self.task.decision.decide(logits, contract) == truth
        )

        attachments = having_seen(model, splits.seen)
        attachments[SPLIT] = splits.record.model_dump_json().encode()
        if self.to_serve:
            chosen = balanced_sample(self.train.truth, self.familiar)
            few = self.train.sample(self.familiar)
            attachments[PYTORCH.familiarity_file] = Familiarity.fit(
                np.concatenate([embeddings, read_examples(model, few, self.distributed)[1]]),
                np.array(
                    [describe(part[i]) for part in (validation, few) for i in range(len(part))]
                ),
                [*splits.validation.groups, *splits.train.subset(chosen).groups],
            ).to_bytes()
        notes = []
        if recipe.steps and recipe.unfreeze != "none" and self.steps < recipe.steps:
            notes.append(
                f"Training at {contract.size} ran {self.steps} of its {recipe.steps} steps: a "
                "longer --time lets it finish."
            )
        augmentation: Any = self.augmentation.record()
        step = Step(
            action="train",
            new_grid=contract.grid,
            new_patch=contract.patch,
            tensors=trained_fates(self.start, model, also=tuple(head_names(model))),
            details={
                "steps": self.steps,
                "batch_size": self.batch_size,
                "augmentation": augmentation,
                "seed": recipe.seed,
                "images": len(self.train),
                "validation_images": len(validation),
                "validation_balanced_accuracy": estimate.value,
                "folds": len(parts),
                "temperature": calibration.temperature,
                "teacher": self.teacher.history[0].source if self.teacher else None,
                "stages": [asdict(stage) for stage in stages],
            },
        )
        model = model.recorded(step, contract=contract, head_trained=True, attachments=attachments)
        return Trained(
            model,
            stages,
            estimate.value,
            calibration.loss,
            self.steps,
            self.batch_size,
            estimate,
            len(parts),
            tuple(notes),
        )

    def _contract(self, model: Model) -> Contract:
        """With this data's priors, and the source's thresholds where no recall stands for them."""
        every = np.concatenate([self.train.truth, self.all_validation.truth])
        contract = model.contract.changed(
            priors=self.task.calibration.priors(every, len(self.labels)), thresholds={}
        )
        old, thresholds = self.source.contract, {}
        for label in self.recipe.kept_thresholds if self.keeps_head else ():
            index, threshold = self.labels.index(label), old.thresholds[label]
            odds = threshold * float(prior_odds(contract)[index] / prior_odds(old)[index])
            thresholds[label] = odds / (odds + 1 - threshold)
        return contract.changed(thresholds=thresholds)


def read_examples(
    model: Model, examples: Examples, distributed: Distributed
) -> tuple[Floats, Floats]:
    """Each image's logits and embedding."""
    both = examples.logits(_LogitsAndEmbedding(model), distributed)
    return both[:, : len(model.contract.labels)], both[:, len(model.contract.labels) :]


class _LogitsAndEmbedding(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self._read = model.module, model.read

    def forward(self, batch: Tensor) -> Tensor:
        outputs = self._read(batch)
        return torch.cat([outputs["logits"].float(), outputs["embedding"].float()], dim=1)


def _takes_distillation_token(model: Model) -> bool:
    plain = plain_vit_args(model.encoder) and model.encoder.global_pool == "token"
    return bool(plain and model.contract.prefix.count == 1)
