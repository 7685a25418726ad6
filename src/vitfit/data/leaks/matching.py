"""Whether an image is a copy of another, judged against what the set's images have in common.

Under a fixed camera, different parts share nearly all of their detail. So a close match counts
only if it stands out: alone among its look-alikes, or with a family of copies or frames that are
all far closer than anything else in the set.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import combinations, islice, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitfit.data.leaks import alignment
from vitfit.data.leaks.alignment import SAME_POSE, Alignment, Overlay, Poses, align, barely_moves
from vitfit.data.leaks.candidates import MOST_CANDIDATES, KeypointIndex
from vitfit.data.leaks.keypoints import Keypoints, find_keypoints
from vitfit.data.leaks.thumbnails import Floats, Thumbnail, blur

Records = NDArray[np.void]

_NEAR, _APART = 2.0, 4.0
"""Multiples of the best match's distance: its family is within one, the rest beyond the other."""
_LEAST_DISTANCE = 0.001
_RESAMPLING = 0.04
"""The distance that moving a finely patterned image by part of a cell can cause."""
_UNRELATED = float("inf")
_LEAST_WEIGHT = 0.85
_EXACT = 0.005
"""Different parts were not seen to come this close."""
_LEAST_GAINS = (_EXACT, 0.008), (1.4, 2.4)
"""Two distances, and how far a match must stand out at each."""
_PROMISING = 0.7
"""The likeness of coarse detail below which an image has no copy among its candidates."""
_LEADERS, _SAMPLE = 3, 32
_LEAST_SCENES = 4
_BATCH = 512


class Match(NamedTuple):
    images: list[int]
    """The nearest first."""
    family: bool = False
    """Whether they belong to a family, which may be larger than the search returns."""


class _Query:
    """An image and those that it is aligned with. Fine detail is compared only when asked for."""

    def __init__(self, thumbnail: Thumbnail, others: Thumbnail, poses: Poses) -> None:
        self._thumbnail, self._others = thumbnail, others
        self.candidates = align(thumbnail, others, poses)
        self._aligned: dict[int, Alignment | None] = dict.fromkeys(poses) | self.candidates
        self._overlays: dict[int, Overlay | None] = {}

    def overlays(
        self, images: Sequence[int], pose: Floats = SAME_POSE
    ) -> Iterator[tuple[int, Overlay]]:
        """Images that were no candidates are aligned from `pose`, a few at a time."""
        for at, image in enumerate(images):
            if image not in self._aligned:
                ahead = images[at : at + MOST_CANDIDATES]
                poses = {each: pose for each in ahead if each not in self._aligned}
                self._aligned |= dict.fromkeys(poses) | align(self._thumbnail, self._others, poses)
            if image not in self._overlays and (lying := self._aligned[image]):
                self._overlays[image] = alignment.overlay(
                    self._thumbnail, self._others[image], lying
                )
            if found := self._overlays.get(image):
                yield image, found


