"""From logits to an answer: the one rule that training, evaluation and serving share."""

import numpy as np
from numpy.typing import NDArray

from vitfit.contract import Contract
from vitfit.runtime import Floats
from vitfit.task import Answer, Targets


def softmax(logits: Floats) -> Floats:
    powers: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    powers /= powers.sum(axis=-1, keepdims=True)
    return powers


def with_priors(balanced: Floats, contract: Contract) -> Floats:
    """From probabilities that take all classes as equally common to those of the real mix."""
    if not contract.priors:
        return balanced
    weighted: Floats = balanced * np.array(contract.priors, np.float32)
    weighted /= weighted.sum(axis=-1, keepdims=True)
    return weighted


def decide(logits: Floats, contract: Contract) -> Targets:
    """The strongest class that reaches its threshold, else the strongest.

    The logits take all classes as equally common, so a rare one is not outvoted for being rare.
    """
    balanced = softmax(logits)
    least = [contract.thresholds.get(label, np.inf) for label in contract.labels]
    reached = with_priors(balanced, contract) >= least
    answers: NDArray[np.intp] = (balanced + reached).argmax(axis=-1)
    return answers


def prior_odds(contract: Contract) -> Floats:
    """For each class: its odds in the real mix, over its odds were all classes equally common."""
    priors = np.array(contract.priors or [1.0] * len(contract.labels), np.float32)
    odds: Floats = priors * (len(priors) - 1) / np.maximum(priors.sum() - priors, 1e-12)
    return odds


def _threshold_offsets(contract: Contract) -> Floats:
    """About how far each class's threshold moves its tie with the rest, in logits."""
    offsets = np.zeros(len(contract.labels), np.float32)
    for label, threshold in contract.thresholds.items():
        index = contract.labels.index(label)
        odds = prior_odds(contract)[index] * (1 - threshold) / max(threshold, 1e-12)
        offsets[index] = np.log(max(odds, 1))
    return offsets


def answer(logits: Floats, contract: Contract) -> Answer:
    """Views are pooled as a patch head pools its patches."""
    pooled = np.logaddexp.reduce(logits, axis=0)
    index, probabilities = int(decide(pooled, contract)), with_priors(softmax(pooled), contract)
    return Answer(contract.labels[index], index, float(probabilities[index]), probabilities)


def thresholds(contract: Contract) -> dict[str, float]:
    return contract.thresholds


def log_odds(logits: Floats, index: int, contract: Contract) -> Floats:
    others = np.delete(logits, index, axis=1)
    odds: Floats = logits[:, index] - (np.logaddexp.reduce(others, axis=1) if others.size else 0)
    return odds


def expected_losses(reference: Floats, changed: Floats, contract: Contract) -> Floats:
    """Points of accuracy, from two sets of logits. Only the mean over images has a meaning.

    A flip costs the reference's belief in its own answer less that in the new one, so a flip
    between near ties costs little. But flips are too rare to count on a few hundred images. If a
    margin m moves by a small d, and margins are spread evenly near zero with density r, then flips
    cost r d^2 / 8 on average, while the squared change in the probabilities comes to r d^2 / 6.
    So three quarters of that is the same loss, with every image counted. For a large change it
    would overshoot, and the probability that moved is the limit.
    """
    offsets = _threshold_offsets(contract)
    moved = softmax(changed + offsets) - softmax(reference + offsets)
    losses: Floats = 100 * np.minimum(0.75 * np.square(moved).sum(1), np.abs(moved).sum(1) / 2)
    return losses
