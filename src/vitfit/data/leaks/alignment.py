"""One thumbnail laid exactly over another, and how far their fine detail then differs."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from vitfit.data.leaks.thumbnails import SIDE, Floats, Mask, Thumbnail, band, blur, even, sample

_COARSE, _FINE = 1.6, 0.9
"""Sizes of detail, in cells: that by which two images are aligned, and that which is compared."""
_LEAST_LIKENESS = (0.15, 0.3, 0.4, 0.5, 0.5, 0.5)
"""At each step of an alignment."""
_LEAST_OVERLAP, _LEAST_COVER = 0.3, 0.2
_POINTS = np.vstack([*np.mgrid[:SIDE, :SIDE][::-1].reshape(2, -1), [1] * SIDE**2], dtype=np.float32)
_CORNERS = _POINTS[:, [0, SIDE - 1, -SIDE, -1]]
_INNER = np.pad(np.ones((SIDE - 2, SIDE - 2), bool), 1)
_SPARSE = np.flatnonzero(_INNER.ravel() & ((_POINTS[0] + 3 * _POINTS[1]) % 8 == 0))
"""An even lattice of cells, which is enough to align coarse detail."""
_DOUBLING = ndimage.zoom(np.eye(SIDE), (2 - 1 / SIDE, 1), np.float32, mode="mirror")
"""Puts a cubic spline's value between each two cells."""
_AFTER = np.eye(SIDE, k=1, dtype=np.float32)
_SLOPE, _BEND = (_AFTER - _AFTER.T) / 2, _AFTER + _AFTER.T
_BLOCKS = np.repeat(np.eye(8, dtype=np.float32), SIDE // 8, axis=1)

SAME_POSE = np.eye(3, dtype=np.float32)
Poses = dict[int, Floats]
"""By image, 3 x 3: from the (x, y, 1) of the image that was asked about to that one's."""
Alignment = tuple[Floats, float]
"""A pose, and the cosine of the two images' coarse detail there."""


class Overlay(NamedTuple):
    """The fine detail of two images in the first one's frame, at even contrast."""

    pose: Floats
    shared: Mask
    own: Floats
    other: Floats
    distance: float
    """The share of the detail that differs, less the worst quarter of the frame, such as a mark."""
    related: bool
    """Whether the two show one scene, or things of one make."""
    alike: bool
    """Whether the two could be one picture, if nothing else in the set looked the same."""
    close: bool
    """Whether they differ no more than a copy does."""


def align(thumbnail: Thumbnail, others: Thumbnail, starts: Poses) -> dict[int, Alignment]:
    """Gauss-Newton steps from each pose. The most alike come first, and the unlike are left out."""
    if not starts:
        return {}
    points, detail = _POINTS[:, _SPARSE], _coarse(thumbnail.tobytes())
    shown, detail = np.isfinite(detail.ravel()[_SPARSE]), np.nan_to_num(detail)
    slopes, own = _slopes(detail, _SPARSE), detail.ravel()[_SPARSE]
    products = (slopes[:, None] * slopes).reshape(36, -1).T
    stack = np.array([_coarse(others[image].tobytes()) for image in starts])
    poses, likeness = np.array([*starts.values()], np.float32), np.zeros(len(starts))
    moving, overlap = np.arange(len(starts)), _LEAST_OVERLAP * max(shown.sum(), len(own) / 3)
    for least in _LEAST_LIKENESS:
        other = sample(stack, poses[moving, :2].swapaxes(0, 1) @ points, moving[:, None])
        shared = np.isfinite(other) & shown
        other, weights = np.where(shared, other, 0), shared.astype(np.float32)
        energy, common = weights @ own**2, other @ own
        cosine = common / np.sqrt(energy * np.vecdot(other, other) + 1e-9)
        likeness[moving] = cosine = cosine * ((cosine > least) & (weights.sum(axis=1) > overlap))
        error = other * (energy / np.maximum(common, 1e-3))[:, None] - own * weights
        normal = (weights @ products).reshape(-1, 6, 6) + np.eye(6) / 100
        steps = np.linalg.solve(normal, (error @ slopes.T)[..., None]).reshape(-1, 2, 3)
        poses[moving] -= poses[moving, :, :2] @ steps
        moving = moving[(cosine > 0) & (np.abs(steps @ _CORNERS).max(axis=(1, 2)) > 0.2)]
        if not len(moving):
            break
    found = np.argsort(-likeness)[: np.count_nonzero(likeness > _LEAST_LIKENESS[-1])]
    scales, images = np.linalg.svdvals(poses[found, :2, :2]), list(starts)
    found = found[(scales[:, 0] < 2.5) & (scales[:, 1] > 0.4)]
    return {images[at]: (poses[at], likeness[at]) for at in found}


def outline(thumbnail: Thumbnail, pose: Floats = SAME_POSE) -> Floats:
    """The coarse detail at a lattice of cells in the frame that the pose leads to, or zero."""
    points = np.linalg.inv(pose)[:2] @ _POINTS[:, _SPARSE]
    return np.nan_to_num(sample(_coarse(thumbnail.tobytes()), points))


def overlay(first: Thumbnail, second: Thumbnail, alignment: Alignment) -> Overlay | None:
    """None if the two have too little detail to compare."""
    (pose, likeness), values, shown = alignment, second.astype(np.float32), second > 0
    if not shown.all():
        around = blur(values, 1) / (blur(shown.astype(np.float32), 1) + 1e-6)
        values = np.where(shown, values, around)
    values = _DOUBLING @ values @ _DOUBLING.T
    inner = np.where(shown & _INNER, np.float32(0), np.nan)
    for tries in (2, 1, 0):
        points = pose[:2] @ _POINTS
        shared = np.isfinite(sample(inner, points)).reshape(SIDE, SIDE) & (first > 0) & _INNER
        # A crop is enlarged, and holds finer detail than its source can confirm.
        sigma = round(_FINE / min(1, float(abs(np.linalg.det(pose))) ** 0.5), 1)
        warped = sample(values, 2 * points).reshape(SIDE, SIDE)
        plain = band(np.array([first, warped]), shared, sigma)
        own, other = even(plain, sigma)
        # A little more blur, or a little misalignment, is no difference in content.
        bends = np.array([other, _BEND @ other, other @ _BEND]).reshape(3, -1)
        terms = np.concatenate([bends, _slopes(other)]) * shared.ravel()
        weights = np.linalg.solve(terms @ terms.T + np.eye(9, dtype="f") / 100, terms @ own.ravel())
        step = weights[3:].reshape(2, 3)
        if not tries or np.abs(step @ _CORNERS).max() < 0.25 or _cosine(own, other) < 0.7:
            break
        pose = pose + pose[:, :2] @ step
    other = (weights @ terms).reshape(SIDE, SIDE)
    energy, error = (_BLOCKS @ np.square([own, own - other]) @ _BLOCKS.T).reshape(2, -1)
    errors = np.sort(error[energy >= energy.max() / 100])
    kept = error <= errors[(len(errors) - 1) * 3 // 4]
    # A lone dot or shape on a blank ground fits any other.
    if energy[kept].sum() < 1 or np.mean(energy > energy.max() / 20) < _LEAST_COVER:
        return None
    distance = float(error[kept].sum() / energy[kept].sum())
    # Frames of a burst barely move, and noise fills their plain parts: bold detail decides.
    bold = _cosine(plain[0], plain[1])
    still = barely_moves(pose)
    alike = _agree(own, other, 0.87) or (still and _agree(plain[0], plain[1], 0.9))
    close = distance < 0.02 or (still and (bold > 0.98 or likeness > 0.99))
    related = distance < 0.3 or bold > 0.7
    return Overlay(pose, shared, own, other, distance, related, alike, close)


def barely_moves(pose: Floats) -> bool:
    return bool(np.abs(pose @ _CORNERS - _CORNERS).max() < 4)


def _agree(first: Floats, second: Floats, least: float) -> bool:
    """Stripes and straight borders match any others, so what is left without them must agree."""
    crossed = (
        each[3:, 3:] + each[:-3, :-3] - each[3:, :-3] - each[:-3, 3:] for each in (first, second)
    )
    return _cosine(first, second) >= least and _cosine(*crossed) >= 0.5


def _cosine(first: Floats, second: Floats) -> float:
    norms = (np.vdot(first, first) * np.vdot(second, second)) ** 0.5
    return float(np.vdot(first, second) / (norms + 1e-9))


@lru_cache(maxsize=1024)
def _coarse(content: bytes) -> Floats:
    """A thumbnail's coarse detail, with NaN on its border and where it shows nothing."""
    thumbnail = np.frombuffer(content, np.uint8).reshape(SIDE, SIDE)
    shown = thumbnail > 0
    return np.where(shown & _INNER, even(band(thumbnail, shown, _COARSE), _COARSE), np.nan)


def _slopes(detail: Floats, cells: NDArray[np.intp] | slice = slice(None)) -> Floats:
    """6 x cells: how the detail changes with each term of an affine map."""
    gradient = np.array([detail @ _SLOPE.T, _SLOPE @ detail]).reshape(2, 1, -1)
    return np.reshape(gradient[..., cells] * _POINTS[:, cells], (6, -1))
