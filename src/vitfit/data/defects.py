"""Where the defects are, from box columns or masks. For slices and reports, never model input."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vitfit.data.dataset import Dataset
from vitfit.data.masks import masks_in, paired
from vitfit.errors import InputError
from vitfit.images.decode import Box, open_picture
from vitfit.images.headers import read_size

_CORNER_COLUMNS = (
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x_min", "y_min", "x_max", "y_max"),
    ("left", "top", "right", "bottom"),
)
_MASK_COLUMNS = ("mask", "mask_path", "mask_file_name")


class Defect(NamedTuple):
    box: Box
    """In pixels of the upright image."""
    area: float


def find_defects(dataset: Dataset) -> list[Defect | None]:
    """Each image's defect, or None if none is marked."""
    for names in _CORNER_COLUMNS:
        if dataset.columns.keys() >= set(names):
            corners = zip(*(dataset.columns[name] for name in names), strict=True)
            return [
                _from_corners(cells, dataset, index) if any(cells) else None
                for index, cells in enumerate(corners)
            ]
    return [
        _from_mask(mask, dataset.paths[index]) if mask else None
        for index, mask in enumerate(_masks(dataset))
    ]


def _from_corners(cells: tuple[str, ...], dataset: Dataset, index: int) -> Defect | None:
    if all(re.fullmatch(r"(?i)n/?a|nan|none|null|-|", cell) for cell in cells):
        return None
    try:
        box = Box(*(float(cell.replace(",", ".").replace(" ", "")) for cell in cells))
    except ValueError:
        box = Box(0, 0, math.nan, math.nan)
    in_fractions = max(box) <= 1  # No box in pixels is so small.
    # A side under one pixel betrays a thousands separator: 1,248 to 1,267.
    least = 0 if in_fractions else 1
    if not all(side == 0 or least <= side < math.inf for side in (box.height, box.width)):
        raise InputError(
            f"{dataset.source} gives {dataset.paths[index].name} the box {cells}: write its left, "
            "top, right and bottom as plain numbers, or leave all four empty"
        )
    if box.width == box.height == 0:
        return None
    if in_fractions:
        height, width = read_size(dataset.paths[index])
        box = Box(box.left * width, box.top * height, box.right * width, box.bottom * height)
    return Defect(box, box.width * box.height)


def _masks(dataset: Dataset) -> list[Path | None]:
    """Named in a column, or found by the image's stem in a folder of masks beside the table."""
    root = dataset.source if dataset.source.is_dir() else dataset.source.parent
    for name in _MASK_COLUMNS:
        # A column of that name may also say whether somebody wears one.
        if any("." in cell for cell in dataset.columns.get(name, ())):
            return [
                root / cell.replace("\\", "/") if cell else None for cell in dataset.columns[name]
            ]
    masks = [] if root == dataset.source else masks_in(root)
    images = [path.as_posix() for path in dataset.paths]
    if not masks or not {root / mask for mask in masks}.isdisjoint(dataset.paths):
        return [None] * len(dataset)  # A folder whose files the table labels is a class.
    return [root / mask if mask else None for mask in paired(images, masks)]


def _from_mask(mask: Path, image: Path) -> Defect | None:
    levels = np.asarray(open_picture(mask)).max(axis=2)
    marked = levels > levels.max() // 2
    if not marked.any():
        return None
    height, width = read_size(image)
    down, across = height / marked.shape[0], width / marked.shape[1]
    rows, columns = np.flatnonzero(marked.any(axis=1)), np.flatnonzero(marked.any(axis=0))
    left, top, right, bottom = map(int, (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))
    box = Box(left * across, top * down, right * across, bottom * down)
    return Defect(box, float(marked.sum()) * down * across)
