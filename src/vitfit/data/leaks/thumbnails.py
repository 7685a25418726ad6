"""The small grey square that stands for an image, and the detail in it."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from vitfit.images.decode import Decoded

SIDE = 64

Thumbnail = NDArray[np.uint8]
"""SIDE x SIDE. Tones span 1 to 255, and zero marks a cell that shows nothing."""
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

Sigma = float | tuple[float, ...]
"""A size of detail, in cells. Several give a stack of results."""

_BLACK = 2.5
_NEIGHBOURS = np.ones((3, 3), bool)


def shrink(decoded: Decoded) -> Floats:
    """Grey levels, stretched to a square. Fractions of a level hold a plain surface's texture."""
    # Tones as stored: a script that resizes usually keeps the values and drops the profile.
    grey = decoded.layers[0].convert("L")
    between = (min(grey.width, 3 * SIDE), min(grey.height, 3 * SIDE))
    grey = grey.resize(between, Image.Resampling.BILINEAR, decoded.box, reducing_gap=3)
    return np.asarray(grey.convert("F").resize((SIDE, SIDE), Image.Resampling.LANCZOS))


def thumbnail(levels: Floats) -> Thumbnail:
    """At full contrast, and without the black corners or bars that turning or padding adds."""
    blank = levels < min(_BLACK, levels.max() / 16)
    blank = _padding(blank) if blank.any() else blank
    shown = levels[~blank]
    if not shown.size or np.ptp(shown) < 0.01:
        return np.zeros((SIDE, SIDE), np.uint8)
    stretched = 1.5 + (levels - shown.min()) * (254 / np.ptp(shown))
    return np.where(blank, 0, stretched).astype(np.uint8)


def _padding(black: Mask) -> Mask:
    """Bars and wedges of black at the corners. Black that curves around an object is its ground."""
    regions = ndimage.label(black, _NEIGHBOURS)[0]
    outer = black & np.isin(regions, regions[:: SIDE - 1, :: SIDE - 1])
    for region in np.unique(regions[outer]):
        cells = np.argwhere(regions == region)
        between = (cells + np.random.default_rng(0).permutation(cells)) // 2
        if len(cells) > SIDE**2 / 32 and black[*between.T].mean() < 0.85:
            return np.zeros_like(black)
    return np.asarray(ndimage.binary_dilation(outer, _NEIGHBOURS, iterations=2))


def blur(values: Floats, sigma: Sigma, times: float = 1, stretch: float = 1) -> Floats:
    """A Gaussian that is `stretch` times wider and as many times lower, with zeros outside."""
    return _gaussian(sigma, times / stretch) @ values @ _gaussian(sigma, times * stretch)


def band(values: Floats | Thumbnail, shown: Mask, sigma: Sigma, stretch: float = 1) -> Floats:
    """The detail of about `sigma` cells in the part that is shown."""
    fine, coarse = _band_weights(shown.tobytes(), sigma, stretch)
    tones = np.subtract(values, 128, dtype=np.float32) * shown
    return blur(tones, sigma, 1, stretch) * fine - blur(tones, sigma, 2, stretch) * coarse


def even(detail: Floats, sigma: Sigma, stretch: float = 1, faint: float = 0.1) -> Floats:
    """A faint texture as strong as a bold outline, down to the `faint` share of the image's own."""
    energy = detail**2
    floor = faint**2 / SIDE**2 * energy.sum(axis=(-2, -1), keepdims=True) + 0.02
    return np.asarray(detail / np.sqrt(blur(energy, sigma, 3, stretch) + floor))


def sample(squares: Floats, points: Floats, layers: NDArray[np.intp] | int = 0) -> Floats:
    """Bilinear values at (x, y) in the given layers of a stack. The border extends outward."""
    side, flat = squares.shape[-1], squares.ravel()
    points = points.clip(0, side - 1.001)
    whole = np.floor(points)
    at = (whole[1] * side + whole[0]).astype(np.intp) + layers * side**2
    right, down = points - whole
    a, b, c, d = (flat[start:].take(at) for start in (0, 1, side, side + 1))
    upper = a + right * (b - a)
    return np.asarray(upper + down * (c + right * (d - c) - upper))


@lru_cache(maxsize=32)
def _band_weights(shown: bytes, sigma: Sigma, stretch: float) -> tuple[Floats, Floats]:
    weights = np.frombuffer(shown, bool).reshape(SIDE, SIDE).astype(np.float32)
    fine, coarse = blur(weights, sigma, 1, stretch), blur(weights, sigma, 2, stretch)
    # Near an edge, a mere slope of tone would pass for detail.
    inside = np.maximum(2 * coarse - 1, 0)
    taper = weights * inside * inside * inside
    return taper / (fine + 1e-6), taper / (coarse + 1e-6)


@lru_cache(maxsize=256)
def _gaussian(sigma: Sigma, times: float) -> Floats:
    """As a matrix, which at this size is several times faster than a filter."""
    if isinstance(sigma, tuple):
        return np.stack([_gaussian(each, times) for each in sigma])
    cells = np.eye(SIDE, dtype=np.float32)
    return np.asarray(ndimage.gaussian_filter1d(cells, sigma * times, mode="constant"))
