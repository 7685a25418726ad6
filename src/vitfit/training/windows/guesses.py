"""Marks that a model guessed, for defective images that came with a label alone."""

from collections.abc import Iterable, Sequence

import numpy as np

from vitfit.contract import Contract
from vitfit.data.marks import Mark
from vitfit.geometry import Grid, Size
from vitfit.images.decode import Box
from vitfit.pipeline import Result
from vitfit.runtime import Floats
from vitfit.training.windows.reading import defect_evidence

Guessed = tuple[str, float, float, float, float]
"""A class and a box in pixels, as plain values that a run's state can hold."""
_MOST_PATCHES = 6
_NEARLY_BEST = 1.5
"""In log-odds."""


class Guess(Mark):
    """One patch that probably shows the defect. It says nothing about the other patches."""


def are_guessed(marks: Sequence[Mark]) -> bool:
    return any(isinstance(mark, Guess) for mark in marks)


def as_marks(guessed: Iterable[Guessed]) -> tuple[Mark, ...]:
    boxes = ((label, Box(*edges)) for label, *edges in guessed)
    return tuple(Guess(label, box, box.width * box.height) for label, box in boxes)


def best_patches(
    label: str, odds: Floats, places: Sequence[int], windows: Sequence[Box], grid: Grid, size: Size
) -> list[Guessed]:
    """The patches with nearly the best `odds`. `places` count through the grids of `windows`."""
    order, found = np.argsort(-odds)[:_MOST_PATCHES], []
    for at in order[odds[order] >= odds.max() - _NEARLY_BEST]:
        view, row, column = map(int, np.unravel_index(places[at], (len(windows), *grid)))
        window = windows[view]
        height, width = window.height / grid.rows, window.width / grid.columns
        top, left = window.top + row * height, window.left + column * width
        if 0 <= top + height / 2 <= 1 and 0 <= left + width / 2 <= 1:
            across, down = size.width, size.height
            found.append(
                (label, left * across, top * down, (left + width) * across, (top + height) * down)
            )
    return found


def guessed_from(result: Result, labels: Iterable[str], contract: Contract) -> list[Guessed]:
    """Where a model of windows sees each of a frame's labels; nothing unless it sees them all."""
    assert contract.grid, "windows are read by plain transformers"
    found = []
    for label in labels:
        odds = defect_evidence(result, contract, label).ravel()
        if odds.max() < 0:
            return []
        views = result.views
        found += best_patches(label, odds, range(len(odds)), views.boxes, contract.grid, views.size)
    return found
