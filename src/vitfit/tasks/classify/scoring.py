"""An image's target is the index of its class, and its answer is right if it names that class."""

from collections.abc import Iterable, Sequence

import numpy as np

from vitfit.contract import Contract
from vitfit.data.dataset import UNKNOWN, Dataset, match_classes
from vitfit.errors import InputError
from vitfit.evaluation.scores import Scores
from vitfit.task import Answer, Targets


def accepts(dataset: Dataset) -> bool:
    return not dataset.several_labels


def targets(dataset: Dataset, labels: Sequence[str]) -> Targets:
    indices = match_classes(dataset, labels)
    for image in np.flatnonzero(indices == UNKNOWN).tolist() if dataset.several_labels else ():
        if len(dataset.label_sets[image]) > 1:
            raise InputError(
                f"{dataset.source} gives {dataset.paths[image].name} several labels "
                f"({dataset.labels[image]}), and the model gives one an image: train it on this "
                "data, or give each image one label"
            )
    return indices


def scores(targets: Targets, answers: Iterable[Answer], contract: Contract) -> Scores:
    predicted, confidence = np.empty(len(targets), np.intp), np.empty(len(targets), np.float32)
    for image, answer in enumerate(answers):
        predicted[image] = len(contract.labels) if answer.index is None else answer.index
        confidence[image] = answer.confidence
    return Scores(contract.labels, targets, predicted, confidence)


def chance(classes: int) -> float:
    return 100 / max(classes, 2)
