"""From logits to an answer: the one rule that training, evaluation and serving share."""

import numpy as np
from numpy.typing import NDArray

from vitfit.contract import Contract
from vitfit.errors import InputError
from vitfit.runtime import Floats, Outputs

UNFAMILIAR = "unfamiliar"
"""The label of a frame that is unlike the training images."""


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


def decide(balanced: Floats, contract: Contract) -> NDArray[np.intp]:
    """N x classes -> N. The strongest class that reaches its threshold, else the strongest.

    `balanced` is the softmax of the logits, so a rare class is not outvoted for being rare.
    """
    thresholds = [contract.thresholds.get(label, np.inf) for label in contract.labels]
    reached = with_priors(balanced, contract) >= thresholds
    answers: NDArray[np.intp] = (balanced + reached).argmax(axis=-1)
    return answers


def prior_odds(contract: Contract) -> Floats:
    """For each class: its odds in the real mix, over its odds were all classes equally common."""
    priors = np.array(contract.priors or [1.0] * len(contract.labels), np.float32)
    odds: Floats = priors * (len(priors) - 1) / np.maximum(priors.sum() - priors, 1e-12)
    return odds


def threshold_offsets(contract: Contract) -> Floats:
    """About how far each class's threshold moves its tie with the rest, in logits."""
    offsets = np.zeros(len(contract.labels), np.float32)
    for label, threshold in contract.thresholds.items():
        index = contract.labels.index(label)
        odds = prior_odds(contract)[index] * (1 - threshold) / max(threshold, 1e-12)
        offsets[index] = np.log(max(odds, 1))
    return offsets


def read_answer(outputs: Outputs, contract: Contract) -> tuple[int | None, Floats]:
    """One image's class, or None if it is unfamiliar, and the probability of every class."""
    assert outputs.logits is not None, "backbones are refused before they run"
    if not np.isfinite(outputs.logits).all():
        raise InputError("the model's output is not a number: train or optimize it again")
    balanced = softmax(outputs.logits[0])
    index = None if outputs.unfamiliar else int(decide(balanced, contract))
    return index, with_priors(balanced, contract)