class Gallery:
    """The images among which copies are sought. Each must have a thumbnail."""

    def __init__(self, records: Records, images: Sequence[int]) -> None:
        self._records, self._images = records, images
        self._thumbnails = records["thumbnail"]
        self.index = self._index_of(images)
        # Digests are as good as random, and do not depend on the order of the files.
        self._sample = sorted(images, key=records["digest"].__getitem__)[:_SAMPLE]
        self._families: dict[int, float] = {}

    def matches(
        self,
        records: Records,
        asked: Sequence[int],
        joined: Callable[[int, int], bool] | None = None,
    ) -> Iterator[tuple[int, Match]]:
        """Each asked image that has copies here, unless it is already `joined` to the likeliest."""
        for start in range(0, len(asked), _BATCH):
            batch = asked[start : start + _BATCH]
            own = [index if records is self._records else -1 for index in batch]
            found = self.index.search([_keypoints(records[index]) for index in batch], own)
            for index, itself, poses in zip(batch, own, found, strict=True):
                if joined and all(joined(index, image) for image in islice(poses, _LEADERS)):
                    continue
                if match := self._match(records["thumbnail"][index], poses, itself):
                    yield index, match

    def _index_of(self, images: Sequence[int]) -> KeypointIndex:
        return KeypointIndex({image: _keypoints(self._records[image]) for image in images})

    def _match(self, thumbnail: Thumbnail, poses: Poses, itself: int) -> Match | None:
        query = _Query(thumbnail, self._thumbnails, poses)
        pose, likeness = next(iter(query.candidates.values()), (SAME_POSE, 0))
        if likeness < _PROMISING:
            return None
        match = self._judge(query, list(query.candidates), itself)
        if match or barely_moves(pose):
            return match
        # A tilt or a crop can hide the source among its look-alikes under a fixed camera. Any of
        # them shows how to undo it, and then the whole frames can be compared.
        posed, (outlines, squares) = alignment.outline(thumbnail, pose), self._outlines
        cosines = outlines @ posed / np.sqrt(squares @ (posed != 0) + 1e-6)
        nearest = [self._images[at] for at in np.argsort(-cosines)[:_SAMPLE]]
        nearest = [image for image in [*nearest, *query.candidates] if image != itself]
        # Coarse detail cannot rank these, as a crop has changed its size.
        alike = takewhile(lambda pair: pair[1].distance < 0.2, query.overlays(nearest, pose))
        ranked = sorted((each.distance, image) for image, each in dict(alike).items())
        return self._judge(query, [image for _, image in ranked[:MOST_CANDIDATES]], itself)

    def _judge(self, query: _Query, candidates: list[int], itself: int) -> Match | None:
        leaders = []
        for image, each in query.overlays(candidates[:_LEADERS]):
            if each.alike and each.close and each.distance <= self._families.get(image, 0):
                return Match([image], family=True)
            if each.alike and (each.close or barely_moves(each.pose)):
                leaders.append((each.distance, image, each))
            elif not leaders and not each.alike:
                return None
        if not leaders:
            return None
        _, image, best = min(leaders)
        if not best.close and not _only_noise_differs(best, query.overlays(candidates)):
            return None
        sample = [each for each in self._sample if each != itself]
        if len(candidates) > 1 and (reach := self._family_reach(query, best, candidates, sample)):
            near = (pair for pair in query.overlays(candidates) if pair[1].distance <= reach)
            family = [other for other, each in near if each.alike and each.close >= best.close]
            self._families |= dict.fromkeys(family, reach)
            return Match(family, family=True)
        # The search can return few of the look-alikes, and a match without rivals always wins.
        spare = [each for each in sample if each not in candidates]
        others = [each for each in candidates if each != image]
        others += spare[: max(MOST_CANDIDATES // 2 - len(others), 0)]
        # The two nearest rivals rule out most matches, at a fraction of the cost of all.
        rounds = (others[:2], 0.8), (others, 1)
        if all(_stands_out(best, query.overlays(each, best.pose), share) for each, share in rounds):
            return Match([image])
        return None

    def _family_reach(
        self, query: _Query, best: Overlay, candidates: list[int], sample: list[int]
    ) -> float:
        """The distance within which images are one family with the best match, or zero."""
        distance = max(best.distance, _LEAST_DISTANCE)
        if self._variety == _UNRELATED:
            if len(candidates) < MOST_CANDIDATES - 2:
                return max(_NEAR * distance, _RESAMPLING)
            reach, common = max(_APART * distance, _RESAMPLING), query.overlays(sample, best.pose)
            if sum(each.related and each.distance > reach for _, each in common) < _SAMPLE / 4:
                return reach
        # Much of the set resembles this image without being the same. Between that and a family
        # there must be a gap. A nearly exact copy may be closer than the rest of its family.
        images = list(dict.fromkeys(candidates[::-1] + sample))
        exact = distance < _EXACT
        for scale in distance * np.array([0.7, 1, 2, 4] if exact else [1]):
            if scale > max(distance, _EXACT) or self._variety < _APART * scale:
                break
            outer = []
            for _, each in query.overlays(images, best.pose):
                if _NEAR * scale < each.distance < _APART * scale:
                    break
                outer += [each] if each.distance > _NEAR * scale else []
            else:
                return float(
                    _NEAR * scale * (_against(best, outer)[1] >= (_NEAR if exact else _APART))
                )
        return 0

    @cached_property
    def _outlines(self) -> tuple[Floats, Floats]:
        outlines = np.array([alignment.outline(self._thumbnails[image]) for image in self._images])
        return outlines, outlines**2

    @cached_property
    def _variety(self) -> float:
        """How far apart a few of the sample lie at least, chosen farthest first.

        A set of fewer scenes than that is taken for a fixed camera's, not for bursts.
        """
        index = self._index_of(self._sample)
        nearest = dict.fromkeys(self._sample, _UNRELATED)
        for _ in range(_LEAST_SCENES - 1):
            if len(nearest) < 2:
                return 0.0
            del nearest[chosen := max(nearest, key=nearest.__getitem__)]
            poses = next(index.search([_keypoints(self._records[chosen])], [chosen]))
            query = _Query(self._thumbnails[chosen], self._thumbnails, poses)
            for image, each in query.overlays(list(nearest)):
                if each.related:
                    nearest[image] = min(nearest[image], each.distance)
        return max(nearest.values())


def _keypoints(record: np.void) -> Keypoints:
    height, width = record["size"]
    return find_keypoints(record["thumbnail"].tobytes(), width / height)


def _only_noise_differs(best: Overlay, overlays: Iterator[tuple[int, Overlay]]) -> bool:
    """Two filled-in forms can be as near as two noisy frames.

    Frames are many, though, and are as far from each other as from the image that they match.
    """
    frames, error = [each for _, each in overlays if each.alike], np.square(best.other - best.own)
    return len(frames) >= MOST_CANDIDATES / 2 and all(
        (np.square(one.other - two.other) - error / 2)[one.shared & two.shared].sum() > 0
        for one, two in combinations(frames, 2)
    )


def _stands_out(best: Overlay, rivals: Iterator[tuple[int, Overlay]], leniency: float) -> bool:
    weight, gain = _against(best, [each for _, each in rivals])
    needed = float(np.interp(best.distance, *_LEAST_GAINS))
    return weight >= leniency * _LEAST_WEIGHT and gain >= leniency * needed


def _against(best: Overlay, rivals: list[Overlay]) -> tuple[float, float]:
    """The best match's weight in the mixture with its rivals that fits best, and what it gains.

    A copy's source takes all of the weight, as only it has the copy's own detail. Other parts
    under the same camera share it. The gain is the error without the match over that with it.
    """
    shared = np.all([each.shared for each in (best, *rivals)], axis=0)
    if shared.sum() < best.shared.sum() / 2:
        shared = best.shared
    if rivals:
        # Two parts with a mark in the same place stand out too, but only around the mark.
        unusual = blur(np.min([(best.own - each.other) ** 2 for each in rivals], 0) * shared, 3)
        shared = shared & (unusual <= np.quantile(unusual[shared], 0.85))
    cells = np.array([best.own, *(each.other for each in (best, *rivals))], float)[:, shared]
    # The inverse of the products gives each least-squares fit of one row by the others.
    products = cells @ cells.T + np.eye(len(cells)) / 1000
    (own, weight), (_, other) = np.linalg.inv(products)[:2, :2]
    without = 1 / (own - weight**2 / other)
    return -weight / own, without / max(1 / own, _LEAST_DISTANCE / 2 * products[0, 0])
