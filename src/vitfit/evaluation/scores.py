"""One pass of a model over labelled images."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitfit.contract import Contract
from vitfit.data.dataset import UNKNOWN, Dataset
from vitfit.evaluation.intervals import Codes, Estimate, Sample
from vitfit.pipeline import Pipeline
from vitfit.progress import track
from vitfit.runtime import Floats
from vitfit.task import UNFAMILIAR, Targets, task_of


def absent(label: str) -> str:
    """The class of the images without a label. Its recall is the label's specificity."""
    return f"{label} (absent)"


class SeveralLabels(NamedTuple):
    images: Codes
    """The image that each row is about."""
    sets: "Scores"
    """A row for each image, which is right if all of its labels are."""
    normal: int
    """The normal class, or UNKNOWN. Its rows repeat those of the absent labels."""


@dataclass(frozen=True)
class Scores:
    """A row for each decision. Classes are indices into `labels`.

    With one label an image, the rows are the images, in the data's order. With several, an image
    has a row for each label, whose class is that label or its absence.
    """

    labels: tuple[str, ...]
    truth: NDArray[np.intp]
    """UNKNOWN where the model has no such class."""
    predicted: NDArray[np.intp]
    """An index into `answers`."""
    confidence: Floats
    several: SeveralLabels | None = None

    @property
    def answers(self) -> tuple[str, ...]:
        return (*self.labels, UNFAMILIAR)

    @property
    def known(self) -> NDArray[np.bool_]:
        return self.truth > UNKNOWN

    @property
    def correct(self) -> NDArray[np.bool_]:
        correct: NDArray[np.bool_] = self.truth == self.predicted
        return correct

    @cached_property
    def images(self) -> Codes:
        return self.several.images if self.several else np.arange(len(self.truth))

    @property
    def by_image(self) -> "Scores":
        return self.several.sets if self.several else self

    @property
    def counted(self) -> NDArray[np.bool_]:
        """The rows that count in balanced accuracy, overall and in slices."""
        return self.known & (self.truth != self.several.normal) if self.several else self.known

    def sample(self, rows: Codes | NDArray[np.bool_], groups: Codes) -> Sample:
        """`groups` has a number for each image."""
        images = self.images[rows]
        return Sample(self.truth[rows], groups[images], images)

    def balanced_accuracy(self, groups: Codes) -> Estimate:
        return self.sample(self.counted, groups).accuracy(self.correct[self.counted])


def score_logits(logits: Floats, targets: Targets, contract: Contract) -> Scores:
    """From images x classes logits."""
    task = task_of(contract)
    answers = (task.decision.answer(row[None], contract) for row in logits)
    return task.scoring.scores(targets, answers, contract)


def score(pipeline: Pipeline, dataset: Dataset) -> Scores:
    """Answer every image as serving would, keeping about 20 bytes of each decision."""
    contract, scoring = pipeline.contract, pipeline.task.scoring
    targets = scoring.targets(dataset, contract.labels)
    results = track(
        pipeline.read_all(dataset.paths), f"Scoring at {contract.reading}", len(dataset)
    )
    return scoring.scores(targets, (result.answered() for result in results), contract)
