"""Calibrating confidences, and setting thresholds for a minimum recall, on validation data."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from vitfit.contract import Contract
from vitfit.evaluation.metrics import balanced_accuracy, class_weights
from vitfit.runtime import Floats
from vitfit.task import Calibration
from vitfit.tasks.classify.decision import decide, prior_odds, softmax, with_priors
from vitfit.tasks.thresholds import with_recalls

Classes = NDArray[np.intp]

_FEW_CLASSES = 50
_EVEN = 1.25


def calibrate(
    logits: Floats, truth: Classes, trained_on: Classes, contract: Contract
) -> Calibration:
    """Fit a temperature, and the strength of a logit adjustment in favour of the rare classes.

    Even under balanced sampling, a model memorises a rare class's few objects and assigns the rest
    to the common class. Two parameters are few enough to fit on a small validation set.
    """
    classes = logits.shape[1]
    rarity = -np.log(np.bincount(trained_on, minlength=classes).clip(min=1))
    rarity -= rarity.mean()
    # Labels are smoothed, or a perfect validation score would drive the temperature to zero.
    doubt = 1 / (len(truth) + 2)
    targets = (1 - doubt) * (truth[:, None] == np.arange(classes)) + doubt / classes
    targets *= class_weights(truth)[:, None]
    logits = np.nan_to_num(logits)

    def loss(point: NDArray[np.float64]) -> float:
        changed = logits * np.exp(-point[0]) + point[1] * rarity
        return float(-(targets * special.log_softmax(changed, axis=1)).sum())

    # If validation lacks a class, nothing there would stop the adjustment from suppressing it.
    strongest = 2.0 if len(np.unique(truth)) == classes else 0.0
    best = optimize.minimize(loss, np.zeros(2), bounds=[(-2.5, 2.5), (0.0, strongest)])
    temperature, shifts = math.exp(best.x[0]), (best.x[1] * rarity).astype(np.float32)
    answers = (logits / temperature + shifts).argmax(axis=1)
    return Calibration(temperature, shifts, balanced_accuracy(truth, answers), float(best.fun))


def match(logits: Floats, reference: Floats, truth: Classes, contract: Contract) -> Calibration:
    """The temperature and shifts that bring `logits` nearest to a calibrated model's.

    The reference's probabilities say more than labels do, and need none.
    """
    targets = class_weights(truth)[:, None] * special.softmax(reference, axis=1)
    shifted = logits.shape[1] if logits.shape[1] <= _FEW_CLASSES else 1

    def loss(point: NDArray[np.float64]) -> float:
        changed = special.log_softmax(logits * np.exp(-point[0]) + point[1:], axis=1)
        return float(-(targets * changed).sum() + 1e-3 * point[1:] @ point[1:])

    best = optimize.minimize(loss, np.zeros(1 + shifted), bounds=[(-2.5, 2.5)] * (1 + shifted))
    temperature, shifts = math.exp(best.x[0]), best.x[1:].astype(np.float32)
    answers = (logits / temperature + shifts).argmax(axis=1)
    agreement = balanced_accuracy(reference.argmax(axis=1), answers)
    return Calibration(temperature, shifts, agreement, float(best.fun))


def priors(truth: Classes, classes: int) -> tuple[float, ...]:
    """Each class's share of the images; nothing where they are about equal."""
    counts = np.bincount(truth, minlength=classes).clip(min=1)
    return tuple((counts / counts.sum()).tolist()) if counts.max() > _EVEN * counts.min() else ()


def with_thresholds(
    contract: Contract, logits: Floats, truth: Classes, min_recall: Mapping[str, float]
) -> Contract:
    return with_recalls(
        contract,
        with_priors(softmax(logits), contract),
        lambda index: truth == index,
        lambda changed, index: decide(logits, changed) == index,
        min_recall,
    )


def with_thresholds_of(new: Contract, old: Contract, labels: Iterable[str]) -> Contract:
    """A threshold applies to probabilities that include the priors, so it moves with them."""
    thresholds = {}
    for label in labels:
        index, threshold = new.labels.index(label), old.thresholds[label]
        odds = threshold * float(prior_odds(new)[index] / prior_odds(old)[index])
        thresholds[label] = odds / (odds + 1 - threshold)
    return new.changed(thresholds=thresholds)
