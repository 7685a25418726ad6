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
from vitfit.images.decode import Box
from vitfit.images.headers import open_header

_JOINED_SHARE, _JOINED_PIXELS = 0.02, (3, 16)
"""Specks are one mark if they lie within this share of a side, kept within these pixels."""
_FEW_LEVELS = 16
_PLAIN_MODES = {"1": "L", "PA": "RGBA", "CMYK": "RGB", "YCbCr": "RGB"}
_VOID = (224, 224, 192, 255)
"""Pascal VOC's colour for the uncertain border around an object."""


@dataclass(frozen=True)
class Legend:
    """The class of each value of a mask. That of the background is empty."""

    file: Path
    indices: dict[int, str]
    colours: dict[int, str]
    """By 0xRRGGBB."""


@dataclass(frozen=True)
class MaskFile:
    path: Path
    legend: Legend | None = None
    label: str = ""
    """The class of what it marks, where there is no legend."""

    def marks(self, frame: Frame) -> list[Mark]:
        values, indices = _read(self.path)
        classes = self._classes(self.legend, values, indices) if self.legend else None
        marks = []
        for label, stored in (classes or {self.label: _foreground(values, self.path)}).items():
            marked = laid_on(stored, frame, str(self.path))
            marks += [mark_of(label, *piece, marked.shape, frame) for piece in _pieces(marked)]
        return marks

    def _classes(
        self, legend: Legend, values: NDArray[Any], indices: NDArray[Any] | None
    ) -> dict[str, NDArray[np.bool_]]:
        """Where each class of the legend is: by colour, or else by index."""
        grey = values.shape[2] < 3 or (values[..., :1] == values[..., :3]).all()
        rgb = values[..., [0, 0, 0] if grey else [0, 1, 2]].astype(np.int32)
        readings = [(legend.colours, rgb[..., 0] << 16 | rgb[..., 1] << 8 | rgb[..., 2])]
        if indices is not None or grey:
            readings.append((legend.indices, values[..., 0] if indices is None else indices))
        classes = set(legend.indices.values()) - {""}
        for names, codes in readings:
            present = np.unique(codes).tolist()
            unknown = [code for code in present if code and code not in names]
            if names and not unknown:
                return {
                    name: np.isin(codes, [code for code in present if names.get(code) == name])
                    for name in sorted(classes)
                }
        if len(classes) == 1:
            return {classes.pop(): _foreground(values, self.path)}
        value = f"index {unknown[0]}" if len(readings) > 1 else f"colour #{unknown[0]:06x}"
        raise InputError(
            f"{self.path} has {value}, which {legend.file} does not name: add it there, or save "
            "the mask as PNG, without smoothing"
        )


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


def _read(path: Path) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Height x width x bands as they are stored, and the indices if the file has a palette."""
    with open_header(path) as header:
        image, turn = header.pixels, header.orientation
        if not isinstance(image, Image.Image):
            return upright(image().values, turn), None
        if image.mode != "P":
            plain = image.convert(_PLAIN_MODES.get(image.mode, image.mode))
            return upright(np.atleast_3d(np.asarray(plain)), turn), None
        colours, indices = np.array(image.convert("RGBA")), np.array(image)
    void = (colours == _VOID).all(axis=2)
    colours[void, :3] = indices[void] = 0
    # Without black or transparency, the background is the palette's first colour.
    if colours[..., :3].any(axis=2).all() and colours[..., 3].all():
        colours[indices == 0, :3] = 0
    return upright(colours, turn), upright(indices, turn)


def _foreground(values: NDArray[Any], path: Path) -> NDArray[np.bool_]:
    lossy = path.suffix.lower() in (".jpg", ".jpeg")
    bands = list(np.moveaxis(values, 2, 0))
    alpha = bands.pop() if len(bands) in (2, 4) else None
    levels = np.maximum.reduce(bands)
    if alpha is not None and alpha.min() < alpha.max():
        levels = alpha
    elif alpha is not None and not alpha.any():
        return np.zeros(levels.shape, np.bool_)
    shown = levels[levels > 0]
    # A few levels are classes. Many are soft edges, or the noise of JPEG.
    if not shown.size or (not lossy and len(np.unique(shown)) <= _FEW_LEVELS):
        return np.asarray(levels > 0)
    return np.asarray(levels > shown.max() / 2)
