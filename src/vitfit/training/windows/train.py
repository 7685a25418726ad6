"""From a pretrained encoder and images of defects to a model that reads frames as windows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from vitfit.data.marks import Mark, find_marks
from vitfit.data.splits import Splits
from vitfit.deadline import Deadline
from vitfit.models.surgery import fold_calibration
from vitfit.runtime import Floats
from vitfit.task import Calibration, task_of
from vitfit.training.budget import STEP_COST
from vitfit.training.examples import balanced_sample, balanced_subset
from vitfit.training.finishing import Familiar, HeldOut, Outcome, Trained, finish
from vitfit.training.folds import has_few_objects
from vitfit.training.loop import Plan, Run, run_loop
from vitfit.training.recipe import Recipe
from vitfit.training.run_state import RunState
from vitfit.training.stage import Stage
from vitfit.training.windows.calibration import calibrate_frames, carried_over, sharpen, soften
from vitfit.training.windows.crops import Frames
from vitfit.training.windows.guesses import Guessed, are_guessed, as_marks, guessed_from
from vitfit.training.windows.objective import PatchObjective, Phase
from vitfit.training.windows.plan import WindowPlan
from vitfit.training.windows.reading import painted_logits, read_frames, read_logits
from vitfit.training.windows.sample import SampledWindows
from vitfit.training.windows.scale import frame_cost
from vitfit.training.windows.screen import ScreenNetwork

_GOOD_SHARES = (60, 300), (0.45, 0.15)
"""By the number of marked objects. Where those are many, their clean patches teach what is good."""
_BALANCE = 0.75
"""At 1 every class of defect would get as many windows, and at 0 every marked image."""
_WINDOWS_A_MARK, _FEWEST_WINDOWS, _MOST_WINDOWS = 150, 12_000, 100_000
_VALIDATION_SHARE, _GUESSING_SHARE = 0.08, 0.04
_FAMILIAR, _MOST_PAINTED, _ANCHORS = 100, 64, 64
_MOST_LOOKED_AT, _FEWEST_STEPS = 100, 30
_SECOND_SHARE, _SECOND_RATE = 0.3, 0.6
_NEWCOMERS = 2.0
"""In the second phase, a validation image is drawn this many times as often as one seen before."""


class _Validated(NamedTuple):
    held_out: HeldOut
    calibration: Calibration


def train_windows(
    plan: WindowPlan, splits: Splits, recipe: Recipe, deadline: Deadline, run_state: RunState
) -> Trained:
    """Learn from good images and from marks, given or guessed, and calibrate on whole frames.

    A second phase adds the defective images that the first model can guess marks for, and with
    few objects the validation images. Those are then scored before it, while they are held out.
    """
    training = _Training(plan, splits, recipe, deadline, run_state)
    model, everything = training.model, has_few_objects(splits.train)
    unmarked = training.unmarked(len(training.images) if everything else len(splits.train))
    share = _SECOND_SHARE if everything or unmarked else 0.0
    runs = {"windows": training.first_phase(1 - share, len(unmarked), anchored=everything)}
    if share and not training.can_go_on(len(unmarked), anchored=everything):
        share, everything = 0.0, False
    validated = before = None
    if everything:
        validated, before = training.validate(), training.anchor_logits()
    if share:
        name = "windows, all objects" if everything else "windows, guessed marks"
        runs[name] = training.second_phase(share, unmarked, everything=everything)
    if before is not None:
        good = np.array(training.anchors.labels) == model.contract.normal
        temperature, shifts = carried_over(before, training.anchor_logits(), good, model.contract)
        fold_calibration(model, temperature, torch.from_numpy(shifts))
    validated = validated or training.validate()

    few = balanced_subset(training.images, _FAMILIAR + min(len(splits.validation), _FAMILIAR))
    _, familiar = read_logits(model.without_windows(), few, run_state.distributed.device)
    score = round(validated.calibration.accuracy, 2)
    stages = [
        Stage(
            name + (f" ({run.stopped})" if run.stopped else ""),
            model.depth,
            run.steps,
            run.seconds,
            score,
        )
        for name, run in runs.items()
    ]
    stages[-1] = replace(stages[-1], kept=True)
    details = {
        "marks": sum(map(len, find_marks(splits.train))),
        "guessed_images": sum(map(are_guessed, training.marks)),
        "scale": model.contract.windows and model.contract.windows.scale,
        "learned_validation": everything,
    }
    outcome = Outcome(
        training.served,
        plan.model,
        tuple(stages),
        sum(run.steps for run in runs.values()),
        training.batch_size,
        details,
    )
    return finish(
        outcome,
        splits,
        recipe,
        [validated.held_out],
        [familiar],
        calibration=validated.calibration,
        familiar_windows=training.familiar_windows(),
    )


class _Training:
    """`images` holds the training images, then the validation images. The model learns in place."""

    def __init__(
        self, plan: WindowPlan, splits: Splits, recipe: Recipe, deadline: Deadline, state: RunState
    ) -> None:
        self.plan, self.splits, self.recipe = plan, splits, recipe
        self.deadline, self.state, self.device = deadline, state, state.distributed.device
        self.model, self.images = plan.model.looking(None).copy(), splits.train + splits.validation
        self.task, self.batch_size = task_of(self.model.contract), recipe.batch_size or 8
        self.marks: list[Sequence[Mark]] = [*find_marks(self.images)]
        for index in self.unmarked(len(self.images)):
            self.marks[index] = as_marks(plan.guesses.get(str(self.images.paths[index]), ()))
        self.frames = self._frames()
        self.validation = balanced_subset(
            splits.validation, self._count("validation", _VALIDATION_SHARE, 5000, fewest=32)
        )
        good = np.array(splits.train.labels) == splits.train.normal
        anchors = balanced_sample(good, self._count("anchors", 0.02, _ANCHORS))
        self.anchors = splits.train.subset(anchors.tolist())
        sample = balanced_sample(splits.train.labels, 24)
        channels = 1 if self.frames.are_grey(sample.tolist()) else self.model.contract.channels
        self.looked, self.gap = self._count("looked", 0.03, _MOST_LOOKED_AT), 0.0
        self.guessed = self._count("guessed", _GUESSING_SHARE, len(self.images))
        self.served = self.model
        """The same weights, with the first look as it was last set."""
        self.objective = PatchObjective(
            self.model,
            ScreenNetwork(channels, recipe.seed),
            augmented=recipe.augment != "none",
            exclusive=self.task.learning.EXCLUSIVE,
            max_drop=recipe.max_drop,
            owed=plan.overrun,
            distributed=state.distributed,
        )

    def unmarked(self, among: int) -> list[int]:
        """Of the first images, those with a defect that nobody marked."""
        given = find_marks(self.images)
        return [index for index in range(among) if not self._explained(index, given[index])]

    def first_phase(self, share: float, unmarked: int, *, anchored: bool) -> Run:
        count, vetted_on = len(self.splits.train), None
        if self.recipe.augment != "none":
            held = range(count, len(self.images))
            vetted_on = SampledWindows.of(self.frames, [at for at in held if self._explained(at)])
        weights = self._weights(np.arange(len(self.images)) < count)
        rounds = (0.15, 0.35, 0.55, 0.75) if share == 1 else (0.2, 0.45, 0.7)
        reserve = self._reading_seconds(unmarked, anchored=anchored)
        reserve += self._looking_seconds() * (1 if share == 1 else 2)
        phase = Phase(self.frames, weights, rounds, share, vetted_on=vetted_on)
        run = self._run("windows", phase, share, share * (self._spare() - reserve))
        sharpen(self.model)
        self._set_first_look(held_out=True)
        return run

    def can_go_on(self, unmarked: int, *, anchored: bool) -> bool:
        """Whether a second phase has time, now that it is known how many windows a frame takes."""
        needed = self._reading_seconds(unmarked, anchored=anchored)
        needed += self.plan.overrun(float(self.objective.windows_read))
        needed += _FEWEST_STEPS * STEP_COST * self.batch_size * self.plan.seconds_each
        return self.state.remember("goes on", lambda: self._spare() > needed)

    def second_phase(self, share: float, unmarked: list[int], *, everything: bool) -> Run:
        guesses = self.state.remember("guesses", lambda: self._guesses(unmarked))
        for index, guessed in guesses.items():
            self.marks[index] = as_marks(guessed) or self.marks[index]
        frames = self._frames() if guesses else self.frames
        seen = np.arange(len(self.images)) < len(self.splits.train)
        weights = self._weights(np.where(seen, 1, _NEWCOMERS * everything))
        anchoring = len(self.anchors) * self.plan.seconds_a_frame
        reserve = anchoring if everything else self._validating_seconds()
        phase = Phase(frames, weights, (0.1, 0.5), 1.0, _SECOND_RATE)
        run = self._run("second phase", phase, share, self._spare() - reserve)
        sharpen(self.model)
        self._set_first_look(held_out=not everything)
        return run

    def validate(self) -> _Validated:
        model, dataset = self.served, self.validation
        contract, scoring = model.contract, self.task.scoring
        targets, learned = (
            scoring.targets(p, contract.labels) for p in (dataset, self.splits.train)
        )
        logits = read_logits(model, dataset, self.device)[0]
        # With its marks painted out a defective frame is good. The threshold must pass those too,
        # or it would settle where whatever comes with a defect is enough.
        rows = enumerate(zip(dataset.label_sets, find_marks(dataset), strict=True))
        whole = [at for at, (own, marks) in rows if set(own) == {mark.label for mark in marks}]
        both = logits, targets
        if whole and contract.normal:
            few = balanced_subset(dataset.subset(whole), _MOST_PAINTED)
            painted = painted_logits(model, few, self.device)
            good = learned[[self.splits.train.labels.index(contract.normal)] * len(painted)]
            both = np.concatenate([logits, painted]), np.concatenate([targets, good])
        calibration = calibrate_frames(*both, learned, contract)
        return _Validated(HeldOut(logits, targets, dataset.groups), calibration)

    def familiar_windows(self) -> Familiar | None:
        phase = self.objective.phase
        sample = SampledWindows.of(phase.frames, np.flatnonzero(phase.weights).tolist())
        return (
            sample.familiar(self.model, self.images.groups, self.state.distributed)
            if sample
            else None
        )

    def anchor_logits(self) -> Floats:
        return read_logits(self.served, self.anchors, self.device)[0]

    def _set_first_look(self, *, held_out: bool) -> None:
        """The screen knows the marks that it learned from better than new ones.

        While the validation marks are `held_out` they show by how much, and that gap is kept.
        """
        objective, drop = self.objective, self.recipe.max_drop
        learned = objective.looked_at(np.flatnonzero(objective.phase.weights).tolist(), self.looked)
        if held_out and learned.needed:
            others = range(len(self.splits.train), len(self.images))
            new = objective.looked_at(filter(self.marks.__getitem__, others), self.looked)
            self.gap = max(learned.highest(drop) - new.highest(drop), 0.0)
        self.served = objective.looking_twice(learned.threshold(drop, self.gap))

    def _run(self, name: str, phase: Phase, share: float, seconds: float) -> Run:
        marks = sum(1 if are_guessed(own) else len(own) for own in self.marks)
        windows = np.clip(_WINDOWS_A_MARK * marks, _FEWEST_WINDOWS, _MOST_WINDOWS)
        least = STEP_COST * self.batch_size * self.plan.seconds_each
        seconds = self.state.remember(f"{name} seconds", lambda: max(seconds, least))
        schedule = Plan(
            examples=len(self.images),
            batch_size=self.batch_size,
            steps=max(round(share * (self.recipe.steps or windows // self.batch_size)), 1),
            seconds=None if math.isinf(self.deadline.left) else seconds,
            seed=2 * self.recipe.seed + (name != "windows"),
            weights=phase.weights,
        )
        soften(self.model)
        self.objective.begin(phase)
        return run_loop(
            self.objective,
            schedule,
            description="Training on windows",
            device=self.state.distributed.kind,
            checkpoint=self.state.file(name),
        )

    def _guesses(self, unmarked: list[int]) -> dict[int, list[Guessed]]:
        """Those that have no guess yet come first, if there is not time for all."""
        waiting = sorted(unmarked, key=lambda index: (bool(self.marks[index]), hash((index, 1))))
        chosen = waiting[: self.guessed]
        model, paths = self.served, [self.images.paths[at] for at in chosen]
        results = read_frames(model, paths, self.device, "Guessing marks")
        return {
            index: guessed_from(result, self.images.label_sets[index], model.contract)
            for index, result in zip(chosen, results, strict=True)
        }

    def _count(self, name: str, share: float, most: int, fewest: int = 12) -> int:
        """How many frames that share of the time left can read."""
        affordable = share * self.deadline.left / self.plan.seconds_a_frame
        return self.state.remember(name, lambda: int(min(max(affordable, fewest), most)))

    def _spare(self) -> float:
        """The seconds left, less those that setting the first look and familiarity will take."""
        familiar = 2 * _FAMILIAR * frame_cost(self.plan.views / 3, 2.3) * self.plan.seconds_each
        return min(self.deadline.left, 1e9) - familiar - self._looking_seconds() - 1

    def _reading_seconds(self, unmarked: int, *, anchored: bool) -> float:
        frames = min(unmarked, self.guessed) + anchored * 2 * len(self.anchors)
        return self._validating_seconds() + frames * self.plan.seconds_a_frame

    def _looking_seconds(self) -> float:
        return 1.25 * self.looked * frame_cost(self.plan.views, 2) * self.plan.seconds_each

    def _validating_seconds(self) -> float:
        painted = min(sum(map(bool, find_marks(self.validation))), _MOST_PAINTED)
        return 1.2 * (len(self.validation) + 1.5 * painted) * self.plan.seconds_a_frame

    def _frames(self) -> Frames:
        return Frames(self.images.paths, [*self.marks], self.model.contract, self.state.folder)

    def _explained(self, index: int, marks: Sequence[Mark] | None = None) -> bool:
        """Whether each defect of an image has a mark. Otherwise no patch is known to be clean."""
        marked = {mark.label for mark in (self.marks[index] if marks is None else marks)}
        return set(self.images.label_sets[index]) <= {self.images.normal, *marked}

    def _weights(self, emphasis: NDArray[np.float64] | NDArray[np.bool_]) -> list[float]:
        usable = emphasis * np.array([*map(self._explained, range(len(self.images)))])
        sets, good = self.images.label_sets, np.array(self.images.labels) == self.images.normal
        counts = Counter(name for at in np.flatnonzero(usable) for name in sets[int(at)])
        rarest = np.array([max(min(map(counts.__getitem__, own)), 1) for own in sets])
        weights = usable * rarest**-_BALANCE
        given = zip(self.splits.train.groups, find_marks(self.splits.train), strict=True)
        share = np.interp(len({group for group, marks in given if marks}), *_GOOD_SHARES)
        totals = np.where(good, weights[good].sum(), weights[~good].sum())
        return [*weights * np.where(good, share, 1 - share) / totals.clip(min=1e-12)]
