"""Thresholds for a minimum recall, whatever the task."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import special

from vitfit.contract import Contract
from vitfit.progress import log
from vitfit.runtime import Floats

_SURE = 0.9


def with_recalls(
    contract: Contract,
    probabilities: Floats,
    members: Callable[[int], NDArray[np.bool_]],
    answered: Callable[[Contract, int], NDArray[np.bool_]],
    min_recall: Mapping[str, float],
) -> Contract:
    """The contract with the highest thresholds that give each class its recall, in points.

    From a class's index, `members` says which images are of it, and `answered` which are given it.

    A threshold is a 90% tolerance limit, so new images reach the recall nine times in ten. With too
    few images for that, it is set to catch them all, unless the contract has a lower one.
    """
    thresholds = dict(contract.thresholds)
    indices = {label: contract.labels.index(label) for label in min_recall}
    wanted = [(label, at, min_recall[label]) for label, at in indices.items() if members(at).any()]
    for label, index, points in wanted:
        scores = np.sort(probabilities[members(index), index])
        missable = special.bdtrc(np.arange(len(scores)), len(scores), 1 - points / 100)
        rank = int((missable >= _SURE).sum())
        # A little lower, so that rounding on another CPU cannot lose the image that set it.
        found = min(0.9 * float(scores[max(rank, 1) - 1]), 0.5)
        thresholds[label] = found if rank else min(found, thresholds.get(label, 1))
        if not rank and label not in contract.thresholds:
            log.warning(
                "%d held-out images of %r are too few to promise a recall of %g%%: its threshold "
                "is set to catch them all",
                *(len(scores), label, points),
            )
    contract = contract.changed(thresholds=thresholds)
    for label, index, points in wanted:
        if (recall := 100 * answered(contract, index)[members(index)].mean()) < points:
            log.warning("%r reaches a recall of only %.0f%% beside other thresholds", label, recall)
    return contract


def no_higher(fitted: Contract, earlier: Contract) -> Contract:
    """For thresholds that were fitted on images which cannot show what the model misses."""
    lowest = {name: min(x, fitted.thresholds[name]) for name, x in earlier.thresholds.items()}
    return fitted.changed(thresholds=fitted.thresholds | lowest)
