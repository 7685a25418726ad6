"""Whether a frame is unlike the training images, by its embedding or because it shows nothing."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vitfit.runtime import Floats

_DEAD = np.array([1.0, 0.15, 0.4, 24, 8], np.float32)
"""For each statistic of `describe`, the value above which a frame is never called dead."""
_LEEWAY = np.array([2, 2, 1.4, 2, 2], np.float32)
"""How many times lower than in the training images each statistic must also be."""
_BLANK = 0.4
"""Images with less detail than this are blank themselves, so a lack of texture means nothing."""
_LARGER = 1.5
_ARRAYS = ("centre", "axes", "radii", "least")
_VIEW_SIDE = 128
_AXES = 32
_FOLDS = 10
_STRAYS = 0.01
"""The share of the images that set no limit, so that one dead frame among them does no harm."""
_LEAST_RADIUS = 0.25
"""As a share of an embedding's length. It leaves a very uniform set room for defects and drift."""


def describe(pixels: NDArray[np.uint8]) -> Floats:
    """H x W x C bytes -> five statistics, of which a dead frame has at least one near zero.

    They are detail (lost in a flat frame), fine over coarse detail (in a defocused one), coarse
    over fine structure (in noise), and the farthest that any part gets from black and from white.
    """
    height, width, channels = pixels.shape
    view = pixels[:: math.ceil(height / _VIEW_SIDE), :: math.ceil(width / _VIEW_SIDE)]
    levels = [view.transpose(2, 0, 1).astype(np.float32, order="C").sum(axis=0) / channels]
    for _ in range(4):
        levels.append(_halved(_halved(levels[-1]).T).T)
    detail = _texture(levels[2], 2)
    sharpness = detail / _texture(levels[4], 2)
    structure = max(_texture(level, 1) for level in levels[3:]) / _texture(levels[1], 2)
    tones = levels[2].max() + 1, 256 - levels[2].min()
    return np.array([detail, sharpness, structure, *tones], np.float32)


def _halved(grey: Floats) -> Floats:
    return (grey[:-1:2] + grey[1::2]) / 2 if len(grey) > 8 else grey


def _texture(grey: Floats, order: int) -> float:
    """The RMS of differences taken along both axes, in which the edges of padding cancel."""
    for _ in range(order):
        grey = grey[1:] - grey[:-1]
        grey = grey[:, 1:] - grey[:, :-1]
    # The divisor gives white noise its standard deviation. The addend keeps ratios finite.
    return math.sqrt(np.vdot(grey, grey) / max(grey.size, 1)) / math.comb(2 * order, order) + 0.02


@dataclass(frozen=True, eq=False)
class Familiarity:
    """An ellipsoid around the training embeddings, and a lower limit for each statistic."""

    centre: Floats
    """D."""
    axes: Floats
    """K x D: the principal axes."""
    radii: Floats
    """K + 1: one along each axis, and the last for every other direction."""
    least: Floats
    """One for each statistic of `describe`."""
    windows: "Familiarity | None" = None
    """The same check of a model's finest windows, for frames that are far larger than usual."""
    largest: tuple[int, int] = (0, 0)
    """The greatest height and width among the training frames, if there is such a check."""

    @classmethod
    def fit(cls, embeddings: Floats, descriptions: Floats, groups: Sequence[str]) -> Self:
        """Fit N x D embeddings and N x S descriptions, with room for objects that are not here."""
        names, folds = np.unique(np.asarray(groups), return_inverse=True)
        folds = (folds if len(names) > 1 else np.arange(len(folds))) % _FOLDS
        held_out = np.zeros(len(folds))
        for fold in np.unique(folds) if len(folds) > 1 else ():
            held = folds == fold
            held_out[held] = _distances(embeddings[held], *_ellipsoid(embeddings[~held]))
        margin = 1.2 + 1.5 / math.sqrt(len(names))
        reach = margin * np.quantile(held_out, 1 - _STRAYS, method="higher")
        centre, axes, spreads = _ellipsoid(embeddings)
        length = np.linalg.norm(embeddings, axis=1).mean()
        radii = np.maximum(reach * spreads, _LEAST_RADIUS * length + 1e-6).astype(np.float32)

        lowest, usual = np.quantile(descriptions, [_STRAYS, 0.5], axis=0, method="lower")
        # Where ordinary images look dead by a statistic, it takes a far lower value to count.
        least = np.minimum(lowest / np.where(usual > _DEAD, _LEEWAY, 4), _DEAD)
        if usual[0] < _BLANK:
            least[:3] = 0
        return cls(centre, axes, radii, least)

    def is_unfamiliar(self, embedding: Floats, description: Floats) -> bool:
        """Judge one image. An embedding that is not finite is unfamiliar."""
        distance = _distances(embedding.reshape(1, -1), self.centre, self.axes, self.radii)[0]
        return not (distance <= 1 and (description >= self.least).all())

    def for_larger_frame(self, size: tuple[int, int]) -> "Familiarity | None":
        """The check of windows, if the view of so large a frame is bound to look different."""
        larger = any(side > _LARGER * most for side, most in zip(size, self.largest, strict=True))
        return self.windows if larger else None

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {name: getattr(self, name) for name in _ARRAYS}
        if self.windows:
            arrays |= {f"windows_{name}": getattr(self.windows, name) for name in _ARRAYS}
            arrays["largest"] = self.largest
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            whole = cls(*(arrays[name] for name in _ARRAYS))
            if "largest" not in arrays:
                return whole
            windows = cls(*(arrays[f"windows_{name}"] for name in _ARRAYS))
            return replace(whole, windows=windows, largest=tuple(arrays["largest"].tolist()))


def _ellipsoid(embeddings: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean, the principal axes, and the shrunk deviation along them and along the rest."""
    centre = embeddings.mean(axis=0)
    _, singular, axes = np.linalg.svd(embeddings - centre, full_matrices=False)
    variances = singular**2 / len(embeddings)
    shrinkage = variances.sum() / len(centre) + 1e-12
    return centre, axes[:_AXES], np.sqrt(np.append(variances[:_AXES], 0) + shrinkage)


def _distances(embeddings: Floats, centre: Floats, axes: Floats, radii: Floats) -> Floats:
    """The Mahalanobis distance of each of N x D embeddings: 1 on the ellipsoid's surface."""
    offsets = embeddings - centre
    along = offsets @ axes.T
    rest = np.linalg.norm(offsets - along @ axes, axis=1)
    distances: Floats = np.linalg.norm(np.column_stack([along, rest]) / radii, axis=1)
    return distances
