"""An image's target is the index of its class, and its answer is right if it names that class."""

from collections.abc import Iterable

import numpy as np

from vitfit.contract import Contract
from vitfit.data.dataset import Dataset, match_classes
from vitfit.evaluation.scores import Scores
from vitfit.task import Answer, Targets

targets = match_classes


def accepts(dataset: Dataset) -> bool:
    return True


def scores(targets: Targets, answers: Iterable[Answer], contract: Contract) -> Scores:
    predicted, confidence = np.empty(len(targets), np.intp), np.empty(len(targets), np.float32)
    for image, answer in enumerate(answers):
        predicted[image] = len(contract.labels) if answer.index is None else answer.index
        confidence[image] = answer.confidence
    return Scores(contract.labels, targets, predicted, confidence)


def chance(classes: int) -> float:
    return 100 / max(classes, 2)
