"""One thumbnail laid exactly over another, and how far their fine detail then differs."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from vitfit.data.leaks.thumbnails import SIDE, Floats, Mask, Thumbnail, band, blur, contrast, warp

_COARSE, _FINE = 1.6, 0.9
"""Sizes of detail, in cells: that by which two images are aligned, and that which is compared."""
_STEPS = 8
_LEAST_OVERLAP, _LEAST_COVER = 0.3, 0.2
_Y, _X = np.mgrid[:SIDE, :SIDE].astype(np.float32)
_POINTS = np.stack([_X.ravel(), _Y.ravel(), np.ones(SIDE**2, np.float32)])
_CORNERS = _POINTS[:, [0, SIDE - 1, -SIDE, -1]]
_INNER = np.pad(np.ones((SIDE - 2, SIDE - 2), bool), 1)
_BLOCKS = (8, SIDE // 8, 8, SIDE // 8)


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


class Template:
    """A thumbnail, ready to have others aligned with it by Gauss-Newton steps."""

    def __init__(self, thumbnail: Thumbnail) -> None:
        self._values, self._shown = thumbnail.astype(np.float32), thumbnail > 0
        self._coarse = _even(self._values, self._shown, _COARSE)
        self._slopes = _slopes(self._coarse)

    def overlay(self, thumbnail: Thumbnail, pose: Floats) -> Overlay | None:
        """None if no plausible pose near this one makes the two resemble each other."""
        values, shown = thumbnail.astype(np.float32), thumbnail > 0
        moving = Image.fromarray(np.where(shown, _even(values, shown, _COARSE), np.nan))
        least = _LEAST_OVERLAP * max(shown.sum(), self._shown.sum(), SIDE**2 / 3)
        for _ in range(_STEPS):
            other = warp(moving, pose)
            shared = np.isfinite(other) & self._shown
            own, other = self._coarse * shared, np.where(shared, other, 0)
            likeness = _cosine(own, other)
            if shared.sum() < least or likeness < 0.15:
                return None
            slopes = self._slopes * shared.ravel()
            error = other * np.vdot(own, own) / np.vdot(own, other) - own
            step = _solve(slopes, error).reshape(2, 3)
            pose = pose - pose[:, :2] @ step
            if np.abs(step @ _CORNERS).max() < 0.15:
                break
        most, fewest = np.linalg.svd(pose[:2, :2], compute_uv=False)
        plausible = likeness > 0.5 and 0.4 < fewest <= most < 2.5
        return self._compare(values, shown, pose, likeness) if plausible else None

    def _compare(
        self, values: Floats, shown: Mask, pose: Floats, likeness: float, tries: int = 3
    ) -> Overlay | None:
        inner = Image.fromarray(np.where(shown & _INNER, np.float32(0), np.nan))
        shared = np.isfinite(warp(inner, pose)) & self._shown & _INNER
        if not shown.all():
            around = blur(values, 1.0) / (blur(shown.astype(np.float32), 1.0) + 1e-6)
            values = np.where(shown, values, around)
        warped = ndimage.map_coordinates(values, (pose @ _POINTS)[1::-1], mode="mirror")
        # A crop is enlarged, and holds finer detail than its source can confirm.
        sigma = round(_FINE / min(1, float(abs(np.linalg.det(pose))) ** 0.5), 1)
        plain = [band(each, shared, sigma) for each in (self._values, warped.reshape(SIDE, SIDE))]
        own, other = (each / contrast(each, sigma) for each in plain)
        # A little more blur, or a little misalignment, is no difference in content.
        bends = [np.diff(other, 2, axis, prepend=0, append=0) for axis in (0, 1)]
        terms = np.vstack([np.reshape([other, *bends], (3, -1)), _slopes(other)]) * shared.ravel()
        weights = _solve(terms, own)
        step = weights[3:].reshape(2, 3)
        if tries > 1 and np.abs(step @ _CORNERS).max() > 0.25 and _cosine(own, other) > 0.7:
            return self._compare(values, shown, pose + pose[:, :2] @ step, likeness, tries - 1)
        other = (weights @ terms).reshape(SIDE, SIDE).astype(np.float32)
        energy, error = (
            np.square(each).reshape(_BLOCKS).sum(axis=(1, 3)).ravel() for each in (own, own - other)
        )
        kept = error <= np.quantile(error[energy >= energy.max() / 100], 0.75)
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
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def _even(values: Floats, shown: Mask, sigma: float) -> Floats:
    detail = band(values, shown, sigma)
    return detail / contrast(detail, sigma)


def _slopes(detail: Floats) -> Floats:
    """6 x cells: how the detail changes with each term of an affine map."""
    return (np.reshape(np.gradient(detail)[::-1], (2, 1, -1)) * _POINTS).reshape(6, -1)


def _solve(terms: Floats, target: Floats) -> Floats:
    """The least-squares weights of the terms."""
    return np.linalg.solve(terms @ terms.T + np.eye(len(terms)) / 100, terms @ target.ravel())
