"""Where the defects are: boxes, polygons and the pieces of masks, all as one type."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from vitfit.geometry import Size
from vitfit.images.decode import Box

if TYPE_CHECKING:
    from vitfit.data.dataset import Dataset


class Bitmap(NamedTuple):
    """The part of a mask that lies in a mark's box, compressed."""

    size: Size
    packed: bytes

    @classmethod
    def of(cls, marked: NDArray[np.bool_]) -> Self:
        return cls(Size(*marked.shape), zlib.compress(np.packbits(marked).tobytes(), 1))

    def pixels(self) -> NDArray[np.bool_]:
        bits = np.frombuffer(zlib.decompress(self.packed), np.uint8)
        return np.unpackbits(bits, count=math.prod(self.size)).reshape(self.size).view(np.bool_)


@dataclass(frozen=True, slots=True)
class Mark:
    """One defect, in pixels of the upright image."""

    label: str
    box: Box
    area: float
    bitmap: Bitmap | None = field(default=None, repr=False)
    polygons: tuple[bytes, ...] = field(default=(), repr=False)
    """The x and y of each one's corners, as float32."""

    @property
    def outlined(self) -> bool:
        """Whether its shape is known. Much of a plain box may be background."""
        return bool(self.bitmap or self.polygons)


def find_marks(dataset: "Dataset") -> Sequence[tuple[Mark, ...]]:
    """Each image's marks, which were read with the data set. An unmarked image has none."""
    return dataset.marks or ((),) * len(dataset)


def draw_marks(marks: Sequence[Mark], image: Size, out: Size) -> NDArray[np.uint8 | np.uint16]:
    """A map of the whole image at size `out`, in which 0 is background and i + 1 is `marks[i]`.

    A mark takes every pixel that it touches, so a thin one stays visible. Where marks overlap,
    the smaller lies on top.
    """
    drawn = np.zeros(out, np.uint8 if len(marks) < 256 else np.uint16)
    down, across = out.height / image.height, out.width / image.width
    for index, mark in sorted(enumerate(marks), key=lambda pair: -pair[1].area):
        left, top, right, bottom = mark.box
        rows = _span(top * down, bottom * down, out.height)
        columns = _span(left * across, right * across, out.width)
        window = drawn[rows, columns]
        if mark.bitmap:
            touched = _resampled(mark.bitmap.pixels(), top * down, bottom * down, rows)
            window[_resampled(touched.T, left * across, right * across, columns).T] = index + 1
        elif mark.polygons:
            canvas = Image.new("1", window.shape[::-1])
            for polygon in mark.polygons:
                corners = np.frombuffer(polygon, np.float32).reshape(-1, 2) * (across, down)
                corners = np.floor(corners - (columns.start, rows.start))
                inside = corners.clip(0, np.subtract(canvas.size, 1))
                ImageDraw.Draw(canvas).polygon(inside.ravel().tolist(), fill=1, outline=1)
            window[np.asarray(canvas)] = index + 1
        else:
            window[:] = index + 1
    return drawn


_SLACK = 1e-4
"""Of a pixel. An edge that floating point puts just past a pixel's border does not touch it."""


def _span(start: float, stop: float, limit: int) -> slice:
    """The pixels that a stretch touches: at least one."""
    first = min(max(math.floor(start + _SLACK), 0), limit - 1)
    return slice(first, min(max(math.ceil(stop - _SLACK), first + 1), limit))


def _resampled(
    marked: NDArray[np.bool_], start: float, stop: float, rows: slice
) -> NDArray[np.bool_]:
    """For each of `rows`, what is marked in any row of `marked`, laid from `start` to `stop`."""
    borders = (np.arange(rows.start, rows.stop + 1) - start) * len(marked) / (stop - start)
    firsts = np.floor(borders[:-1] + _SLACK).astype(int).clip(0, len(marked) - 1)
    lasts = (np.ceil(borders[1:] - _SLACK).astype(int) - 1).clip(firsts, len(marked) - 1)
    return np.logical_or.reduceat(marked, firsts) | marked[lasts]  # type: ignore[no-any-return]
