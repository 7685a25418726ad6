"""What a file says about an image, before it is checked against the image itself."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vitfit.data.marks import Mark
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images.decode import Box

_ROUNDING = 2.0
"""Pixels by which a mark may pass the image's edge."""
_FRACTION_ROUNDING = 0.001
"""The same for a mark in fractions of the image, which may have only three decimals."""
_ASPECT_TOLERANCE = 0.02


@dataclass(frozen=True)
class Frame:
    """The image that an annotation is laid on."""

    name: str
    size: Size
    """Upright."""
    orientation: int
    """From EXIF."""

    def is_stored_as(self, size: Size) -> bool:
        """Whether `size` has the shape of the image before EXIF turns it, and not after."""
        return self.orientation > 4 and self.is_like(Size(*size[::-1])) and not self.is_like(size)

    def is_like(self, size: Size) -> bool:
        stretch = size.width * self.size.height / (size.height * self.size.width)
        return abs(stretch - 1) <= _ASPECT_TOLERANCE


class Annotation(Protocol):
    @property
    def label(self) -> str: ...

    def marks(self, frame: Frame) -> list[Mark]:
        """Raises InputError if it does not fit. A mark whose class is not stated has label ""."""


@dataclass(frozen=True)
class Fault:
    """An entry that cannot be read. It is reported together with every other."""

    message: str
    label: str = ""

    def marks(self, frame: Frame) -> list[Mark]:
        raise InputError(self.message)


@dataclass(frozen=True)
class Shape:
    """A box or polygons."""

    source: str
    """The file and the place in it, for messages."""
    label: str
    rings: tuple[ArrayLike, ...]
    """The x and y of each polygon's corners, or of two opposite corners of a box."""
    outlined: bool = False
    canvas: Size | None = None
    """The size that the file states for the image."""
    in_fractions: bool = False

    def marks(self, frame: Frame) -> list[Mark]:
        limits = np.array(frame.size[::-1])
        rings = [self._upright(ring, frame) for ring in self.rings]
        corners = np.concatenate(rings)
        if not corners.size or not np.isfinite(corners).all():
            raise InputError(f"{self.source} has a mark without coordinates: mend or remove it")
        low, high = corners.min(axis=0), corners.max(axis=0)
        slack = np.maximum(_ROUNDING, self.in_fractions * _FRACTION_ROUNDING * limits)
        if not ((low >= -slack) & (high <= limits + slack)).all():
            raise InputError(
                f"{self.source} has a mark from ({low[0]:.0f}, {low[1]:.0f}) to ({high[0]:.0f}, "
                f"{high[1]:.0f}), outside {frame.name}, which is {frame.size.spelled()}: "
                "move it inside"
            )
        # A point or a level line is given the one pixel that it lies in.
        low = low.clip(0, limits - 1)
        box = Box(*low.tolist(), *high.clip(low + 1, limits).tolist())
        if not self.outlined:
            return [Mark(self.label, box, box.width * box.height)]
        area = max(sum(map(_area, rings)), box.width, box.height)
        polygons = tuple(ring.clip(0, limits).astype(np.float32).tobytes() for ring in rings)
        return [Mark(self.label, box, area, polygons=polygons)]

    def _upright(self, ring: ArrayLike, frame: Frame) -> NDArray[np.float64]:
        points, canvas = np.asarray(ring, np.float64).reshape(-1, 2), self.canvas
        if self.in_fractions:
            return points * frame.size[::-1]
        if canvas is None or canvas == frame.size:
            return points
        points = points / canvas[::-1]
        if frame.is_stored_as(canvas):
            flipped = (frame.orientation in (6, 7), frame.orientation in (7, 8))
            points = np.where(flipped, 1 - points[:, ::-1], points[:, ::-1])
        elif not frame.is_like(canvas):
            raise InputError(
                f"{self.source} is for an image {canvas.spelled()}, and {frame.name} is "
                f"{frame.size.spelled()}"
            )
        return points * frame.size[::-1]


def _area(ring: NDArray[np.float64]) -> float:
    x, y = ring.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2
