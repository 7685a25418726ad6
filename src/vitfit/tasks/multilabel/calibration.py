"""One temperature, and a shift and a threshold for each label, fitted on validation data."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from vitfit.contract import Contract
from vitfit.data.dataset import UNKNOWN
from vitfit.evaluation.metrics import balanced_accuracy, class_weights
from vitfit.runtime import Floats
from vitfit.task import Calibration, Targets
from vitfit.tasks.multilabel.decision import (
    all_odds,
    decide,
    own_columns,
    sigmoid,
    with_normal_column,
)
from vitfit.tasks.thresholds import with_recalls

Values = NDArray[np.float64]

_SPREAD = 4.0
"""In log-odds: how far a label's shift is expected to lie from the one that all labels share."""
_HOTTEST = math.exp(2.5)


def calibrate(
    logits: Floats, targets: Targets, trained_on: Targets, contract: Contract
) -> Calibration:
    """Weigh the images with each label as much as those without, so that its decision is balanced.

    A label that validation shows on one side only gets the shift that the others share.
    """
    known, own = targets[:, 0] != UNKNOWN, own_columns(contract)
    present = targets[known][:, own] > 0
    two_sided = present.any(axis=0) & ~present.all(axis=0)
    # Labels are smoothed, or a perfect validation score would drive the temperature to zero.
    doubt = 1 / (len(present) + 2)
    wanted = (1 - doubt) * present + doubt / 2
    weights = _balanced(present)
    # The fewer images a label has on its rarer side, the nearer it stays to the shared shift.
    ridge = np.square(weights).sum(axis=0) / (2 * _SPREAD**2)
    return _fitted(logits[known], wanted, weights, two_sided, ridge, contract)


def match(logits: Floats, reference: Floats, targets: Targets, contract: Contract) -> Calibration:
    own = own_columns(contract)
    wanted = special.expit(all_odds(reference, contract)[:, own])
    weights, every = _balanced(targets[:, own]), np.ones(len(own), bool)
    return _fitted(logits, wanted, weights, every, 1e-4 * every, contract)


def priors(targets: Targets, classes: int) -> tuple[float, ...]:
    return ()


def with_thresholds(
    contract: Contract, logits: Floats, targets: Targets, min_recall: Mapping[str, float]
) -> Contract:
    members = with_normal_column(targets != 0, contract) & (targets != UNKNOWN)
    return with_recalls(
        contract,
        sigmoid(all_odds(logits, contract)),
        lambda index: members[:, index],
        lambda changed, index: decide(logits, changed)[:, index] > 0,
        min_recall,
    )


def with_thresholds_of(new: Contract, old: Contract, labels: Iterable[str]) -> Contract:
    return new.changed(thresholds={label: old.thresholds[label] for label in labels})


def _balanced(present: Targets) -> Values:
    """Images x labels. Each label's weights sum to one, half of it on each side."""
    return np.stack([class_weights(column) for column in present.T], axis=1)


def _fitted(
    logits: Floats,
    wanted: Values,
    weights: Values,
    fitted: NDArray[np.bool_],
    ridge: Values,
    contract: Contract,
) -> Calibration:
    """The calibration whose probabilities are nearest to `wanted` on the `fitted` labels."""
    own = own_columns(contract)
    odds = all_odds(np.nan_to_num(logits).astype(np.float64), contract)[:, own]

    def changed(point: Values) -> Values:
        """`point` is a gain, a shift that all labels share, and then a further shift for each."""
        calibrated: Values = point[0] * odds + point[1] + point[2:]
        return calibrated

    def losses(point: Values) -> Values:
        each: Values = (weights * (np.logaddexp(0, z := changed(point)) - wanted * z)).sum(axis=0)
        return each

    def objective(point: Values) -> tuple[float, Values]:
        errors = fitted * weights * (special.expit(changed(point)) - wanted)
        slopes = [(errors * odds).sum(), errors.sum(), *(errors.sum(0) + 2 * ridge * point[2:])]
        return float(losses(point) @ fitted + ridge @ point[2:] ** 2), np.array(slopes)

    start, free = np.append(1.0, np.zeros(1 + len(own))), [(None, None)] * (1 + len(own))
    best = optimize.minimize(objective, start, jac=True, bounds=[(1 / _HOTTEST, _HOTTEST), *free]).x
    shifts = np.zeros(len(contract.labels), np.float32)
    shifts[own] = best[1] + best[2:]
    pairs = 2 * np.arange(len(own))
    truth, answers = pairs + (wanted > 0.5), pairs + (changed(best) >= 0)
    accuracy = balanced_accuracy(truth.ravel(), answers.ravel())
    return Calibration(float(1 / best[0]), shifts, accuracy, float(losses(best).mean()))
