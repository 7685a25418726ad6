"""The accuracy that a change costs, estimated without labels from the unchanged model's beliefs."""

import numpy as np
from numpy.typing import NDArray

from vitfit.contract import Contract
from vitfit.runtime import Floats
from vitfit.tasks.classify.decision import softmax, threshold_offsets


def expected_losses(reference: Floats, changed: Floats, contract: Contract) -> NDArray[np.float64]:
    """Points of accuracy, from two sets of logits. Only the mean over images has a meaning.

    A flip costs the reference's belief in its own answer less that in the new one, so a flip
    between near ties costs little. But flips are too rare to count on a few hundred images. If a
    margin m moves by a small d, and margins are spread evenly near zero with density r, then flips
    cost r d^2 / 8 on average, while the squared change in the probabilities comes to r d^2 / 6.
    So three quarters of that is the same loss, with every image counted. For a large change it
    would overshoot, and the probability that moved is the limit.
    """
    # A threshold moves the tie between its class and the rest to where it lies.
    offsets = threshold_offsets(contract)
    moved = softmax(changed + offsets) - softmax(reference + offsets)
    shares = np.minimum(0.75 * np.square(moved).sum(axis=1), np.abs(moved).sum(axis=1) / 2)
    losses: NDArray[np.float64] = 100 * shares.astype(np.float64)
    return losses


def feature_losses(reference: Floats, changed: Floats) -> NDArray[np.float64]:
    """A backbone has no answers, so its loss is 100 times one minus the cosine, patch by patch.

    Two B x D x patches -> B.
    """
    lengths = np.linalg.norm(reference, axis=1) * np.linalg.norm(changed, axis=1)
    cosines = (reference * changed).sum(axis=1) / (lengths + 1e-12)
    losses: NDArray[np.float64] = 100 * (1 - cosines.mean(axis=1))
    return losses
