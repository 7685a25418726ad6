"""From a pretrained encoder to a classifier: a linear probe, then unfreezing in stages."""

import math
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from vitfit.data.splits import Splits
from vitfit.deadline import Deadline
from vitfit.errors import InputError
from vitfit.familiarity import describe
from vitfit.images.preprocess import Pixels
from vitfit.models.model import Model
from vitfit.models.surgery import (
    fold_calibration,
    plain_vit_args,
    shortened,
    with_distillation_token,
    with_head,
)
from vitfit.runtime import Floats
from vitfit.task import has_task_of, task_name_for
from vitfit.training.budget import FINAL, Budget
from vitfit.training.cache import spare_bytes
from vitfit.training.examples import Examples, JoinedExamples
from vitfit.training.finishing import Familiar, HeldOut, Outcome, Trained, finish
from vitfit.training.folds import has_few_objects, scarce_folds
from vitfit.training.labels import LabelObjective
from vitfit.training.loop import Plan, Run, run_loop
from vitfit.training.probe import Probe, Tap, best_probe, feature_bytes, run_probes, taps_to_try
from vitfit.training.recipe import Recipe, Unfreeze
from vitfit.training.run_state import RunState
from vitfit.training.stage import Stage
from vitfit.training.teacher import TeacherObjective
from vitfit.training.vetting import CLEAR_LEAD, AugmentationPolicy

_STAGES: dict[Unfreeze, tuple[Unfreeze, ...]] = {
    "none": (),
    "upper": ("upper",),
    "all": ("upper", "all"),
}
_RATE_CUT = 0.25
"""A stage that loses half of the lead over chance is undone, and learning rates are cut to this."""
_SETTLED_STEPS = 50
"""A shorter stage may only have disturbed the model, so it must beat the earlier ones."""
_FINAL_RATE = 0.4
_CLEARLY_BETTER = 10.0
"""In points. A new head must gain this much to take the place of one that knows the classes."""
_FAMILIAR = 200
"""The most training images that familiarity is fitted on, beside the validation images."""


