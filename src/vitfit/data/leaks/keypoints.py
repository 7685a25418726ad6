"""Spots of a thumbnail, described in a way that survives turning, cropping and a change of tone."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitfit.data.leaks.thumbnails import SIDE, Floats, Thumbnail, band, blur, even, sample

_COUNTS = {1.1: 10, 1.4: 9, 1.8: 8, 2.3: 6, 3.0: 5}
"""How many spots to keep of each size, in cells."""
_FAINT = 0.02
_INTERIOR = np.pad(np.ones((SIDE - 4, SIDE - 4), bool), 2).ravel()
_RADII = np.array([1.5, 3.0, 4.5, 6.0])
_ANGLES, _HARMONICS = 12, 5
_RINGS = _RADII[:, None] * np.exp(2j * np.pi * np.arange(_ANGLES) / _ANGLES)
_FOURIER = np.exp(-2j * np.pi * np.outer(np.arange(_ANGLES), np.arange(_HARMONICS)) / _ANGLES)
_LENGTH = 2 * len(_RADII) * _HARMONICS

MIRROR = np.resize(np.array([1, -1], np.float32), _LENGTH)
"""Multiplies a descriptor into that of the same spot in the mirror image."""


class Keypoints(NamedTuple):
    descriptors: Floats
    """N x length, of unit norm."""
    frames: Floats
    """N x 3 x 3: the affine map from each spot's own axes to the thumbnail's (x, y, 1)."""


@lru_cache(maxsize=2048)
def find_keypoints(content: bytes, aspect: float) -> Keypoints:
    """A copy may have been stretched, or tilted as it was, so spots are sought in both shapes.

    They are kept by the thumbnail's bytes, as a set's parts are checked against each other in turn.
    """
    thumbnail = np.frombuffer(content, np.uint8).reshape(SIDE, SIDE)
    found = [_spots(thumbnail, 1.0)]
    if 1.15 < max(aspect, 1 / aspect) < 5:
        found.append(_spots(thumbnail, 1.05 ** round(np.log(aspect) / np.log(1.05) / -2)))
    return Keypoints(*(np.concatenate(each, dtype=np.float32) for each in zip(*found, strict=True)))


def _spots(thumbnail: Thumbnail, stretch: float) -> Keypoints:
    shown = thumbnail > 0
    sizes = tuple(sigma * max(stretch, 1 / stretch) ** 0.5 for sigma in _COUNTS)
    details = even(band(thumbnail, shown, sizes, stretch), sizes, stretch, _FAINT)
    level, centres = _peaks(details, blur(shown.astype(np.float32), 6, 1, stretch))
    sigmas = np.array(sizes)[level]
    offsets = np.array([_RINGS.real * stretch, _RINGS.imag / stretch])[:, None]
    points = centres.T[..., None, None] + sigmas[:, None, None] * offsets
    harmonics = sample(details, points.astype(np.float32), level[:, None, None]) @ _FOURIER
    # The first harmonic points somewhere, and the description starts from that direction.
    angles = -np.angle(harmonics[:, :3, 1].sum(axis=1))
    harmonics *= np.exp(1j * angles[:, None, None] * np.arange(_HARMONICS))
    harmonics[..., 0] /= 2
    descriptors = harmonics.view(float).reshape(-1, _LENGTH)
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-6
    cos, sin, zero = sigmas * np.cos(angles), sigmas * np.sin(angles), 0 * angles
    frames = [
        [cos * stretch, -sin * stretch, centres[:, 0]],
        [sin / stretch, cos / stretch, centres[:, 1]],
        [zero, zero, zero + 1],
    ]
    return Keypoints(descriptors, np.moveaxis(np.array(frames), 2, 0))


def _peaks(details: Floats, inside: Floats) -> tuple[NDArray[np.intp], Floats]:
    """The level and (x, y) of the strongest blobs. The Hessian's determinant ignores edges."""
    # Each neighbour is a shift of the flat array, which is faster than a slice of the stack.
    flat, margin = details.ravel(), SIDE + 1

    def at(values: Floats, shift: int) -> Floats:
        return values[margin + shift : len(values) - margin + shift]

    blobs, twice = np.zeros_like(flat), 2 * at(flat, 0)
    xx, yy = (at(flat, step) + at(flat, -step) - twice for step in (1, SIDE))
    xy = at(flat, SIDE + 1) + at(flat, -SIDE - 1) - at(flat, SIDE - 1) - at(flat, 1 - SIDE)
    at(blobs, 0)[:] = xx * yy - xy * xy / 16
    highest = np.maximum(np.maximum(blobs[2:], blobs[:-2]), blobs[1:-1])
    highest = np.maximum(np.maximum(highest[2 * SIDE :], highest[: -2 * SIDE]), highest[SIDE:-SIDE])
    peaks = np.flatnonzero((at(blobs, 0) >= highest) & (highest > 1e-4)) + margin
    peaks = peaks[_INTERIOR[peaks % SIDE**2]]
    level, cell = np.divmod(peaks, SIDE**2)
    # A spot near the edge is half cut off, and is the first that a crop removes.
    order = np.lexsort((-blobs[peaks] * inside.ravel()[cell] ** 3, level))
    rank = np.arange(len(level)) - np.searchsorted(level, level)
    kept = order[rank < np.array(list(_COUNTS.values()))[level]]
    steps = np.array([[[-1]], [[0]], [[1]]]) * [1, SIDE]
    before, peak, after = blobs[peaks[kept, None] + steps]
    between = (after - before) / (4 * peak - 2 * (before + after) + 1e-9)
    return level[kept], np.transpose(np.divmod(cell[kept], SIDE)[::-1]) + between
