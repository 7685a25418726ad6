"""Which of many images may show the same as a given one, and how the two would lie."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vitfit.data.leaks.alignment import Poses
from vitfit.data.leaks.keypoints import MIRROR, Keypoints
from vitfit.data.leaks.thumbnails import SIDE, Floats

Indices = NDArray[np.intp]

_NEAREST, _PROBES = 3, 4
_LEAST_LIKENESS, _SURE = 0.75, 0.97
_LEAST_SPOTS, _PROPOSALS = 3, 5
MOST_CANDIDATES = 8
_ROWS = 4096
_CENTRE = np.array([SIDE / 2, SIDE / 2, 1], np.float32)
_ARMS = np.array([2, 2, 1], np.float32)
"""In a fit, the weight of a spot's two axes beside that of its place."""


class KeypointIndex:
    """An inverted file: descriptors are filed under the nearest of a sample of them."""

    def __init__(self, images: Mapping[int, Keypoints]) -> None:
        descriptors, frames = map(np.concatenate, zip(*images.values(), strict=True))
        random = np.random.default_rng(0)
        sample = random.choice(len(descriptors), math.isqrt(len(descriptors)), replace=False)
        self._centres = descriptors[sample]
        cells = self._nearest_cells(descriptors, 1).ravel()
        order = np.lexsort((random.random(len(cells)), cells))
        self._starts = np.searchsorted(cells[order], np.arange(len(sample) + 1))
        self._descriptors = descriptors[order]
        self._frames = frames[order]
        self._images = np.repeat(list(images), [len(each[0]) for each in images.values()])[order]

    def keep(self, images: Sequence[int]) -> None:
        """Forget all others."""
        kept = np.flatnonzero(np.isin(self._images, images))
        self._starts, self._images = np.searchsorted(kept, self._starts), self._images[kept]
        self._descriptors, self._frames = self._descriptors[kept], self._frames[kept]

    def search(self, asked: Sequence[Keypoints], own: Sequence[int]) -> Iterator[Poses]:
        """For each image, the likeliest first. `own` is its number in this index, or -1."""
        if not asked or not len(self._centres):
            yield from ({} for _ in asked)
            return
        descriptors = [np.concatenate([each[0], each[0] * MIRROR]) for each in asked]
        counts = [len(each) for each in descriptors]
        likeness, spots = self._nearest(np.concatenate(descriptors), np.repeat(own, counts))
        for each, (start, stop) in zip(asked, pairwise(np.cumsum([0, *counts])), strict=True):
            frames = np.concatenate([each.frames, each.frames * np.array([1, -1, 1], np.float32)])
            yield self._vote(frames, likeness[start:stop], spots[start:stop])

    def _nearest_cells(self, descriptors: Floats, count: int) -> Indices:
        cells = np.zeros((len(descriptors), min(count, len(self._centres))), np.intp)
        for start in range(0, len(descriptors), _ROWS):
            products = descriptors[start : start + _ROWS] @ self._centres.T
            cells[start : start + _ROWS] = _largest(products, cells.shape[1])[1]
        return cells

    def _nearest(self, descriptors: Floats, own: Indices) -> tuple[Floats, Indices]:
        """The cosine and the place of the nearest few spots in other images."""
        cells = self._nearest_cells(descriptors, _PROBES)
        likeness = np.zeros((len(descriptors), _PROBES, _NEAREST), np.float32)
        spots = np.zeros(likeness.shape, np.intp)
        order = np.argsort(cells, axis=None)
        bounds = np.searchsorted(cells.ravel()[order], np.arange(len(self._starts)))
        for cell, (start, stop) in enumerate(pairwise(self._starts)):
            # A fixed scene files most spots in a few cells, and the cost must stay bounded.
            filed = slice(start, min(stop, start + 8 * len(self._centres)))
            rows, probes = np.divmod(order[bounds[cell] : bounds[cell + 1]], cells.shape[1])
            if len(rows) and stop > start:
                products = descriptors[rows] @ self._descriptors[filed].T
                products[own[rows, None] == self._images[filed]] = 0
                likeness[rows, probes], columns = _largest(products, _NEAREST)
                spots[rows, probes] = start + columns
        best, columns = _largest(likeness.reshape(-1, _PROBES * _NEAREST), _NEAREST)
        return best, np.take_along_axis(spots.reshape(-1, _PROBES * _NEAREST), columns, 1)

    def _vote(self, frames: Floats, likeness: Floats, spots: Indices) -> Poses:
        """An image's most alike spots each propose a pose, and several must agree on it."""
        rows, ranks = np.nonzero(likeness > _LEAST_LIKENESS)
        weights = 1 / (1.02 - likeness[rows, ranks]) / (1 + ranks)
        spots = spots[rows, ranks]
        poses = self._frames[spots] @ np.linalg.inv(frames)[rows]
        kept = np.lexsort((-weights, self._images[spots]))
        kept = kept[(np.abs(poses @ _CENTRE - _CENTRE) < SIDE / 2).all(axis=1)[kept]]
        here, there, poses = frames[rows[kept]], self._frames[spots[kept]], poses[kept]
        images, weights = self._images[spots[kept]], weights[kept]
        starts, stops = images.searchsorted(images), images.searchsorted(images, "right")
        counts = (stops - starts) * (np.arange(len(images)) - starts < _PROPOSALS)
        first = np.repeat(np.arange(len(images)), counts)
        second = np.arange(len(first)) + np.repeat(stops - counts.cumsum(), counts)
        # Measured in the second spot's size, the first one's pose must put it where it was found.
        sizes = np.square(there[:, :2, :2]).sum(axis=(1, 2))[second] / 2
        places = there[:, 0, 2] + 1j * there[:, 1, 2]
        missed = np.square(poses.take(first, 0) @ here.take(second, 0) - there.take(second, 0))
        missed = (missed[:, 0] + missed[:, 1]).T / sizes
        apart = abs(places[first] - places[second]) / np.sqrt(sizes)
        agree = (missed[2] < (1.2 + 0.3 * apart) ** 2) & (missed[0] + missed[1] < 0.5)
        first, second, apart = first[agree], second[agree], apart[agree]
        # One spot is often found at several sizes, which is no second opinion.
        backed = np.bincount(first, apart > 2, len(images)) >= _LEAST_SPOTS - 1
        votes = np.bincount(first, weights[second], len(images))
        if not backed.any():
            # Under a fixed camera the votes scatter over many images, each nearly as good.
            backed = (weights > 1 / (1.02 - _SURE)) & (
                votes >= np.sort(votes)[-4:].min(initial=1e9)
            )
        best = np.argsort(-votes * backed)[: np.count_nonzero(votes * backed)]
        best = best[np.sort(np.unique(images[best], return_index=True)[1])[:MOST_CANDIDATES]]
        voters = (best[:, None] == first).astype(np.float32)
        sums = np.concatenate([there, here], axis=1) * _ARMS @ here.mT
        sums = (voters @ sums[second].reshape(-1, 18)).reshape(-1, 2, 3, 3)
        return dict(zip(images[best].tolist(), sums[:, 0] @ np.linalg.inv(sums[:, 1]), strict=True))


def _largest(values: Floats, count: int) -> tuple[Floats, Indices]:
    """The largest few of each row and their columns. It overwrites them in `values`."""
    rows = np.arange(len(values))
    best, columns = np.zeros((len(rows), count), np.float32), np.zeros((len(rows), count), np.intp)
    for rank in range(count):
        columns[:, rank] = column = values.argmax(axis=1)
        best[:, rank], values[rows, column] = values[rows, column], -1
    return best, columns
