"""From a pretrained encoder and marked images to a model that reads frames as windows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from vitfit.contract import Contract
from vitfit.data.dataset import Dataset
from vitfit.data.marks import find_marks
from vitfit.data.splits import Splits
from vitfit.deadline import Deadline
from vitfit.familiarity import describe
from vitfit.images.preprocess import Pixels
from vitfit.models.assembly import PATCH_HEAD
from vitfit.models.model import Model
from vitfit.models.surgery import fold_calibration, with_head
from vitfit.runtime import Floats
from vitfit.task import Targets, task_name_for, task_of
from vitfit.training.budget import STEP_COST
from vitfit.training.examples import Examples, balanced_sample, balanced_subset
from vitfit.training.finishing import Familiar, HeldOut, Outcome, Trained, finish
from vitfit.training.loop import Plan, run_loop
from vitfit.training.recipe import Recipe
from vitfit.training.run_state import RunState
from vitfit.training.stage import Stage
from vitfit.training.windows.crops import Frames
from vitfit.training.windows.objective import PatchObjective
from vitfit.training.windows.reading import painted_logits, read_frames

_GOOD_SHARE = 0.45
_BALANCE = 0.75
"""At 1 every class of defect would get as many windows, and at 0 every marked image."""
_WINDOWS_A_MARK, _FEWEST_WINDOWS, _MOST_WINDOWS = 100, 6000, 100_000
_VALIDATION_SHARE = 0.2
_FIRST_EVIDENCE = -3.0
_VETTED_WINDOWS, _FAMILIAR, _MOST_PAINTED = 160, 100, 96


@dataclass(frozen=True)
class WindowPlan:
    model: Model
    """Ready to learn, with the scale in its contract."""
    seconds_each: float
    """The time of one window's forward pass."""
    views: float
    """The mean number of windows in a frame."""

    @property
    def seconds_a_frame(self) -> float:
        return self.seconds_each * self.views


def with_defect_head(model: Model, dataset: Dataset) -> Model:
    """A new patch head, in which the normal class has no evidence and every defect little."""
    model = with_head(model, "patch", dataset.classes)
    tensors, normal = model.tensors(), dataset.classes.index(dataset.normal or "")
    tensors[f"{PATCH_HEAD}.weight"][normal] = 0
    tensors[f"{PATCH_HEAD}.bias"].fill_(_FIRST_EVIDENCE)[normal] = 0
    contract = model.contract.changed(normal=dataset.normal, task=task_name_for(dataset))
    return replace(model, contract=contract)


