"""Plain statistics of how an image looks, which need no model."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vitfit.contract import SampleRange
from vitfit.geometry import Size
from vitfit.images.decode import read_picture
from vitfit.images.headers import open_header
from vitfit.images.stream import read_all

NOTICEABLE = {
    "brightness": 3.0,
    "contrast": 2.0,
    "warmth": 2.0,
    "saturation": 2.0,
    "sharpness": 0.02,
    "noise": 0.2,
    "log2 pixels": 0.2,
    "log2 aspect": 0.1,
}
"""The statistics in order, each with the least change that is worth noticing."""

_VIEW_PIXELS = 160_000


def appearances(paths: Sequence[Path], known: SampleRange | None = None) -> NDArray[np.float32]:
    """Images x statistics. Tones are in grey levels, from 0 to 255."""
    measured = read_all(lambda path: _appearance(path, known), paths, "Measuring images")
    return np.array(list(measured), np.float32)


def _appearance(path: Path, known: SampleRange | None) -> tuple[float, ...]:
    with open_header(path) as header:
        size = header.size
        scale = min(math.sqrt(_VIEW_PIXELS / math.prod(size)), 1)
        small = Size(*(max(round(side * scale), 3) for side in size))
        (view,) = read_picture(header, small, known).resized(small, Image.Resampling.BILINEAR)
    grey = np.asarray(view.convert("L"), np.float32)
    red, green, blue = (np.asarray(band, np.int16) for band in view.convert("RGB").split())
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    across, down = np.diff(grey, axis=1), np.diff(grey, axis=0)
    bends = _power(np.diff(across, axis=1)) + _power(np.diff(down, axis=0))
    # Edges along either axis cancel in this difference, and the weaker values hold no others.
    speckle = np.sort(np.abs(np.diff(across, axis=0))[::2, ::2], axis=None)
    return (
        float(grey.mean()),
        float(grey.std()),
        float((red - blue).mean()),
        float(spread.mean()),
        math.sqrt(bends / (_power(across) + _power(down) + 1e-3)),
        float(speckle[: math.ceil(0.7 * len(speckle))].mean()),
        math.log2(math.prod(size)),
        math.log2(size.width / size.height),
    )


def _power(values: NDArray[np.float32]) -> float:
    return float(np.square(values).mean())
