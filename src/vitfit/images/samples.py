"""Pictures with more than eight bits or more than three bands, brought to eight bits a band."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vitfit.contract import SampleRange
from vitfit.progress import log

Alpha = Literal["none", "straight", "premultiplied"]

_ROWS_AT_ONCE = 256
_STRAY_SHARE = 0.02

# libpng remarks on every interlaced file, though it decodes them rightly.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Samples:
    values: NDArray[Any]
    """H x W x bands, as stored."""
    alpha: Alpha = "none"
    """What the file says of its last band."""
    white: float | None = None
    """The brightest possible value, if the file states it."""
    negative: bool = False
    """Whether zero is white."""

    @cached_property
    def open_range(self) -> SampleRange | None:
        """What the values span, if the file leaves open which value is white."""
        if self.white or self.values.dtype == np.uint8:
            return None
        low, high = _span(self._without_alpha())
        return None if _is_unit(self.values, low, high) or _is_widened(self.values) else (low, high)

    def bands(self, known: SampleRange | None) -> tuple[Image.Image, ...]:
        """Every band as data, on one scale that also holds the `known` range."""
        levels = _eight_bits(self.values, self.white, known)
        return tuple(Image.fromarray(band) for band in np.moveaxis(levels, 2, 0))

    def picture(self, known: SampleRange | None) -> Image.Image:
        """The first three bands as colour, or the first as grey, with the file's alpha."""
        colours = 3 if self._without_alpha().shape[2] >= 3 else 1
        levels = _eight_bits(self.values[..., :colours], self.white, known)
        levels = 255 - levels if self.negative else levels
        mode = "RGB" if colours == 3 else "L"
        if self.alpha != "none":
            levels = np.dstack([levels, _eight_bits(self.values[..., -1:], self.white, None)])
            mode += "A" if self.alpha == "straight" else "a"
        return Image.frombytes(mode, levels.shape[1::-1], levels.tobytes())

    def _without_alpha(self) -> NDArray[Any]:
        return self.values if self.alpha == "none" else self.values[..., :-1]


def png_reader(file: IO[bytes]) -> Callable[[], Samples]:
    """For 16-bit PNG, of which Pillow clips grey and drops the low byte of colour."""

    def read() -> Samples:
        from imagecodecs import png_decode

        file.seek(0)
        values = np.atleast_3d(png_decode(file.read()))
        return Samples(values, "straight" if values.shape[2] in (2, 4) else "none")

    return read


def shared_range(ranges: Sequence[SampleRange]) -> SampleRange | None:
    """The range of a set of files. A stray few of greater depth do not darken all the others."""
    if not ranges:
        return None
    lows, highs = np.sort(ranges, axis=0).T.tolist()
    strays = int(_STRAY_SHARE * len(ranges))
    low, high = lows[strays], highs[-1 - strays]
    if dark := sum(0 < each < high / 15 for each in highs):
        log.warning(
            "%d of %d images of over eight bits stay far below %g, and are read as dark scenes: "
            "if they come from a camera with fewer bits, convert all of them to one depth",
            *(dark, len(highs), high),
        )
    return low, high


def _eight_bits(
    values: NDArray[Any], white: float | None, known: SampleRange | None
) -> NDArray[np.uint8]:
    if values.dtype == np.uint8 and white is None:
        return values
    black, reach = (0.0, white) if white else _scale(values, known)
    levels = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), _ROWS_AT_ONCE):
        rows = np.nan_to_num(values[top : top + _ROWS_AT_ONCE].astype(np.float32))
        rows = (rows.clip(black, black + reach) - black) * (255 / reach)
        levels[top : top + _ROWS_AT_ONCE] = rows.round()
    return levels


def _scale(values: NDArray[Any], known: SampleRange | None) -> tuple[float, float]:
    """Black, and how far above it white is.

    Sensors write 10, 12 or 14 bits into a 16-bit file, so this is the least even depth that fits.
    One file cannot tell that from a dark scene, but the `known` range of its kind can.
    """
    low, high = _span(values)
    if _is_unit(values, low, high):
        return low, 1.0
    if _is_widened(values):
        return 0.0, 65535.0
    if known:
        low, high = min(low, known[0]), max(high, known[1])
    bits = max(8, int(high - low).bit_length())
    return low, 2.0 ** (bits + bits % 2) - 1


def _span(values: NDArray[Any]) -> SampleRange:
    """It always includes zero."""
    finite = np.isfinite(values) if values.dtype.kind == "f" else True
    return float(values.min(initial=0, where=finite)), float(values.max(initial=0, where=finite))


def _is_unit(values: NDArray[Any], low: float, high: float) -> bool:
    """Float pictures run from 0 to 1, give or take some overshoot."""
    return values.dtype.kind == "f" and high - low < 2


def _is_widened(values: NDArray[Any]) -> bool:
    """Editors save eight bits as sixteen by writing each byte twice."""
    return values.dtype == np.uint16 and not any((row % 257).any() for row in values)
