"""Whether an image is a copy of another, judged against what the set's images have in common.

Under a fixed camera, different parts share nearly all of their detail. So a close match counts
only if it stands out: alone among its look-alikes, or with a family of copies or frames that are
all far closer than anything else in the set.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitfit.data.leaks.alignment import Alignment, Overlay, align, barely_moves, overlay
from vitfit.data.leaks.candidates import MOST_CANDIDATES, KeypointIndex, Poses
from vitfit.data.leaks.keypoints import Keypoints, find_keypoints
from vitfit.data.leaks.thumbnails import Thumbnail, blur, posed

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
_LEAST_GAIN, _LEAST_GAIN_IF_EXACT = 1.9, 1.4
_PROMISING = 0.75
_SAMPLE = 32
_LEAST_SCENES = 4
_BATCH = 512
_SAME_POSE = np.eye(3, dtype=np.float32)


class Match(NamedTuple):
    images: list[int]
    """The nearest first."""
    family: bool = False
    """Whether they belong to a family, which may be larger than the search returns."""


class Gallery:
    """The images among which copies are sought. Each must have a thumbnail."""

    def __init__(self, records: Records, images: Sequence[int]) -> None:
        self._records, self._images = records, images
        self._thumbnails = records["thumbnail"]
        self._index = self._index_of(images)
        # Digests are as good as random, and do not depend on the order of the files.
        self._sample = sorted(images, key=records["digest"].__getitem__)[:_SAMPLE]
        self._families: dict[int, float] = {}

    def keep(self, images: Sequence[int]) -> None:
        """Search only these from here on. What the set has in common stays as it was."""
        self._index.keep(images)

    def matches(self, records: Records, asked: Sequence[int]) -> Iterator[tuple[int, Match]]:
        """Each asked image that has copies here. It is not its own copy."""
        for start in range(0, len(asked), _BATCH):
            batch = asked[start : start + _BATCH]
            own = {index: index if records is self._records else -1 for index in batch}
            views = {index: (_keypoints(records[index]), _SAME_POSE) for index in batch}
            for last in (False, True):
                found = self._index.search(
                    [each[0] for each in views.values()], [own[index] for index in views]
                )
                asking, views = views, {}
                for (index, (_, lying)), candidates in zip(asking.items(), found, strict=True):
                    thumbnail = records["thumbnail"][index]
                    poses = {image: pose @ lying for image, pose in candidates.items()}
                    if not (aligned := self._align(thumbnail, poses)):
                        continue
                    image, (pose, likeness) = next(iter(aligned.items()))
                    if match := self._judge(thumbnail, aligned, own[index]):
                        yield index, match
                    elif not last and likeness > _PROMISING and not barely_moves(pose):
                        # A tilt or a crop can hide the source among its look-alikes. Any of them
                        # shows how to undo it, for a second search.
                        height, width = self._records["size"][image]
                        views[index] = find_keypoints(posed(thumbnail, pose), width / height), pose

    def _index_of(self, images: Sequence[int]) -> KeypointIndex:
        return KeypointIndex({image: _keypoints(self._records[image]) for image in images})

    def _align(self, thumbnail: Thumbnail, poses: Poses) -> dict[int, Alignment]:
        images = list(poses)
        found = align(thumbnail, self._thumbnails[images], list(poses.values())) if poses else {}
        return {images[place]: each for place, each in found.items()}

    def _overlays(
        self, thumbnail: Thumbnail, aligned: dict[int, Alignment]
    ) -> Iterator[tuple[int, Overlay]]:
        for image, alignment in aligned.items():
            if each := overlay(thumbnail, self._thumbnails[image], alignment):
                yield image, each

    def _judge(
        self, template: Thumbnail, aligned: dict[int, Alignment], itself: int
    ) -> Match | None:
        overlays = {}
        for image, each in self._overlays(template, aligned):
            if each.alike and each.close and each.distance <= self._families.get(image, 0):
                return Match([image], family=True)
            overlays[image] = each
            if not any(
                each.alike and (each.close or barely_moves(each.pose)) for each in overlays.values()
            ):
                return None
        alike = sorted((each.distance, image) for image, each in overlays.items() if each.alike)
        if not alike:
            return None
        distance, best = max(alike[0][0], _LEAST_DISTANCE), alike[0][1]
        reach = self._families.get(best, 0)
        if overlays[best].close:
            alike = [(each, image) for each, image in alike if overlays[image].close]
        elif not _only_noise_differs([overlays[image] for _, image in alike]):
            return None
        if distance > reach and len(overlays) > 1:
            reach = self._family_reach(template, overlays, best, itself)
        if family := [image for each, image in alike if each <= reach]:
            self._families |= dict.fromkeys(family, reach)
            return Match(family, family=True)
        rivals = [each for image, each in overlays.items() if image != best]
        # The search can return few of the look-alikes, and a match without rivals always wins.
        spare = [image for image in self._sample if image not in (*overlays, itself)]
        poses = dict.fromkeys(
            spare[: max(MOST_CANDIDATES // 2 - len(rivals), 0)], overlays[best].pose
        )
        rivals += dict(self._overlays(template, self._align(template, poses))).values()
        weight, gain = _against(overlays[best], rivals)
        needed = _LEAST_GAIN_IF_EXACT if distance < _EXACT else _LEAST_GAIN
        return Match([best]) if weight >= _LEAST_WEIGHT and gain >= needed else None

    def _family_reach(
        self, template: Thumbnail, overlays: dict[int, Overlay], best: int, itself: int
    ) -> float:
        """The distance within which images are one family with the best match, or zero."""
        distance = max(overlays[best].distance, _LEAST_DISTANCE)
        varied = self._variety == _UNRELATED
        if not varied and self._variety < _APART * distance:
            return 0
        if varied and len(overlays) < MOST_CANDIDATES - 2:
            return max(_NEAR * distance, _RESAMPLING)

        poses = {image: overlays[best].pose for image in self._sample if image != itself}
        aligned = self._align(template, poses)

        @cache
        def sampled(image: int) -> Overlay | None:
            return overlays.get(image) or overlay(template, self._thumbnails[image], aligned[image])

        sample = list(aligned)
        if varied:
            reach, common = max(_APART * distance, _RESAMPLING), filter(None, map(sampled, sample))
            if sum(each.related and each.distance > reach for each in common) < _SAMPLE / 4:
                return reach
        # Much of the set resembles this image without being the same. Between that and a family
        # there must be a gap. A nearly exact copy may be closer than the rest of its family.
        for scale in distance * _NEAR ** np.arange(3):
            if scale > max(distance, _EXACT) or self._variety < _APART * scale:
                break
            outer = []
            for each in chain(overlays.values(), filter(None, map(sampled, sample))):
                if _NEAR * scale < each.distance < _APART * scale:
                    break
                outer += [each] if each.distance > _NEAR * scale else []
            else:
                return float(_NEAR * scale * (_against(overlays[best], outer)[1] >= _APART))
        return 0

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
            thumbnail, spots = self._thumbnails[chosen], _keypoints(self._records[chosen])
            found = next(index.search([spots], [chosen]))
            poses = {image: found.get(image, _SAME_POSE) for image in nearest}
            for image, each in self._overlays(thumbnail, self._align(thumbnail, poses)):
                if each.related:
                    nearest[image] = min(nearest[image], each.distance)
        return max(nearest.values())


def _keypoints(record: np.void) -> Keypoints:
    height, width = record["size"]
    return find_keypoints(record["thumbnail"], width / height)


def _only_noise_differs(alike: list[Overlay]) -> bool:
    """Two filled-in forms can be as near as two noisy frames.

    Frames are many, though, and are as far from each other as from the image that they match.
    """
    best, *others = alike
    error = np.square(best.other - best.own)
    margins = (np.square(best.other - each.other) - error / 2 for each in others)
    return (
        len(alike) >= MOST_CANDIDATES / 2
        and barely_moves(best.pose)
        and all(
            margin[best.shared & each.shared].sum() > 0
            for margin, each in zip(margins, others, strict=True)
        )
    )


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
        unusual = blur(
            np.min([(best.own - each.other) ** 2 for each in rivals], axis=0) * shared, 3.0
        )
        shared = shared & (unusual <= np.quantile(unusual[shared], 0.85))
    terms, own = np.transpose([each.other[shared] for each in (best, *rivals)]), best.own[shared]
    weights = np.linalg.lstsq(terms, own)[0]
    without = own - terms[:, 1:] @ np.linalg.lstsq(terms[:, 1:], own)[0]
    floor = _LEAST_DISTANCE / 2 * (own @ own)
    return weights[0], (without @ without) / max(np.square(own - terms @ weights).sum(), floor)
