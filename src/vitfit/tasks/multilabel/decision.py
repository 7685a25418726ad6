"""From logits to the labels that apply: each one whose probability reaches its threshold.

A label's log-odds is its logit, less that of the normal class if there is one. Its probability
takes it as present in half of all images, so a rare label is not outvoted for being rare.
"""

import numpy as np

from vitfit.contract import Contract
from vitfit.runtime import Floats
from vitfit.task import Answer, Targets

_EVEN = 0.5
_LEAST_THRESHOLD = 1e-37


def sigmoid(odds: Floats) -> Floats:
    chances: Floats = np.exp(-np.logaddexp(0, -odds))
    return chances


def own_columns(contract: Contract) -> list[int]:
    """The indices of the labels that are decided on their own: all but the normal class."""
    return [index for index, label in enumerate(contract.labels) if label != contract.normal]


def all_odds(logits: Floats, contract: Contract) -> Floats:
    """Images x classes. The odds of the normal class are those against the likeliest defect."""
    if contract.normal is None:
        return logits
    normal = contract.labels.index(contract.normal)
    odds: Floats = logits - logits[:, [normal]]
    odds[:, normal] = -odds[:, own_columns(contract)].max(axis=1)
    return odds


def with_normal_column(present: Targets, contract: Contract) -> Targets:
    """Images x classes, where an image is of the normal class exactly if it has no other."""
    if contract.normal is not None:
        present = present.copy()
        none = ~present[:, own_columns(contract)].any(axis=1)
        present[:, contract.labels.index(contract.normal)] = none
    return present


def cutoffs(contract: Contract) -> Floats:
    """Each label's threshold as log-odds.

    A threshold for the normal class raises that of every label that has none of its own.
    """
    given = np.array([contract.thresholds.get(label, _EVEN) for label in contract.labels])
    odds: Floats = np.log(given.clip(_LEAST_THRESHOLD) / (1 - given).clip(_LEAST_THRESHOLD))
    if contract.normal is not None:
        unset = [label not in contract.thresholds for label in contract.labels]
        odds[unset] = -odds[contract.labels.index(contract.normal)]
    return odds.astype(np.float32)


def thresholds(contract: Contract) -> dict[str, float]:
    chances = sigmoid(cutoffs(contract)).tolist()
    return {contract.labels[index]: chances[index] for index in own_columns(contract)}


def decide(logits: Floats, contract: Contract) -> Targets:
    reached = all_odds(logits, contract) >= cutoffs(contract)
    return with_normal_column(reached, contract).astype(np.int8)


def answer(logits: Floats, contract: Contract) -> Answer:
    """A label in any view is a label of the image. If none applies, `labels` is empty."""
    if contract.normal is not None:
        logits = logits - logits[:, [contract.labels.index(contract.normal)]]
    pooled = logits.max(axis=0, keepdims=True)
    odds, applies = all_odds(pooled, contract)[0], decide(pooled, contract)[0]
    ranked = (-odds).argsort(kind="stable").tolist()
    chosen = [index for index in ranked if applies[index]]
    index, probabilities = (chosen or ranked)[0], sigmoid(odds)
    names = tuple(contract.labels[each] for each in chosen)
    labels = () if names == (contract.normal,) else names
    confidence = float(probabilities[index])
    return Answer(contract.labels[index], index, confidence, probabilities, labels=labels)


def log_odds(logits: Floats, index: int, contract: Contract) -> Floats:
    return all_odds(logits, contract)[:, index]


def expected_losses(reference: Floats, changed: Floats, contract: Contract) -> Floats:
    """The single-label estimate, for each label as a pair of classes: present and absent.

    As in balanced accuracy, the labels that an image has count as much as all that it lacks.
    """
    before, after = (
        sigmoid(all_odds(each, contract) - cutoffs(contract))[:, own_columns(contract)]
        for each in (reference, changed)
    )
    moved = np.abs(after - before)
    shares = sum(side / side.sum(1, keepdims=True).clip(min=1) for side in (before, 1 - before))
    losses: Floats = 50 * (shares * np.minimum(1.5 * moved**2, moved)).sum(axis=1)
    return losses
