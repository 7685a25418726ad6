"""How unlike anything in a reference each image is."""

import numpy as np
from numpy.typing import NDArray

from vitfit.evaluation.intervals import Codes, codes
from vitfit.runtime import Floats

_NEIGHBOURS = 0.1
"""The share of the reference that an image must be near: more than its own object's other shots."""
_USUAL = 0.975
_LEEWAY = 1.2
"""Other objects of the same kind lie a little farther out than the reference's own."""
_AT_ONCE = 512


def novelty(features: Floats, groups: Codes, anchors: NDArray[np.intp], least: float) -> Floats:
    """Each image's distance from the anchor images of other groups; over 1 is unusual for them.

    A distance under `least` is never unusual, however alike the anchors are.
    """
    features = features - features[anchors].mean(axis=0)
    known, rank = features[anchors], int(_NEIGHBOURS * len(anchors))
    distances = np.empty(len(features), np.float32)
    for start in range(0, len(features), _AT_ONCE):
        rows = slice(start, start + _AT_ONCE)
        block = features[rows]
        squares = (block**2).sum(axis=1)[:, None] + (known**2).sum(axis=1) - 2 * block @ known.T
        # An image's own object counts only after all others, where there are too few of those.
        own = groups[rows, None] == groups[anchors]
        squares = np.where(own, squares.max(axis=1, keepdims=True), squares)
        distances[rows] = np.sqrt(np.maximum(np.partition(squares, rank)[:, rank], 0))
    usual = float(np.quantile(distances[anchors], _USUAL))
    scaled: Floats = distances / max(_LEEWAY * usual, least)
    return scaled


def excess_p_value(
    odd: NDArray[np.bool_], groups: Codes, usual_odd: NDArray[np.bool_], usual_groups: Codes
) -> float:
    """Fisher's one-sided exact test, counting objects: are more of these odd than is usual?"""
    from scipy.stats import fisher_exact  # It is slow to import, and most audits never get here.

    table = [_count(odd, groups), _count(usual_odd, usual_groups)]
    return float(fisher_exact(table, alternative="greater").pvalue)


def _count(odd: NDArray[np.bool_], groups: Codes) -> tuple[int, int]:
    """How many objects are odd, and how many are not. Each counts by its share of odd images."""
    groups = codes(groups)
    shares = np.bincount(groups, odd) / np.bincount(groups)
    found = round(float(shares.sum()))
    return found, len(shares) - found
