"""Reading a frame of any size as overlapping windows of the model's size.

The finest level has the contract's scale. Each further one is a quarter of the last, for defects
larger than a window, and the coarsest is the whole frame in one window.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from vitfit.contract import Contract
from vitfit.geometry import Size
from vitfit.images.decode import Box, Decoded
from vitfit.images.framing import scaled_by, scaled_size
from vitfit.images.preprocess import Pixels, blank, resized_pixels

_LEVEL_STEP = 4


def levels(frame: Size, contract: Contract) -> list[Size]:
    """The frame's size at each level, the finest first."""
    assert contract.windows, "only a model of windows has levels"
    whole, scale = scaled_size(frame, contract), contract.windows.scale
    found = [scaled_by(frame, scale)]
    while max(frame) * (scale := scale / _LEVEL_STEP) > 2 * max(whole):
        found.append(scaled_by(frame, scale))
    return [*found, whole]


class Level(NamedTuple):
    size: Size
    source: Decoded
    """The frame, with no more pixels than it takes to give that size."""


def pyramid(decoded: Decoded, contract: Contract) -> list[Level]:
    """The finest level first. Each is made from the last, so all cost little more than one."""
    found: list[Level] = []
    for size in levels(decoded.size, contract):
        finer = found[-1].source if found and found[-1].size >= size else decoded
        found.append(Level(size, finer.reduced_for(size)))
    return found


def starts(length: int, window: int, overlap: int) -> list[int]:
    """Where windows begin along one side: evenly spread, or one around a side that is shorter."""
    if length <= window:
        return [-((window - length) // 2)]
    count = math.ceil((length - overlap) / (window - overlap))
    return [round(step * (length - window) / (count - 1)) for step in range(count)]


def window_boxes(frame: Size, contract: Contract) -> tuple[Box, ...]:
    """Every window in fractions of the frame: the whole frame first, and the finest level last."""
    sizes = reversed(levels(frame, contract))
    return tuple(box for size in sizes for box in _boxes_over(size, contract))


def _boxes_over(level: Size, contract: Contract) -> list[Box]:
    assert contract.windows, "only a model of windows has levels"
    (height, width), (down, across), overlap = contract.size, level, contract.windows.overlap
    return [
        Box(left / across, top / down, (left + width) / across, (top + height) / down)
        for top, left in product(starts(down, height, overlap), starts(across, width, overlap))
    ]


@dataclass(frozen=True)
class WindowPixels(Sequence[Pixels]):
    """Each window is cut when it is asked for, so that memory holds little but the frame."""

    windows: Sequence[tuple[Level, Box]]
    contract: Contract

    @classmethod
    def of(cls, coarsest_first: Iterable[Level], contract: Contract) -> "WindowPixels":
        boxes = ((level, _boxes_over(level.size, contract)) for level in coarsest_first)
        return cls([(level, box) for level, own in boxes for box in own], contract)

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: Any) -> Any:
        (level, box), (height, width) = self.windows[index], self.contract.size
        inside = Box(*np.clip(box, 0, 1).tolist())
        size = Size(
            max(round(height * inside.height / box.height), 1),
            max(round(width * inside.width / box.width), 1),
        )
        pixels = resized_pixels(level.source.part(inside), size, self.contract)
        if size == self.contract.size:
            return pixels
        top = round(height * (inside.top - box.top) / box.height)
        left = round(width * (inside.left - box.left) / box.width)
        window = blank(self.contract)
        window[top : top + size.height, left : left + size.width] = pixels
        return window
