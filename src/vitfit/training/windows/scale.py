"""Whether a data set can be learned as windows, and at what scale."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from vitfit.contract import Contract, Windows
from vitfit.data.dataset import Dataset
from vitfit.data.marks import Mark, find_marks
from vitfit.first_look import ALL_READ_UP_TO
from vitfit.geometry import Size
from vitfit.images.windows import window_boxes

_THICKNESS, _BOX_SIDE = 0.75, 1.75
"""In patches: how thick an outlined mark should be, and a box, which holds background too."""
_KEPT_MARKS = 0.8
_MOST_FRAMES = 64
_SMALL_SHARE = 0.03
_OVERHEAD = 0.1
"""Decoding and the first look, as a share of what the encoder would take for every window."""
_PASSED, _PASSED_A_MARK = 0.12, 2.5


def has_defects(dataset: Dataset, sizes: Sequence[Size]) -> bool:
    """Whether the classes are things to be found: there are good images, or all marks are small.

    Large boxes without any good image are more likely to be around objects, which a window misses.
    """
    if dataset.normal in dataset.classes:
        return True
    areas = [mark.area for marks in find_marks(dataset) for mark in marks]
    frame = np.median([math.prod(size) for size in sizes])
    return mostly_marked(dataset) and bool(np.median(areas) < _SMALL_SHARE * frame)


def is_marked(dataset: Dataset) -> bool:
    """Whether there are marks of every class but the normal one."""
    marked = {mark.label for marks in find_marks(dataset) for mark in marks}
    return bool(marked) and set(dataset.classes) - marked <= {dataset.normal}


def mostly_marked(dataset: Dataset) -> bool:
    """Whether every defect has marks on half of its images. The model then guesses the rest."""
    labelled = Counter(name for names in dataset.label_sets for name in names)
    marked = Counter(name for marks in find_marks(dataset) for name in {m.label for m in marks})
    return all(2 * marked[name] >= n for name, n in labelled.items() if name != dataset.normal)


def scale_for(dataset: Dataset, patch: int) -> float:
    """The least scale at which most marks fill a patch. No image is enlarged."""

    def wanted(mark: Mark) -> float:
        short, long = sorted((max(mark.box.width, 1), max(mark.box.height, 1)))
        if mark.outlined:
            return _THICKNESS * patch * long / max(mark.area, 1)
        return _BOX_SIDE * patch / short

    scales = [wanted(mark) for marks in find_marks(dataset) for mark in marks]
    return min(round(float(np.quantile(scales, _KEPT_MARKS)), 3), 1.0)


def at_scale(contract: Contract, scale: float) -> Contract:
    assert contract.patch, "windows are read by plain transformers"
    return contract.changed(windows=Windows(scale=scale, overlap=max(contract.patch)))


def view_counts(sizes: Sequence[Size], contract: Contract) -> list[int]:
    """The number of windows in each of an even sample of the frames."""
    return [len(window_boxes(size, contract)) for size in sizes[:: len(sizes) // _MOST_FRAMES + 1]]


def frame_cost(views: float, read: float) -> float:
    """In forward passes of a window, for a frame of which the encoder reads only some."""
    return _OVERHEAD * views + read


def likely_read(views: float, marks: float) -> float:
    """How many windows a first look will pass, in a frame with that many marks."""
    if views <= ALL_READ_UP_TO:
        return views
    return min(views, 3 + _PASSED * views + _PASSED_A_MARK * marks)
