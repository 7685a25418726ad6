"""How well one model does on one data set: overall, by class and by slice."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from vitfit.contract import Record
from vitfit.data.classes import joined
from vitfit.data.dataset import Dataset
from vitfit.evaluation.intervals import Estimate, Sample
from vitfit.evaluation.metrics import Reliability, calibration
from vitfit.evaluation.scores import Scores
from vitfit.evaluation.slices import Columns, SubsetRecord, number_groups, subsets


class PartScore(SubsetRecord):
    classes: int
    """How many classes the part holds. It is scored on those."""
    score: Estimate
    """For a class, its recall."""


@dataclass(frozen=True, slots=True)
class Answered:
    """A cell of the confusion matrix that is not empty. Slotted, as there can be very many."""

    truth: str
    predicted: str
    images: int


class Evaluation(Record):
    model: str
    balanced_accuracy: Estimate
    accuracy: Estimate
    """The share of the images that are answered rightly, in every label if there are several."""
    classes: tuple[PartScore, ...]
    slices: tuple[PartScore, ...]
    confusion: tuple[Answered, ...]
    calibration: Reliability
    unknown_classes: dict[str, int]
    """Classes in the data that the model lacks, with their images. These are in no figure."""
    untested_classes: tuple[str, ...]
    """Classes of the model that the data lacks."""
    several_labels: bool = False
    """If so, the classes are each label and its absence, and a bin counts decisions."""


def evaluate(model: str, scores: Scores, dataset: Dataset, columns: Columns) -> Evaluation:
    """`model` is the name to show, and `columns` holds a value an image for each way to slice."""
    known, correct, groups = scores.known, scores.correct, number_groups(dataset.groups)
    truth, whole = scores.truth[known], scores.by_image
    plain = Sample(np.zeros(whole.known.sum()), groups[whole.known])
    scored = [
        PartScore(
            column=column,
            value=value,
            classes=len(np.unique(scores.truth[members])),
            score=scores.sample(members, groups).accuracy(correct[members]),
        )
        for column, value, members in subsets(scores, columns, known)
    ]
    cells, counts = np.unique([truth, scores.predicted[known]], axis=1, return_counts=True)
    untested = np.setdiff1d(np.arange(len(scores.labels)), truth)
    return Evaluation(
        model=model,
        balanced_accuracy=scores.balanced_accuracy(groups),
        accuracy=plain.accuracy(whole.correct[whole.known]),
        classes=tuple(part for part in scored if part.column is None),
        slices=tuple(part for part in scored if part.column is not None),
        confusion=tuple(
            Answered(truth=scores.labels[row], predicted=scores.answers[column], images=count)
            for row, column, count in zip(*cells, counts.tolist(), strict=True)
        ),
        calibration=calibration(scores.confidence[scores.counted], correct[scores.counted]),
        unknown_classes=Counter(
            joined(name for name in dataset.label_sets[image] if name not in scores.labels)
            for image in np.flatnonzero(~whole.known).tolist()
        ),
        untested_classes=tuple(scores.labels[index] for index in untested),
        several_labels=scores.several is not None,
    )
