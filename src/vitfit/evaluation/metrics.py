"""Figures that follow from the answers alone. Accuracies are in points, from 0 to 100."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vitfit.contract import Record
from vitfit.task import Targets, class_shares

CALIBRATION_BINS = 10


class Bin(Record):
    """The answers whose confidence fell in one tenth of the range."""

    confidence: float
    accuracy: float
    images: int


class Reliability(Record):
    error: float
    """The mean gap between confidence and accuracy, in points (expected calibration error)."""
    bins: tuple[Bin, ...]


def class_weights(truth: ArrayLike) -> NDArray[np.float64]:
    """A weight for each image. They sum to one, and give each class present an equal share."""
    _, classes, counts = np.unique(np.asarray(truth), return_inverse=True, return_counts=True)
    return 1 / (len(counts) * counts[classes].astype(np.float64))


def image_weights(targets: Targets) -> NDArray[np.float64]:
    """Like `class_weights`, where an image with several labels has its part of each one's share."""
    if targets.ndim == 1:
        return class_weights(targets)
    weights: NDArray[np.float64] = class_shares(targets).sum(axis=1)
    return weights / float(weights.sum())


def balanced_accuracy(truth: ArrayLike, predicted: ArrayLike) -> float:
    """The mean recall of the classes that occur in `truth`."""
    correct = np.asarray(truth) == np.asarray(predicted)
    return 100 * float(np.average(correct, weights=class_weights(truth)))


def calibration(confidence: NDArray[np.float32], correct: NDArray[np.bool_]) -> Reliability:
    places = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    bins = tuple(
        Bin(
            confidence=100 * float(confidence[inside].mean()),
            accuracy=100 * float(correct[inside].mean()),
            images=int(inside.sum()),
        )
        for inside in (places == place for place in np.unique(places))
    )
    gaps = sum(abs(each.confidence - each.accuracy) * each.images for each in bins)
    return Reliability(error=gaps / len(correct), bins=bins)
