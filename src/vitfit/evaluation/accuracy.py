"""How well one model does on one data set: overall, by class and by slice."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from vitfit.contract import Record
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
    classes: tuple[PartScore, ...]
    slices: tuple[PartScore, ...]
    confusion: tuple[Answered, ...]
    calibration: Reliability
    unknown_classes: dict[str, int]
    """Classes in the data that the model lacks, with their images. These are in no figure."""
    untested_classes: tuple[str, ...]
    """Classes of the model that the data lacks."""


def evaluate(model: str, scores: Scores, dataset: Dataset, columns: Columns) -> Evaluation:
    """`model` is the name to show, and `columns` holds a value an image for each way to slice."""
    known, correct, groups = scores.known, scores.correct, number_groups(dataset.groups)
    truth = scores.truth[known]
    scored = [
        PartScore(
            column=column,
            value=value,
            classes=len(np.unique(scores.truth[members])),
            score=Sample(scores.truth[members], groups[members]).accuracy(correct[members]),
        )
        for column, value, members in subsets(scores, columns, known)
    ]
    cells, counts = np.unique([truth, scores.predicted[known]], axis=1, return_counts=True)
    untested = np.setdiff1d(np.arange(len(scores.labels)), truth)
    return Evaluation(
        model=model,
        balanced_accuracy=Sample(truth, groups[known]).accuracy(correct[known]),
        accuracy=Sample(np.zeros_like(truth), groups[known]).accuracy(correct[known]),
        classes=tuple(part for part in scored if part.column is None),
        slices=tuple(part for part in scored if part.column is not None),
        confusion=tuple(
            Answered(truth=scores.labels[row], predicted=scores.answers[column], images=count)
            for row, column, count in zip(*cells, counts.tolist(), strict=True)
        ),
        calibration=calibration(scores.confidence[known], correct[known]),
        unknown_classes=Counter(dataset.labels[index] for index in np.flatnonzero(~known)),
        untested_classes=tuple(scores.labels[index] for index in untested),
    )
