"""Pictures with more than eight bits or more than three bands, brought to eight bits a band."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vitfit.contract import SampleRange, Scale
from vitfit.images.scale import ROWS_AT_ONCE, Extent, extent_of, least_depth, shared_range, window

__all__ = ["Alpha", "Samples", "shared_range"]

Alpha = Literal["none", "straight", "premultiplied"]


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

    @property
    def open_range(self) -> Extent | None:
        """What the values span, if they hold more than eight bits."""
        data = self._first(self._data_bands)
        if data.values.dtype == np.uint8 or data._is_widened:
            return None
        return data._extent._replace(stated_white=self.white or 0)

    def bands(self, known: SampleRange | None) -> tuple[Image.Image, ...]:
        """Every band as data, on one scale."""
        return tuple(Image.fromarray(band) for band in np.moveaxis(self._levels(known), 2, 0))

    def picture(self, known: SampleRange | None) -> Image.Image:
        """The first three bands as colour, or the first as grey, with the file's alpha."""
        colours = 3 if self._data_bands >= 3 else 1
        levels = self._first(colours)._levels(known)
        levels = 255 - levels if self.negative else levels
        mode = "RGB" if colours == 3 else "L"
        if self.alpha != "none":
            opacity = replace(self, values=self.values[..., -1:])
            levels = np.dstack([levels, opacity._levels((0, 0))])
            mode += "A" if self.alpha == "straight" else "a"
        return Image.frombytes(mode, levels.shape[1::-1], levels.tobytes())

    def _levels(self, known: SampleRange | None) -> NDArray[np.uint8]:
        if self.values.dtype == np.uint8 and self.white is None:
            return self.values
        scale = self._scale(known)
        levels = np.empty(self.values.shape, np.uint8)
        for top in range(0, len(levels), ROWS_AT_ONCE):
            rows = np.nan_to_num(self.values[top : top + ROWS_AT_ONCE].astype(np.float32))
            rows = rows.clip(scale.black, scale.white) - scale.black
            levels[top : top + ROWS_AT_ONCE] = (rows * (255 / (scale.white - scale.black))).round()
        return levels

    def _scale(self, known: SampleRange | None) -> Scale:
        # A flat frame has each byte twice by chance, once in 257 values.
        if self._is_widened and not (isinstance(known, Scale) and np.ptp(self._extent[:2]) == 0):
            return Scale(black=0, white=65535)
        if isinstance(known, Scale):
            depth = known.stated_white or least_depth(0, known.white).white
            if self.white in (None, depth):
                return known
        floats = self.values.dtype.kind == "f"
        if self.white:
            natural = Scale(black=0, white=self.white)
        else:
            natural = least_depth(*self._extent[:2], floats=floats)
        if known is None:
            low, high, *_ = self._extent
            narrow = 0 < high - low < (natural.white - natural.black) / 16
            # A picture that is merely dark stays dark. Degrees and metres have no natural tones.
            measured = floats and max(high, -low) >= 2 and not high.is_integer()
            return window(low, high) if narrow and (low > high - low or measured) else natural
        if isinstance(known, Scale) or self.white or natural.white - natural.black < 2:
            return natural
        # A bare range is a least depth, which only a file that is deeper as a whole may exceed.
        low, high = min(natural.black, known[0]), known[1]
        if (self.values > least_depth(low, high).white).mean() > 0.01:
            high = max(high, self._extent.high)
        return least_depth(low, high)

    @property
    def _data_bands(self) -> int:
        return int(self.values.shape[2]) - (self.alpha != "none")

    def _first(self, count: int) -> "Samples":
        whole = count == self.values.shape[2]
        return self if whole else replace(self, values=self.values[..., :count], alpha="none")

    @cached_property
    def _extent(self) -> Extent:
        return extent_of(self.values)

    @cached_property
    def _is_widened(self) -> bool:
        """Editors save eight bits as sixteen by writing each byte twice."""
        plain = self.values.dtype == np.uint16 and not self.white
        return plain and not any((row % 257).any() for row in self.values)
