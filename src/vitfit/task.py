"""The kinds of answer that a model can give: what each must offer, and the table of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vitfit.contract import Contract
from vitfit.errors import InputError
from vitfit.images.decode import Box
from vitfit.runtime import Floats

if TYPE_CHECKING:
    from torch import Tensor

    from vitfit.data.dataset import Dataset
    from vitfit.evaluation.scores import Scores

Targets = NDArray[Any]
"""For each image, the index of its class, or a row with a 0 or 1 for each class."""

UNFAMILIAR = "unfamiliar"
_FEW_CLASSES, _LIKELIEST = 100, 5


def strata(targets: ArrayLike) -> NDArray[np.intp]:
    """A number for each image, which those of one class share. Of several, the rarest counts."""
    classes = np.asarray(targets)
    if classes.ndim > 1:
        classes = class_shares(classes).argmax(axis=1)
    return np.unique(classes, return_inverse=True)[1]


def class_shares(rows: Targets) -> NDArray[np.float64]:
    """Each image's share of each class. Images that have none form one more class."""
    present = np.column_stack([rows > 0, (rows <= 0).all(axis=1)])
    shares: NDArray[np.float64] = present / present.sum(axis=0).clip(min=1)
    return shares


@dataclass(frozen=True)
class Region:
    label: str
    score: float
    """From 0 to 1: the chance of this class, were it as common as the others."""
    box: Box
    """Left, top, right and bottom, in pixels of the upright image."""


@dataclass(frozen=True)
class Answer:
    label: str
    index: int | None
    """None, and the label is "unfamiliar", for a frame unlike any that the model learned from."""
    confidence: float
    """The probability of `label`. Another class may be likelier, if this one is rare."""
    probabilities: Floats = field(repr=False, compare=False)
    """One for each of the model's classes."""
    _: KW_ONLY
    labels: tuple[str, ...] | None = None
    """Every class that applies, the strongest first, if an image may have several."""
    defect_score: float | None = None
    """The log-odds of any defect against the normal class, if there is one."""
    regions: tuple[Region, ...] | None = None
    """The strongest first; None for a model whose patches give no evidence."""

    @property
    def unfamiliar(self) -> bool:
        return self.index is None

    def details(self, classes: Sequence[str]) -> dict[str, Any]:
        """What JSON says beside the label and its confidence. Likelier classes come first."""
        order = (-self.probabilities).argsort(kind="stable").tolist()
        shown = order if len(classes) <= _FEW_CLASSES else order[:_LIKELIEST]
        shown += [classes.index(name) for name in self.labels or () if name in classes]
        found = {
            "probabilities": {classes[index]: float(self.probabilities[index]) for index in shown},
            "labels": self.labels,
            "defect_score": self.defect_score,
            "regions": None if self.regions is None else [*map(vars, self.regions)],
        }
        return {key: value for key, value in found.items() if value is not None}


@dataclass(frozen=True)
class Calibration:
    """New logits are the old ones over `temperature`, plus `shifts`."""

    temperature: float
    shifts: Floats
    accuracy: float
    loss: float
    """Balanced accuracy and balanced log loss after the change."""
    weights: Floats | None = None
    """How common the new logits take each class to be, if not all equally."""

    @property
    def merit(self) -> float:
        """The score that ranks models: accuracy, with ties going to the lower loss."""
        return self.accuracy - 1e-3 * self.loss

    def applied(self, logits: Floats) -> Floats:
        changed: Floats = logits / self.temperature + self.shifts
        return changed


