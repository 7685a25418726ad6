"""Spots of a thumbnail, described in a way that survives turning, cropping and a change of tone."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from vitfit.data.leaks.thumbnails import SIDE, Floats, Thumbnail, band, blur, contrast, posed

_COUNTS = {1.1: 10, 1.4: 9, 1.8: 8, 2.3: 6, 3.0: 5}
"""How many spots to keep of each size, in cells."""
_FAINT = 0.02
_TILTS = np.radians(np.arange(-30, 31))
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


def find_keypoints(thumbnail: Thumbnail, aspect: float) -> Keypoints:
    """A copy may have been stretched, or tilted as it was, so spots are sought in both shapes."""
    found = [_spots(thumbnail, 1.0)]
    if (upright := _untilting(thumbnail, aspect)) is not None:
        descriptors, frames = _spots(posed(thumbnail, upright), 1.0)
        found.append(Keypoints(descriptors, np.linalg.inv(upright) @ frames))
    if 1.15 < max(aspect, 1 / aspect) < 5:
        found.append(_spots(thumbnail, 1.05 ** round(np.log(aspect) / np.log(1.05) / -2)))
    return Keypoints(*(np.concatenate(each, dtype=np.float32) for each in zip(*found, strict=True)))


def _untilting(thumbnail: Thumbnail, aspect: float) -> Floats | None:
    """The pose that undoes the tilt whose empty corners best match the thumbnail's, if any do."""
    if (blank := thumbnail[1::2, 1::2].ravel() == 0).mean() < 0.05:
        return None
    cos, sin = np.cos(_TILTS), np.sin(_TILTS)
    turns = np.moveaxis(np.array([[cos, -sin / aspect], [sin * aspect, cos]]), 2, 0)
    centre = np.full(2, (SIDE - 1) / 2)
    points = np.mgrid[1:SIDE:2, 1:SIDE:2][::-1].reshape(2, -1) - centre[:, None]
    # Padding was widened by two cells when the thumbnail was made.
    outside = np.abs(turns @ points).max(axis=1) > SIDE / 2
    outside = ndimage.maximum_filter(outside.reshape(-1, SIDE // 2, SIDE // 2), (1, 3, 3))
    wrong = (outside.reshape(len(turns), -1) != blank).sum(axis=1)
    if wrong.min() > blank.sum() / 2:
        return None
    turn = turns[wrong.argmin()]
    return np.vstack([np.column_stack([turn, centre - turn @ centre]), [0, 0, 1]], dtype=np.float32)


def _spots(thumbnail: Thumbnail, stretch: float) -> Keypoints:
    values, shown = thumbnail.astype(np.float32), thumbnail > 0
    sizes = [sigma * max(stretch, 1 / stretch) ** 0.5 for sigma in _COUNTS]
    bands = [(band(values, shown, sigma, stretch), sigma) for sigma in sizes]
    details = np.stack(
        [detail / contrast(detail, sigma, stretch, _FAINT) for detail, sigma in bands]
    )
    level, centres = _peaks(details, blur(shown.astype(np.float32), 6.0, stretch) ** 3)
    sigmas = np.array(sizes)[level]
    offsets = sigmas[:, None, None] * _RINGS
    x = centres[:, :1, None] + offsets.real * stretch
    y = centres[:, 1:, None] + offsets.imag / stretch
    rings = ndimage.map_coordinates(
        details.reshape(-1, SIDE), [y.clip(0, SIDE - 1) + SIDE * level[:, None, None], x], order=1
    )
    harmonics = (rings * ((y >= 0) & (y <= SIDE - 1))) @ _FOURIER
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
    middle = details[:, 1:-1, 1:-1]
    xx = details[:, 1:-1, 2:] + details[:, 1:-1, :-2] - 2 * middle
    yy = details[:, 2:, 1:-1] + details[:, :-2, 1:-1] - 2 * middle
    across = details[:, :, 2:] - details[:, :, :-2]
    blobs = xx * yy - ((across[:, 2:] - across[:, :-2]) / 4) ** 2
    highest = np.maximum(np.maximum(blobs[:, 2:], blobs[:, :-2]), blobs[:, 1:-1])
    highest = np.maximum(np.maximum(highest[..., 2:], highest[..., :-2]), highest[..., 1:-1])
    level, y, x = np.nonzero(blobs[:, 1:-1, 1:-1] >= highest.clip(min=1e-4))
    y, x = y + 1, x + 1
    # A spot near the edge is half cut off, and is the first that a crop removes.
    order = np.lexsort((-blobs[level, y, x] * inside[y + 1, x + 1], level))
    rank = np.arange(len(level)) - np.searchsorted(level, level)
    kept = order[rank < np.array(list(_COUNTS.values()))[level]]
    level, y, x = level[kept], y[kept], x[kept]
    before = np.stack([blobs[level, y, x - 1], blobs[level, y - 1, x]], axis=1)
    after = np.stack([blobs[level, y, x + 1], blobs[level, y + 1, x]], axis=1)
    between = (after - before) / (4 * blobs[level, y, x][:, None] - 2 * (before + after) + 1e-9)
    return level, np.stack([x, y], axis=1) + 1 + between
