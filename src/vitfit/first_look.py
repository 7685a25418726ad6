"""Looking twice: a small network scores a frame, and picks the windows for the encoder."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Protocol

import numpy as np

from vitfit.contract import Contract, FirstLook
from vitfit.geometry import Size
from vitfit.images.decode import Box
from vitfit.images.preprocess import Pixels, resized_pixels
from vitfit.images.views import Views
from vitfit.images.windows import Level, WindowPixels, starts
from vitfit.runtime import Floats

CELL = 16
"""The side, in the model's pixels, of the square that each of the network's scores is about."""
ALL_READ_UP_TO = 8
"""A frame of so few windows would gain little, so all of them are read."""
_FEWEST = 3
"""The best windows are read whatever they score, so that a good frame has a score too."""
_TILE, _TILE_OVERLAP = Size(512, 1024), 2 * CELL


class Screen(Protocol):
    """The small network, ready to run."""

    grey: bool
    """Whether it reads one grey channel, and not the model's own channels."""

    def run(self, pixels: Pixels) -> Floats:
        """H x W x C bytes -> the log-odds of a defect in each cell."""

    def single_threaded(self) -> "Screen": ...


def window_scores(screen: Screen, windows: WindowPixels) -> Floats:
    """The best cell of each window. The view of the whole frame scores infinity."""
    contract, scores = windows.contract, [math.inf]
    if screen.grey:
        contract = contract.model_copy(update={"channel_order": "grey"})
    cells: dict[Size, Floats] = {}
    for level, box in windows.windows[1:]:
        if level.size not in cells:
            cells[level.size] = _cell_scores(screen, level, contract)
        down, across = (side / CELL for side in level.size)
        rows = slice(max(round(box.top * down), 0), max(round(box.bottom * down), 1))
        columns = slice(max(round(box.left * across), 0), max(round(box.right * across), 1))
        scores.append(cells[level.size][rows, columns].max(initial=-math.inf))
    return np.array(scores, np.float32)


def chosen_windows(scores: Floats, look: FirstLook) -> list[int]:
    """The indices, in order, of the windows that deserve the encoder."""
    count = len(scores)
    if count > ALL_READ_UP_TO:
        count = max(int((scores >= look.threshold).sum()), _FEWEST)
    return sorted(np.argsort(-scores, kind="stable")[: min(count, look.most or count)].tolist())


def looked_over(views: Views, screen: Screen | None, look: FirstLook | None) -> Views:
    """`views` less the windows that the first look clears."""
    if not (screen and look and isinstance(views.pixels, WindowPixels)):
        return views
    if len(views.pixels) <= min(ALL_READ_UP_TO, look.most or ALL_READ_UP_TO):
        return views
    return only(views, chosen_windows(window_scores(screen, views.pixels), look))


def only(views: Views, kept: Sequence[int]) -> Views:
    assert isinstance(views.pixels, WindowPixels), "only windows can be left out"
    windows = WindowPixels([views.pixels.windows[at] for at in kept], views.pixels.contract)
    return Views(windows, tuple(views.boxes[at] for at in kept), views.size)


def _cell_scores(screen: Screen, level: Level, contract: Contract) -> Floats:
    """A level is scored in tiles, so that memory does not grow with the frame."""
    (height, width), tile = level.size, Size(*map(min, level.size, _TILE))
    cells = np.full((math.ceil(height / CELL), math.ceil(width / CELL)), -np.inf, np.float32)
    corners = (starts(*sides, _TILE_OVERLAP) for sides in zip(level.size, tile, strict=True))
    for top, left in product(*corners):
        bottom, right = top + tile.height, left + tile.width
        part = level.source.part(Box(left / width, top / height, right / width, bottom / height))
        found = screen.run(resized_pixels(part, tile, contract))
        place = cells[round(top / CELL) :, round(left / CELL) :][: len(found), : found.shape[1]]
        np.maximum(place, found[: len(place), : place.shape[1]], out=place)
    return cells
