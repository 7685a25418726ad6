"""Have measures of the images moved between two sets? One permutation test for all of them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster import hierarchy

from vitfit.evaluation.intervals import Codes, codes
from vitfit.runtime import Floats

Flags = NDArray[np.bool_]

_PERMUTATIONS = 1999
_AT_ONCE = 100
_CLUSTERS = 16


def shift_p_values(
    measures: Sequence[Floats], new: Flags, groups: Codes, seed: int
) -> NDArray[np.float64]:
    """For each measure (images x features): how often chance moves any measure's mean so far.

    Judging each by the largest shift of all keeps false alarms from adding up over the measures.
    """
    random = np.random.default_rng(seed)
    centred = [measure - measure.mean(axis=0) for measure in measures]
    batches = [_distances(centred, new[None])]
    for done in range(0, _PERMUTATIONS, _AT_ONCE):
        sides = _reassigned(new, groups, min(_AT_ONCE, _PERMUTATIONS - done), random)
        batches.append(_distances(centred, sides))
    distances = np.concatenate(batches).astype(float)
    scores = (distances - distances.mean(axis=0)) / (distances.std(axis=0) + 1e-4)
    p_values: NDArray[np.float64] = (scores.max(axis=1)[:, None] >= scores[0] - 1e-3).mean(axis=0)
    return p_values


def likely_objects(embeddings: Floats, groups: Codes) -> Codes:
    """One side's groups or, if no two images share one, clusters of images that look alike.

    A folder of many shots of a few objects does not say so. Counted as independent, they would
    make a chance difference look certain. Images that are independent lose little by clustering.
    """
    if len(groups) <= _CLUSTERS or len(np.unique(groups)) < len(groups):
        return groups
    clusters = hierarchy.fcluster(hierarchy.ward(embeddings), _CLUSTERS, "maxclust")
    _, first, which = np.unique(clusters, return_index=True, return_inverse=True)
    named: Codes = groups[first[which]]
    return named


def arrangements(new: Flags, groups: Codes) -> float:
    """The log of the number of ways in which the test can deal the images out."""
    groups = codes(groups)
    sizes, fresh = np.bincount(groups), np.bincount(groups, new).astype(int)
    shared = (fresh > 0) & (fresh < sizes)
    choices = [*zip(sizes[shared], fresh[shared], strict=True)]
    choices.append(((~shared).sum(), (fresh == sizes).sum()))
    return sum(math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1) for n, k in choices)


def _distances(measures: Sequence[Floats], sides: Flags) -> Floats:
    """Arrangements x measures: how far apart the two sides' means are."""
    count = sides.sum(axis=1, keepdims=True)
    weights = np.where(sides, 1 / count, -1 / (sides.shape[1] - count)).astype(np.float32)
    return np.stack([np.linalg.norm(weights @ measure, axis=1) for measure in measures], axis=1)


def _reassigned(new: Flags, groups: Codes, count: int, random: np.random.Generator) -> Flags:
    """Arrangements x images, as likely as the real one if nothing has drifted.

    An object seen on one side moves with all its images. One seen on both shuffles its own.
    """
    groups = codes(groups)
    by_group = np.argsort(groups, kind="stable")
    sides = np.empty((count, len(new)), bool)
    sides[:, by_group] = new[np.argsort(groups + random.random((count, len(new))), axis=1)]
    share = np.bincount(groups, new) / np.bincount(groups)
    whole = (share == 0) | (share == 1)
    dealt = np.zeros((count, len(share)), bool)
    dealt[:, whole] = random.permuted(np.tile(share[whole] == 1, (count, 1)), axis=1)
    return np.where(whole[groups], dealt[:, groups], sides)
