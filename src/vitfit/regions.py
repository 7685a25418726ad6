"""Where the evidence lies: each patch's log-odds of a defect, and the regions that they form."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from vitfit.contract import Contract
from vitfit.images.decode import Box
from vitfit.images.views import Views
from vitfit.runtime import Floats, Outputs
from vitfit.task import Answer, Region, task_of

_FAINTEST = math.log(1 / 3)
"""In log-odds. Weaker evidence makes no region, unless it is what decided the answer."""
_MOST_PATCHES, _MOST_REGIONS = 20_000, 100
_FINEST_BONUS = 1.5
"""In log-odds. Where two levels see one defect, the finer draws the closer box."""
_SAME_DEFECT = 0.3


class _Patch(NamedTuple):
    odds: float
    label: int
    box: Box


def shown_classes(answer: Answer, contract: Contract) -> list[int]:
    """The classes whose evidence is worth showing: every defect, or else the answer's own."""
    if contract.normal is None and answer.labels is None:
        return [int(answer.probabilities.argmax()) if answer.index is None else answer.index]
    return [index for index, label in enumerate(contract.labels) if label != contract.normal]


def view_odds(logits: Floats, classes: Sequence[int], contract: Contract) -> Floats:
    """Views x `classes`: log-odds against the normal class, or without one against all others."""
    if contract.normal is None:
        log_odds = task_of(contract).decision.log_odds
        return np.stack([log_odds(logits, index, contract) for index in classes], axis=1)
    odds: Floats = logits[:, classes] - logits[:, [contract.labels.index(contract.normal)]]
    return odds


def patch_odds(outputs: Outputs, classes: Sequence[int], contract: Contract) -> Floats:
    """Views x `classes` x rows x columns. A view's best patch has the view's calibrated odds."""
    evidence = outputs["heatmap"][:, classes]
    behind = evidence - evidence.max(axis=(2, 3), keepdims=True)
    odds: Floats = view_odds(outputs["logits"], classes, contract)[..., None, None] + behind
    return odds


def find_regions(
    views: Views, outputs: Outputs, answer: Answer, contract: Contract
) -> tuple[Region, ...]:
    """Connected patches with evidence, the strongest first."""
    classes = shown_classes(answer, contract)
    odds = patch_odds(outputs, classes, contract)
    strongest, (rows, columns) = odds.max(axis=1), odds.shape[2:]
    best = float(strongest.max())
    nothing = answer.label == contract.normal or answer.labels == ()
    least = _FAINTEST if nothing else min(_FAINTEST, best - 1)
    if contract.normal is None and answer.labels is None:
        least = best - 2  # Every patch has odds of some class, so only the best say where it is.
    places = np.argwhere(strongest >= least)
    places = places[np.argsort(-strongest[*places.T])[:_MOST_PATCHES]]
    labels, levels = odds.argmax(axis=1), dict[float, dict[tuple[int, int], list[_Patch]]]()
    for view, row, column in places.tolist():
        frame = views.boxes[view]
        height, width = frame.height / rows, frame.width / columns
        top, left = frame.top + row * height, frame.left + column * width
        box = Box(max(left, 0), max(top, 0), min(left + width, 1), min(top + height, 1))
        if box.height > 0 and box.width > 0:
            patch = _Patch(float(strongest[view, row, column]), labels[view, row, column], box)
            cell = (math.floor(top / height + 0.501), math.floor(left / width + 0.501))
            levels.setdefault(round(height, 7), {}).setdefault(cell, []).append(patch)
    found = [
        (whole.odds + _FINEST_BONUS * (level == min(levels)), whole)
        for level, cells in levels.items()
        for whole in map(_joined, _components(cells))
    ]
    kept: list[_Patch] = []
    for _, whole in sorted(found, reverse=True):
        if len(kept) < _MOST_REGIONS and not any(_overlap(whole.box, k.box) for k in kept):
            kept.append(whole)
    scale = (*views.size[::-1], *views.size[::-1])
    return tuple(
        Region(
            contract.labels[classes[each.label]],
            (1 + math.tanh(each.odds / 2)) / 2,
            Box(*(round(edge * side) for edge, side in zip(each.box, scale, strict=True))),
        )
        for each in sorted(kept, reverse=True)
    )


def _components(cells: dict[tuple[int, int], list[_Patch]]) -> Iterator[list[_Patch]]:
    """The patches of each set of touching cells. SciPy's would take longer to import than a run."""
    while cells:
        waiting, patches = [next(iter(cells))], []
        while waiting:
            row, column = waiting.pop()
            if found := cells.pop((row, column), None):
                patches += found
                waiting += product(range(row - 1, row + 2), range(column - 1, column + 2))
        yield patches


def _joined(patches: list[_Patch]) -> _Patch:
    """The best patch, with a box around all that have at least half of its evidence."""
    best = max(patches)
    core = [patch.box for patch in patches if patch.odds >= min(best.odds / 2, best.odds) - 1]
    lefts, tops, rights, bottoms = zip(*core, strict=True)
    return best._replace(box=Box(min(lefts), min(tops), max(rights), max(bottoms)))


def _overlap(one: Box, other: Box) -> bool:
    width = min(one.right, other.right) - max(one.left, other.left)
    height = min(one.bottom, other.bottom) - max(one.top, other.top)
    smaller = min(one.width * one.height, other.width * other.height)
    return width > 0 and width * height > _SAME_DEFECT * smaller
