"""Boxes and masks that a table gives in its columns, or that lie beside it."""

import math
import re
from pathlib import Path

from vitfit.data.annotations.bitmaps import MaskFile
from vitfit.data.annotations.shapes import Annotation, Fault, Shape
from vitfit.data.masks import masks_in, paired
from vitfit.data.tables import Table
from vitfit.images.decode import Box

_CORNER_COLUMNS = (
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x_min", "y_min", "x_max", "y_max"),
    ("left", "top", "right", "bottom"),
)
_MASK_COLUMNS = ("mask", "mask_path", "mask_file_name")


def annotations_in(table: Table) -> list[tuple[Annotation, ...]]:
    """What each row says of where its defect is."""
    for names in _CORNER_COLUMNS:
        if table.columns.keys() >= set(names):
            corners = zip(*(table.columns[name] for name in names), strict=True)
            return [_box(cells, table, index) for index, cells in enumerate(corners)]
    return [(MaskFile(mask),) if mask else () for mask in _masks(table)]


def _box(cells: tuple[str, ...], table: Table, index: int) -> tuple[Annotation, ...]:
    if all(re.fullmatch(r"(?i)n/?a|nan|none|null|-|", cell) for cell in cells):
        return ()
    try:
        box = Box(*(float(cell.replace(",", ".").replace(" ", "")) for cell in cells))
    except ValueError:
        box = Box(0, 0, math.nan, math.nan)
    source = f"{table.file} row {table.rows[index]}"
    in_fractions = max(box) <= 1  # No box in pixels is so small.
    # A side under one pixel betrays a thousands separator: 1,248 to 1,267.
    least = 0 if in_fractions else 1
    if not all(side == 0 or least <= side < math.inf for side in (box.height, box.width)):
        message = (
            f"{source} gives {Path(table.paths[index]).name} the box {cells}: write its left, "
            "top, right and bottom as plain numbers, or leave all four empty"
        )
        return (Fault(message),)
    if box.width == box.height == 0:
        return ()
    return (Shape(source, "", (box,), in_fractions=in_fractions),)


def _masks(table: Table) -> list[Path | None]:
    """Named in a column, or found by the image's stem in a folder of masks beside the table."""
    root = table.root
    for name in _MASK_COLUMNS:
        # A column of that name may also say whether somebody wears one.
        if any("." in cell for cell in table.columns.get(name, ())):
            return [
                root / cell.replace("\\", "/") if cell else None for cell in table.columns[name]
            ]
    masks = [] if root == table.file else masks_in(root)
    if not masks or not set(masks).isdisjoint(table.paths):
        return [None] * len(table.paths)  # A folder whose files the table labels is a class.
    images = [(root / name).as_posix() for name in table.paths]
    return [root / mask if mask else None for mask in paired(images, masks)]