def knows_classes(model: Model, splits: Splits) -> bool:
    contract, train = model.contract, splits.train
    same = set(contract.labels) == set(train.classes) and has_task_of(contract, train)
    return model.head_trained and same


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

    A trial, which is not `to_serve`, is scored on only as many images as its time allows.
    """
    # A model that knows the classes may have seen the folds' images, and would score too well.
    folds = scarce_folds(splits) if to_serve and not knows_classes(model, splits) else []
    own_time = deadline.share(0.5) if folds else deadline
    tuning = _FineTuning(model, splits, recipe, own_time, run_state, teacher, to_serve=to_serve)
    outcome, unfrozen, _ = tuning.run()
    repeated = replace(
        recipe,
        head="patch" if outcome.model.head == "patch" else "plain",
        blocks=outcome.model.depth,
        unfreeze=unfrozen,
        steps=outcome.steps or None,
        batch_size=outcome.batch_size,
    )
    others = []
    for done, fold in enumerate(folds):
        share, state = deadline.share(1 / (len(folds) - done)), run_state.part(f"fold {done}")
        again = _FineTuning(model, fold, repeated, share, state, teacher, to_serve=False)
        # The last stage's model is scored, as choosing the best on these images would flatter it.
        others.append(again.held_out(again.run()[2], again.all_validation))
    inherited = tuning.source.contract if tuning.keeps_head else None
    if not to_serve:
        own = tuning.held_out(outcome.model, tuning.validation)
        return finish(outcome, splits, recipe, [own], inherited=inherited)
    own, validated = tuning.read(outcome.model, tuning.all_validation)
    anchors = tuning.train.sample(tuning.familiar)
    if final := tuning.with_validation(outcome, unfrozen, anchors):
        outcome, validated = (
            final,
            tuning.read(final.model, tuning.all_validation.sample(len(anchors)))[1],
        )
    _, learned = tuning.read(outcome.model, anchors)
    return finish(outcome, splits, recipe, [own, *others], [validated, learned], inherited)


class _FineTuning:
    """The stages of training on one split, and the choice among them."""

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
        self.keeps_head = knows_classes(model, splits) and recipe.head in ("auto", model.head)
        model = replace(model, contract=model.contract.changed(task=task_name_for(splits.train)))
        self.source, self.recipe, self.teacher, self.rate_scale = model, recipe, teacher, 1.0
        self.run_state, self.distributed = run_state, run_state.distributed
        self.labels = model.contract.labels if self.keeps_head else splits.train.classes
        contract = model.contract.changed(
            labels=self.labels, thresholds={}, priors=(), normal=splits.train.normal
        )
        self.train = Examples(splits.train, contract, run_state.folder)
        self.all_validation = Examples(splits.validation, contract, run_state.folder)
        unvetted = recipe.augment == "auto" and not self.train.task.learning.EXCLUSIVE
        self.policy = AugmentationPolicy("none" if unvetted else recipe.augment, len(self.labels))
        seconds_each = self.train.seconds_each(model.module, self.distributed)
        few_objects = to_serve and has_few_objects(splits.train)
        budget = self.budget = Budget(deadline, recipe, splits, seconds_each, few_objects)
        share = 0.25 if recipe.unfreeze == "none" else 0.04
        count = run_state.remember("validation", lambda: budget.images(share, most=5000))
        self.validation = self.all_validation.sample(count)
        self.familiar = run_state.remember("familiar", lambda: budget.images(0.02, _FAMILIAR))
        # Two reviews and the final scoring read their images after a stage's clock has stopped.
        final = len(self.all_validation) + self.familiar if to_serve else len(self.validation)
        self.reserved = 2 * len(self.validation) + final + 3 * self.familiar * few_objects

    def run(self) -> tuple[Outcome, Unfreeze, Model]:
        """The best model, how much of it was unfrozen, and the model that training ended on."""
        task, remember = self.train.task, self.run_state.remember
        saved = remember("probes", self._linear_probes)["probes"]
        probes = [Probe(**{**each, "tap": Tap(**each["tap"])}) for each in saved]
        probe = best_probe(probes, self.source.depth)
        best = latest = probe.installed(self.source, self.labels)
        if not probe.beats_guessing(task):
            # Under a head that has memorised the images, the encoder gets almost no gradient.
            latest = probe.near_zero().installed(self.source, self.labels)
        stages = [each.stage for each in probes]
        kept, merit = probes.index(probe), probe.accuracy - 1e-3 * probe.loss
        if self.keeps_head:
            logits = self.validation.logits(self.source.module, self.distributed)
            own = self.validation.calibration(logits, self.train)
            stages.append(Stage("existing head", self.source.depth, 0, 0.0, own.accuracy))
            if own.accuracy > probe.accuracy - _CLEARLY_BETTER:
                kept, merit = len(stages) - 1, own.merit
                best = latest = self.source
        seconds_each = self.budget.seconds_each * best.depth / self.source.depth
        budget = replace(self.budget, seconds_each=seconds_each)
        batch_size = remember("batch size", budget.batch_size)
        start, steps, rate_scale = best, 0, 1.0
        unfrozen: Unfreeze = "none"
        for part in _STAGES[self.recipe.unfreeze]:
            limits = remember(
                f"{part} plan", partial(budget.limits, part, batch_size, self.reserved)
            )
            if not limits[0]:
                continue
            model = latest.copy()
            run = self._unfreeze(part, model, batch_size, rate_scale, *limits)
            score, steps = max(run.scores, default=0.0), steps + run.steps
            name = f"{part} blocks" + (f" ({run.stopped})" if run.stopped else "")
            stages.append(Stage(name, model.depth, run.steps, run.seconds, round(score, 2)))
            lead = merit - task.scoring.chance(len(self.labels))
            if lead > CLEAR_LEAD and score < merit - lead / 2:
                rate_scale *= _RATE_CUT
            else:
                latest = model
            # On a few objects, the best score is often luck, and later stages are usually better.
            settled = run.steps >= _SETTLED_STEPS and not run.stopped
            if latest is model and score > merit - settled * self._luck(score, merit):
                kept, best, unfrozen = len(stages) - 1, model, part
                merit, self.rate_scale = max(merit, score), rate_scale
            if run.stopped:
                break
        stages[kept] = replace(stages[kept], kept=True)
        teacher = self.teacher.history[0].source if self.teacher else None
        details = {"augmentation": self.policy.record(), "teacher": teacher}
        outcome = Outcome(best, start, tuple(stages), steps, batch_size, details)
        return outcome, unfrozen, latest if steps else best

    def with_validation(
        self, outcome: Outcome, unfrozen: Unfreeze, anchors: Examples
    ) -> Outcome | None:
        """The outcome after learning the validation images too, if the budget has such a stage.

        Its logits for the `anchors` are matched to the earlier ones, so that what is fitted on the
        earlier model's held-out answers still holds.
        """
        each = self.budget.seconds_each * outcome.model.depth / self.source.depth
        budget = replace(self.budget, seconds_each=each)
        plan = partial(budget.limits, FINAL, outcome.batch_size, 4 * len(anchors))
        steps, seconds = self.run_state.remember("final plan", plan)
        if not steps or unfrozen == "none":
            return None
        model, rate = outcome.model.copy(), _FINAL_RATE * self.rate_scale
        joined = JoinedExamples(self.train, self.all_validation)
        run = self._unfreeze(unfrozen, model, outcome.batch_size, rate, steps, seconds, joined)
        if run.stopped:
            return None
        before, after = (anchors.logits(m.module, self.distributed) for m in (outcome.model, model))
        change = anchors.task.calibration.match(after, before, anchors.truth, anchors.contract)
        shifts = torch.from_numpy(change.shifts).expand(len(self.labels))
        fold_calibration(model, change.temperature, shifts)
        score = next(stage.score for stage in outcome.stages if stage.kept)
        stages = [replace(stage, kept=False) for stage in outcome.stages]
        return replace(
            outcome,
            model=model,
            stages=(*stages, Stage(FINAL, model.depth, run.steps, run.seconds, score, kept=True)),
            steps=outcome.steps + run.steps,
            details={**outcome.details, "learned_validation": True},
        )

    def _luck(self, *scores: float) -> float:
        """In points: the standard error of a validation score, with each object as one draw."""
        objects = np.unique(self.validation.groups, return_inverse=True)[1]
        weights, share = np.bincount(objects, self.validation.weights()), np.mean(scores) / 100
        return 100 * math.sqrt(max(share * (1 - share), 0) * (weights @ weights))

    def held_out(self, model: Model, images: Examples) -> HeldOut:
        return HeldOut(images.logits(model.module, self.distributed), images.truth, images.groups)

    def read(self, model: Model, images: Examples) -> tuple[HeldOut, Familiar]:
        """All that finishing needs of the images, from one pass over them."""

        def columns(pixels: list[Pixels]) -> list[Floats]:
            outputs = model.read(images.inputs(pixels, self.distributed.device))
            arrays = [outputs[name].float().cpu().numpy() for name in ("logits", "embedding")]
            return [*arrays, np.array([describe(each) for each in pixels])]

        logits, embeddings, descriptions = images.read(model.module, self.distributed, columns)
        held_out = HeldOut(logits, images.truth, images.groups)
        return held_out, Familiar(embeddings, descriptions, images.groups)

    def _linear_probes(self) -> dict[str, Any]:
        recipe, last = self.recipe, self.recipe.unfreeze == "none"
        count = self.budget.images(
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
            run_state=self.run_state,
            seed=recipe.seed,
            seconds=self.distributed.agree((0.3 if last else 0.1) * self.budget.deadline.left),
        )
        return {"probes": [asdict(probe) for probe in probes]}

    def _unfreeze(
        self,
        part: Unfreeze,
        model: Model,
        batch_size: int,
        rate_scale: float,
        steps: int,
        seconds: float | None,
        joined: Examples | None = None,
    ) -> Run:
        """Train `model` in place through one stage. One on `joined` images cannot be reviewed."""
        images = joined or self.train
        kind = partial(TeacherObjective, self.teacher) if self.teacher else LabelObjective
        objective = kind(
            model,
            images,
            self.validation,
            augmentation=self.policy,
            frozen_blocks=model.depth // 2 if part == "upper" else 0,
            rate_scale=rate_scale,
            distributed=self.distributed,
        )
        plan = Plan(
            examples=len(images),
            batch_size=batch_size,
            steps=steps,
            seconds=seconds,
            seed=2 * self.recipe.seed + (part == "all"),
            weights=images.weights(),
            reviews=() if joined else (1.0,),
            averaged=part == self.recipe.unfreeze and not joined,
        )
        return run_loop(
            objective,
            plan,
            description=f"Training {part} blocks at {model.contract.size}",
            device=self.distributed.kind,
            checkpoint=self.run_state.file(FINAL if joined else part),
        )


def _takes_distillation_token(model: Model) -> bool:
    plain = plain_vit_args(model.encoder) and model.encoder.global_pool == "token"
    return bool(plain and model.contract.prefix.count == 1)