class Decision(Protocol):
    """From logits to answers. Serving imports this part alone, so it needs nothing but NumPy."""

    def answer(self, logits: Floats, contract: Contract) -> Answer:
        """From the views x classes logits of one image."""

    def decide(self, logits: Floats, contract: Contract) -> Targets:
        """Images x classes logits -> the answers, in the form of targets."""

    def thresholds(self, contract: Contract) -> dict[str, float]:
        """The probability from which a class is given, for each class that has one."""

    def log_odds(self, logits: Floats, index: int, contract: Contract) -> Floats:
        """Images x classes logits -> each image's log-odds of one class."""

    def expected_losses(self, reference: Floats, changed: Floats, contract: Contract) -> Floats:
        """The points of accuracy that each image is expected to lose, from two sets of logits."""


class Scoring(Protocol):
    """Targets from data, and answers against them. It needs no torch."""

    def accepts(self, dataset: "Dataset") -> bool:
        """Whether data with such labels is for this task."""

    def targets(self, dataset: "Dataset", labels: Sequence[str]) -> Targets: ...

    def scores(self, targets: Targets, answers: Iterable[Answer], contract: Contract) -> "Scores":
        """What is right and wrong. Metrics, intervals and comparisons all follow from this."""

    def chance(self, classes: int) -> float:
        """The balanced accuracy of guessing, in points."""


class Calibrating(Protocol):
    def calibrate(
        self, logits: Floats, targets: Targets, trained_on: Targets, contract: Contract
    ) -> Calibration: ...

    def match(
        self, logits: Floats, reference: Floats, targets: Targets, contract: Contract
    ) -> Calibration:
        """The calibration that brings `logits` nearest to those of a calibrated model."""

    def priors(self, targets: Targets, classes: int) -> tuple[float, ...]: ...

    def with_thresholds(
        self, contract: Contract, logits: Floats, targets: Targets, min_recall: Mapping[str, float]
    ) -> Contract: ...

    def with_thresholds_of(self, new: Contract, old: Contract, labels: Iterable[str]) -> Contract:
        """`new`, with thresholds for `labels` that accept the same logits as those of `old`."""


class Learning(Protocol):
    """The losses. Beliefs are images x classes probabilities: labels, blends or a teacher's."""

    EXCLUSIVE: bool
    """Whether a target is the index of one class. Vetting an augmentation needs that."""

    def beliefs(self, logits: "Tensor", contract: Contract) -> "Tensor": ...

    def hard_beliefs(self, logits: "Tensor", contract: Contract) -> "Tensor":
        """The likeliest answer, as beliefs of 0 and 1."""

    def certain(self, targets: "Tensor", classes: int) -> "Tensor":
        """Targets as beliefs."""

    def loss(self, logits: "Tensor", beliefs: "Tensor", contract: Contract) -> "Tensor": ...


@dataclass(frozen=True)
class Task:
    """`package` has a module for each of the four parts. Each is imported when it is used."""

    package: str

    @cached_property
    def decision(self) -> Decision:
        return cast(Decision, import_module(f"{self.package}.decision"))

    @cached_property
    def scoring(self) -> Scoring:
        return cast(Scoring, import_module(f"{self.package}.scoring"))

    @cached_property
    def calibration(self) -> Calibrating:
        return cast(Calibrating, import_module(f"{self.package}.calibration"))

    @cached_property
    def learning(self) -> Learning:
        return cast(Learning, import_module(f"{self.package}.learning"))


MULTILABEL = "multilabel"
TASKS = {"classify": Task("vitfit.tasks.classify"), MULTILABEL: Task("vitfit.tasks.multilabel")}


def task_of(contract: Contract) -> Task:
    if contract.task not in TASKS:
        raise InputError(f"this vitfit does not know the task {contract.task!r}: upgrade it")
    return TASKS[contract.task]


def task_name_for(dataset: "Dataset") -> str:
    return next(name for name, task in TASKS.items() if task.scoring.accepts(dataset))


def has_task_of(contract: Contract, dataset: "Dataset") -> bool:
    """Whether the model's logits mean what those of one trained on `dataset` would."""
    same_zero = contract.task != MULTILABEL or contract.normal == dataset.normal
    return contract.task == task_name_for(dataset) and same_zero
