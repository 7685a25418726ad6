"""An image's target is a 0 or 1 for each class, and each label is scored as present or absent."""

from collections.abc import Iterable, Sequence

import numpy as np

from vitfit.contract import Contract
from vitfit.data.classes import joined
from vitfit.data.dataset import UNKNOWN, Dataset, class_indices
from vitfit.errors import InputError
from vitfit.evaluation.scores import Scores, SeveralLabels, absent
from vitfit.runtime import Floats
from vitfit.task import Answer, Targets
from vitfit.tasks.multilabel.decision import own_columns

_NO_LABEL = "no label"


def accepts(dataset: Dataset) -> bool:
    return dataset.several_labels


def targets(dataset: Dataset, labels: Sequence[str]) -> Targets:
    """The row of an image with a defect that the model lacks is UNKNOWN throughout."""
    indices, rows = class_indices(dataset, labels), np.zeros((len(dataset), len(labels)), np.int8)
    for row, names in zip(rows, dataset.label_sets, strict=True):
        if all(name in indices for name in names):
            row[[indices[name] for name in names]] = 1
        elif names != (dataset.normal,):
            row[:] = UNKNOWN
    if (rows == UNKNOWN).all():
        lacking = min(set(dataset.classes) - indices.keys())
        raise InputError(
            f"every image in {dataset.source} has a class that the model lacks, such as "
            f"{lacking!r}: use the model's names, or train it on these classes"
        )
    return rows


def scores(targets: Targets, answers: Iterable[Answer], contract: Contract) -> Scores:
    """A row for each image and label, and one more for each image of the normal class."""
    own = np.array(own_columns(contract))
    names = [contract.labels[index] for index in own]
    labels = (*contract.labels, *map(absent, names))
    absences, unfamiliar = len(contract.labels) + np.arange(len(own)), len(labels)
    said, confidence = np.zeros((len(targets), len(own)), bool), np.zeros(targets.shape, np.float32)
    strongest = np.empty(len(targets), np.intp)
    for image, answer in enumerate(answers):
        strongest[image] = unfamiliar if answer.index is None else answer.index
        said[image] = [name in (answer.labels or ()) for name in names]
        confidence[image] = answer.probabilities
    familiar = (strongest != unfamiliar)[:, None]
    confidence = np.where(said, confidence[:, own], 1 - confidence[:, own]) * familiar
    present, known = targets[:, own] > 0, targets[:, 0] != UNKNOWN

    sets = _as_sets(present, said, confidence.min(axis=1), names, contract)
    sets.truth[~known], sets.predicted[~familiar[:, 0]] = UNKNOWN, len(sets.labels)
    normal = UNKNOWN if contract.normal is None else contract.labels.index(contract.normal)
    good = np.flatnonzero(known & ~present.any(axis=1) & (normal != UNKNOWN))
    truth = np.where(present, own, absences)
    predicted = np.where(familiar, np.where(said, own, absences), unfamiliar)
    images = np.append(np.flatnonzero(known).repeat(len(own)), good)
    return Scores(
        labels,
        np.append(truth[known], np.full(len(good), normal)),
        np.append(predicted[known], strongest[good]),
        np.append(confidence[known], sets.confidence[good]),
        SeveralLabels(images, sets, normal),
    )


def chance(classes: int) -> float:
    return 50.0


def _as_sets(
    present: Targets, said: Targets, confidence: Floats, names: Sequence[str], contract: Contract
) -> Scores:
    """A row for each image, with each set of labels as one class."""
    sets, numbers = np.unique(np.concatenate([present, said]), axis=0, return_inverse=True)
    spelled = (joined(names[index] for index in np.flatnonzero(each).tolist()) for each in sets)
    labels = tuple(each or contract.normal or _NO_LABEL for each in spelled)
    truth, predicted = numbers.reshape(2, -1)
    return Scores(labels, truth, predicted, confidence)
