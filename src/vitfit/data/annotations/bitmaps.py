"""Masks, as files in the many ways that tools save them, and their connected pieces."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vitfit.data.annotations.shapes import Frame
from vitfit.data.marks import Bitmap, Mark
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images.decode import Box, open_picture
from vitfit.images.headers import open_header

_JOINED_SHARE, _JOINED_PIXELS = 0.02, (3, 16)
"""Specks are one mark if they lie within this share of a side, kept within these pixels."""
_FEW_LEVELS = 16
_VOID = (224, 224, 192, 255)
"""Pascal VOC's colour for the uncertain border around an object."""


@dataclass(frozen=True)
class MaskFile:
    path: Path
    label: str = ""

    def marks(self, frame: Frame) -> list[Mark]:
        values = _read(self.path)
        marked = laid_on(_foreground(values), frame, str(self.path))
        return [mark_of(self.label, *piece, marked.shape, frame) for piece in _pieces(marked)]


def laid_on(marked: NDArray[Any], frame: Frame, source: str) -> NDArray[Any]:
    """A mask turned as its image is, if it was drawn on the image as that is stored."""
    size = Size(*marked.shape[:2])
    if frame.is_stored_as(size):
        return upright(marked, frame.orientation)
    if size[::-1] == frame.size and not frame.is_like(size):
        raise InputError(f"{source} is {size.spelled()}, and {frame.name} is turned the other way")
    return marked


def upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    values = values.swapaxes(0, 1) if orientation > 4 else values
    down, across = (-1 if orientation in turns else 1 for turns in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return values[::down, ::across]


def mark_of(
    label: str,
    marked: NDArray[np.bool_],
    corner: tuple[int, int],
    of: tuple[int, ...],
    frame: Frame,
) -> Mark:
    """`marked` is the part at row and column `corner` of a mask whose shape is `of`."""
    rows, columns = _extent(marked)
    top, left = corner[0] + rows.start, corner[1] + columns.start
    marked = marked[rows, columns]
    down, across = frame.size.height / of[0], frame.size.width / of[1]
    height, width = marked.shape
    box = Box(left * across, top * down, (left + width) * across, (top + height) * down)
    return Mark(label, box, int(marked.sum()) * down * across, Bitmap.of(marked))


def _extent(marked: NDArray[np.bool_]) -> tuple[slice, slice]:
    rows, columns = (np.flatnonzero(marked.any(axis=axis)).tolist() for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def _pieces(marked: NDArray[np.bool_]) -> list[tuple[NDArray[np.bool_], tuple[int, int]]]:
    """Each connected piece, with the row and column at which it lies."""
    from scipy import ndimage

    if not marked.any():
        return []
    gap = int(np.clip(_JOINED_SHARE * math.sqrt(marked.size), *_JOINED_PIXELS))
    rows, columns = _extent(marked)
    marked = marked[rows, columns]
    numbers = ndimage.label(ndimage.maximum_filter(marked, gap), np.ones((3, 3)))[0] * marked
    return [
        (numbers[down, across] == number, (rows.start + down.start, columns.start + across.start))
        for number, (down, across) in enumerate(ndimage.find_objects(numbers), 1)
    ]


def _read(path: Path) -> NDArray[Any]:
    """Height x width x bands, as the values are stored. An index stands for a palette's colour."""
    with open_header(path) as header:
        image = header.pixels
        if not isinstance(image, Image.Image):
            return upright(image().values, header.orientation)
        if image.mode in ("P", "PA"):
            values = np.array(image.convert("RGBA"))
            values[(values == _VOID).all(axis=2), :3] = 0
            # Without black or transparency, the background is the palette's first colour.
            if values[..., :3].any(axis=2).all() and values[..., 3].all():
                values = np.atleast_3d(np.asarray(image))[..., :1]
        elif image.mode in ("CMYK", "YCbCr", "LAB"):
            return np.asarray(open_picture(path))
        else:
            values = np.atleast_3d(np.asarray(image.convert("L") if image.mode == "1" else image))
    return upright(values, header.orientation)


def _foreground(values: NDArray[Any]) -> NDArray[np.bool_]:
    bands = list(np.moveaxis(values, 2, 0))
    alpha = bands.pop() if len(bands) in (2, 4) else None
    levels = np.maximum.reduce(bands)
    if alpha is not None and alpha.min() < alpha.max():
        levels = alpha
    elif alpha is not None and not alpha.any():
        return np.zeros(levels.shape, np.bool_)
    shown = levels[levels > 0]
    # A few levels are classes. Many are soft edges, or the noise of JPEG.
    if len(np.unique(shown)) <= _FEW_LEVELS:
        return np.asarray(levels > 0)
    return np.asarray(levels > shown.max() / 2)