def train_windows(
    plan: WindowPlan, splits: Splits, recipe: Recipe, deadline: Deadline, run_state: RunState
) -> Trained:
    """Learn from the good and the marked images, then calibrate on whole validation frames."""
    model, distributed = plan.model.copy(), run_state.distributed
    contract, task = model.contract, task_of(model.contract)
    affordable = _VALIDATION_SHARE * deadline.left / plan.seconds_a_frame
    count = run_state.remember("validation", lambda: int(np.clip(affordable, 32, 5000)))
    validation = balanced_subset(splits.validation, count)
    train, batch_size = _usable(splits.train), recipe.batch_size or 8

    vetted_on = None
    if recipe.augment != "none":
        vetted_on = _Windows.of(Frames(_usable(validation), contract, run_state.folder))
    objective = PatchObjective(
        model,
        Frames(train, contract, run_state.folder),
        vetted_on=vetted_on,
        exclusive=task.learning.EXCLUSIVE,
        views=plan.views,
        distributed=distributed,
    )
    marks = sum(map(len, find_marks(train)))
    windows = np.clip(_WINDOWS_A_MARK * marks, _FEWEST_WINDOWS, _MOST_WINDOWS)
    step = STEP_COST * batch_size * plan.seconds_each
    frames = len(validation) + min(sum(map(bool, find_marks(validation))), _MOST_PAINTED)
    closing = 1.3 * (frames * plan.seconds_a_frame + _FAMILIAR * plan.seconds_each) + 1
    seconds = run_state.remember("seconds", lambda: min(max(deadline.left - closing, step), 1e9))
    schedule = Plan(
        examples=len(train),
        batch_size=batch_size,
        steps=recipe.steps or int(windows // batch_size),
        seconds=None if math.isinf(deadline.left) else seconds,
        seed=recipe.seed,
        weights=_weights(train),
    )
    run = run_loop(
        objective,
        schedule,
        description="Training on windows",
        device=distributed.kind,
        checkpoint=run_state.file("windows"),
    )

    targets, learned = (task.scoring.targets(p, contract.labels) for p in (validation, train))
    logits, validated = _read(model, validation, run_state)
    few = balanced_subset(train, _FAMILIAR)
    _, familiar = _read(model.without_windows(), few, run_state)
    # With its marks painted out a defective frame is good. The threshold must pass those too, or
    # it would settle where whatever comes with a defect is enough.
    to_paint = balanced_subset(_usable(validation), _MOST_PAINTED)
    painted = np.reshape(painted_logits(model, to_paint, distributed.device), (-1, logits.shape[1]))
    good = learned[[train.labels.index(contract.normal or "")] * len(painted)]
    both = np.concatenate([logits, painted]), np.concatenate([targets, good])
    shifts = _centring(*both, learned, contract)
    fold_calibration(model, 1.0, torch.from_numpy(shifts))
    score = task.calibration.calibrate(logits + shifts, targets, learned, contract).accuracy
    name = "windows" + (f" ({run.stopped})" if run.stopped else "")
    stage = Stage(name, model.depth, run.steps, run.seconds, round(score, 2), kept=True)
    details = {"marks": marks, "scale": contract.windows and contract.windows.scale}
    return finish(
        Outcome(model, plan.model, (stage,), run.steps, batch_size, details),
        splits,
        recipe,
        [HeldOut(logits + shifts, targets, validation.groups)],
        [validated, familiar],
        painted=(painted + shifts, good),
    )


def _usable(dataset: Dataset) -> Dataset:
    """An image with a defect that is not marked cannot say which of its patches are clean."""
    rows = enumerate(zip(dataset.label_sets, find_marks(dataset), strict=True))
    return dataset.subset(
        index
        for index, (classes, marks) in rows
        if set(classes) <= {dataset.normal, *(mark.label for mark in marks)}
    )


def _weights(dataset: Dataset) -> list[float]:
    counts = Counter(name for classes in dataset.label_sets for name in classes)
    good = np.array(dataset.labels) == dataset.normal
    weights = (
        np.array([min(map(counts.__getitem__, own)) for own in dataset.label_sets]) ** -_BALANCE
    )
    shares = np.where(
        good, _GOOD_SHARE / weights[good].sum(), (1 - _GOOD_SHARE) / weights[~good].sum()
    )
    return [*weights * shares]


def _read(model: Model, dataset: Dataset, run_state: RunState) -> tuple[Floats, Familiar]:
    """Each frame's logits, and what its whole view looks like."""
    results = read_frames(model, dataset.paths, run_state.distributed.device, "Validating")
    rows = [(each.logits, each.embedding, describe(each.views.pixels[0])) for each in results]
    logits, embeddings, descriptions = map(np.stack, zip(*rows, strict=True))
    return logits, Familiar(embeddings, descriptions, dataset.groups)


def _centring(logits: Floats, targets: Targets, learned: Targets, contract: Contract) -> Floats:
    """The one shift of all defects against normal that calibrates best.

    The strongest of many windows lies far from where training put a single patch.
    """
    defects = np.array([label != contract.normal for label in contract.labels], np.float32)
    strongest = logits[:, defects > 0].max(axis=1)
    tried = np.unique(np.quantile(strongest, np.linspace(0, 1, 41)).astype(np.float32))
    calibrate = task_of(contract).calibration.calibrate
    shifts: Floats = min(
        (-shift * defects for shift in (*tried, *(tried[1:] + tried[:-1]) / 2)),
        key=lambda each: calibrate(logits + each, targets, learned, contract).loss,
    )
    return shifts


class _Windows(Examples):
    """Held-out windows in memory, each good or around one mark."""

    def __init__(self, pixels: Pixels, truth: Targets, contract: Contract) -> None:
        self.contract, self.truth, self._pixels = contract, truth, pixels
        self._places = np.arange(len(truth))

    @classmethod
    def of(cls, frames: Frames) -> "_Windows | None":
        contract, random = frames.contract, np.random.default_rng(0)
        places = [
            (contract.labels.index(label or ""), index, at)
            for index, marks in enumerate(frames.marks)
            for at, label in enumerate([mark.label for mark in marks] or [contract.normal])
        ]
        chosen = [places[at] for at in balanced_sample([p[0] for p in places], _VETTED_WINDOWS)]
        pixels = []
        for _, index, mark in chosen:
            finest = frames.pyramid(index)[0]
            around = frames.point_on(index, mark, random) if frames.marks[index] else None
            pixels.append(frames.crop(finest, around, (1, 1), random).pixels)
        return cls(np.stack(pixels), np.array([p[0] for p in chosen]), contract) if pixels else None

    def pixels(self, indices: Sequence[int]) -> Pixels:
        return self._pixels[self._places[list(indices)]]
