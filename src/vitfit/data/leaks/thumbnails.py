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
    """Black that reaches a corner. All around an object, it is the background and no padding."""
    if np.mean([black[[0, -1]], black.T[[0, -1]]]) > 0.8:
        return np.zeros_like(black)
    regions = ndimage.label(black, _NEIGHBOURS)[0]
    outer = black & np.isin(regions, regions[:: SIDE - 1, :: SIDE - 1])
    return np.asarray(ndimage.binary_dilation(outer, _NEIGHBOURS, iterations=2))


def blur(values: Floats, sigma: float, stretch: float = 1.0) -> Floats:
    """A Gaussian that is `stretch` times wider and as many times lower, with zeros outside."""
    return _gaussian(sigma / stretch) @ values @ _gaussian(sigma * stretch)


def band(values: Floats, shown: Mask, sigma: float, stretch: float = 1.0) -> Floats:
    """The detail of about `sigma` cells in the part that is shown."""
    weights = shown.astype(np.float32)
    both = np.stack([(values - 128) * weights, weights])
    fine, coarse = blur(both, sigma, stretch), blur(both, 2 * sigma, stretch)
    # Near an edge, a mere slope of tone would pass for detail.
    weights *= (2 * coarse[1] - 1).clip(0) ** 3
    return np.asarray((fine[0] / (fine[1] + 1e-6) - coarse[0] / (coarse[1] + 1e-6)) * weights)


def contrast(detail: Floats, sigma: float, stretch: float = 1.0, faint: float = 0.1) -> Floats:
    """What to divide by, so that a faint texture counts as much as a bold outline.

    Detail is amplified down to the `faint` share of the image's own.
    """
    energy = detail**2
    return np.asarray(np.sqrt(blur(energy, 3 * sigma, stretch) + faint**2 * energy.mean() + 0.02))


def posed(thumbnail: Thumbnail, pose: Floats) -> Thumbnail:
    """As it would look in the frame that the pose leads to."""
    image = Image.fromarray(np.where(thumbnail > 0, thumbnail, np.float32(np.nan)))
    return np.nan_to_num(warp(image, np.linalg.inv(pose))).astype(np.uint8)


def warp(image: Image.Image, pose: Floats) -> Floats:
    """NaN outside the image. Pillow counts from a pixel's corner, and a pose from its centre."""
    (a, b, x), (c, d, y) = pose[:2].tolist()
    terms = (a, b, x + (1 - a - b) / 2, c, d, y + (1 - c - d) / 2)
    smooth = Image.Resampling.BILINEAR
    return np.asarray(
        image.transform(image.size, Image.Transform.AFFINE, terms, smooth, fillcolor=np.nan)
    )


@lru_cache(maxsize=256)
def _gaussian(sigma: float) -> Floats:
    """As a matrix, which at this size is several times faster than a filter."""
    return np.asarray(ndimage.gaussian_filter1d(np.eye(SIDE), sigma, mode="constant"), np.float32)
