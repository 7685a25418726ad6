"""Boxes and masks that a table gives in its columns, or that lie beside it."""

import math
import re
from dataclasses import replace
from pathlib import Path

from vitfit.data.annotations.legends import mask_files
from vitfit.data.annotations.shapes import Annotation, Fault, Shape
from vitfit.data.classes import SEPARATOR, joined
from vitfit.data.masks import masks_in, paired
from vitfit.data.tables import Table
from vitfit.images.decode import Box
from vitfit.progress import log

_CORNERS = (
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x_min", "y_min", "x_max", "y_max"),
    ("left", "top", "right", "bottom"),
)
_SIDES = (("w", "h"), ("bbox_width", "bbox_height"), ("bbox_w", "bbox_h"), ("width", "height"))
_ORIGINS = (("x", "y"), ("bbox_x", "bbox_y"), *(names[:2] for names in _CORNERS))
_CENTRES = (("x_center", "y_center"), ("center_x", "center_y"), ("cx", "cy"), ("xc", "yc"))
_BOX_COLUMNS = (*_CORNERS, *((*at, *sides) for at in _CENTRES + _ORIGINS for sides in _SIDES))
_MASK_COLUMNS = ("mask", "mask_path", "mask_file_name")
_PACKED_COLUMNS = ("bbox", "bboxes", "bounding_box")
_EMPTY = re.compile(r"n/?a|nan|none|null|-|", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d?[.,]\d{3}")
_DECIMALS = re.compile(r"(0|\d{3,})[.,]\d{3}|\d+[.,]\d{4,}")
"""A number that shows that three digits after a point or comma are decimals in this table."""

Annotations = list[tuple[Annotation, ...]]


def annotations_in_columns(table: Table) -> Annotations | None:
    """Each row's box or mask, of the row's class. None if the table has no such columns."""
    labels = ["" if SEPARATOR in label else label for label in table.labels]
    for names in _BOX_COLUMNS:
        if table.columns.keys() >= set(names):
            decimals = any(_DECIMALS.fullmatch(c) for name in names for c in table.columns[name])
            return [
                _box(table, index, names, label, has_decimals=decimals)
                for index, label in enumerate(labels)
            ]
    root = table.root
    for name in _MASK_COLUMNS:
        # A column of that name may also say whether somebody wears one.
        if any("." in cell for cell in table.columns.get(name, ())):
            masks = mask_files(
                None if _EMPTY.fullmatch(cell) else root / cell.replace("\\", "/")
                for cell in table.columns[name]
            )
            pairs = zip(masks, labels, strict=True)
            return [(replace(mask, label=label),) if mask else () for mask, label in pairs]
    if packed := next((name for name in _PACKED_COLUMNS if name in table.columns), None):
        log.warning(
            "%s: column %r is not read as boxes, since four numbers may be two corners, or a "
            "corner and a size: give x0, y0, x1 and y1 a column each",
            *(table.file, packed),
        )
    return None


def masks_beside(table: Table) -> Annotations:
    """The masks that are named like the images, in a folder of masks beside the table."""
    root = table.root
    masks = [] if root == table.file else masks_in(root)
    if not masks or not set(masks).isdisjoint(table.paths):
        return [()] * len(table.paths)  # A folder whose files the table labels is a class.
    found = paired([(root / name).as_posix() for name in table.paths], masks)
    return [(each,) if each else () for each in mask_files(root / m if m else None for m in found)]


def with_a_row_an_image(table: Table, annotations: Annotations) -> Table:
    """Join the rows of each image. A column in which they differ is left empty for it."""
    rows: dict[str, list[int]] = {}
    for index, name in enumerate(table.paths):
        rows.setdefault(name, []).append(index)

    def agreed(values: list[str], own: list[int]) -> str:
        distinct = {values[at] for at in own} - {""}
        return distinct.pop() if len(distinct) == 1 else ""

    return Table(
        table.file,
        [table.rows[own[0]] for own in rows.values()],
        list(rows),
        [
            joined(name for at in own for name in table.labels[at].split(SEPARATOR) if name)
            for own in rows.values()
        ],
        {
            name: [agreed(values, own) for own in rows.values()]
            for name, values in table.columns.items()
        },
        [tuple(each for at in own for each in annotations[at]) for own in rows.values()],
    )


def _box(
    table: Table, index: int, names: tuple[str, ...], label: str, *, has_decimals: bool
) -> tuple[Annotation, ...]:
    cells = tuple(table.columns[name][index] for name in names)
    if all(map(_EMPTY.fullmatch, cells)):
        return ()
    try:
        numbers = [float(cell.replace(",", ".").replace(" ", "")) for cell in cells]
    except ValueError:
        numbers = [math.nan] * 4
    box = Box(*numbers)
    if names not in _CORNERS:
        x, y, width, height = numbers
        left, top = (x - width / 2, y - height / 2) if names[:2] in _CENTRES else (x, y)
        box = Box(left, top, left + width, top + height)
    source = f"{table.file} row {table.rows[index]}"
    in_fractions = max(numbers) <= 1  # No box in pixels is so small.
    # A side under one pixel betrays a thousands separator: 1,248 to 1,267.
    least = 0 if in_fractions else 1 - 1e-6
    unclear = not (in_fractions or has_decimals) and any(map(_THOUSANDS.fullmatch, cells))
    if unclear or not all(
        side == 0 or least <= side < math.inf for side in (box.height, box.width)
    ):
        message = (
            f"{source} gives {Path(table.paths[index]).name} the box {cells}: write its "
            f"{', '.join(names)} as plain numbers, or leave all four empty"
        )
        return (Fault(message),)
    if box.width == box.height == 0:
        return ()
    return (Shape(source, label, (box,), in_fractions=in_fractions),)
