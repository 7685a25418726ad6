"""Laying annotations on their images, so that one error names all that do not fit."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vitfit.data.annotations.shapes import Annotation, Fault, Frame
from vitfit.data.marks import Mark
from vitfit.data.tables import Table
from vitfit.errors import InputError
from vitfit.images.headers import open_header
from vitfit.images.stream import read_ahead
from vitfit.progress import track

Annotations = Sequence[tuple[Annotation, ...]]
_NEARLY_ALL = 0.8


class _Laid(NamedTuple):
    marks: tuple[Mark, ...]
    faults: list[str]
    share: float = 0.0
    """Of the frame, that the largest piece of a mask covers."""


def checked_marks(
    tables: Sequence[Table], annotations: Sequence[Annotations]
) -> tuple[list[tuple[Mark, ...]], list[str]]:
    """The marks of each row of each table, and all that is wrong with them."""
    rows = [
        (root, name, own)
        for table, root, listed in zip(tables, (t.root for t in tables), annotations, strict=True)
        for name, own in zip(table.paths, listed, strict=True)
    ]
    marks: list[tuple[Mark, ...]] = [()] * len(rows)
    faults: list[str] = []
    filled: list[str] = []
    if annotated := [index for index, (*_, own) in enumerate(rows) if own]:
        results = read_ahead(lambda index: _laid_on_image(*rows[index]), annotated)
        for at, result in zip(
            annotated, track(results, "Reading marks", len(annotated)), strict=True
        ):
            laid = _Laid((), [str(result)]) if isinstance(result, InputError) else result
            marks[at] = laid.marks
            faults += laid.faults
            filled += [rows[at][1]] * (laid.share > _NEARLY_ALL)
        if len(filled) > max(len(annotated) / 2, 2):
            faults.append(
                f"the masks of {len(filled)} images, such as {filled[0]}, mark nearly all of the "
                "frame: if they show defects as black on white, invert them"
            )
    if faults:
        unmarked = (root / name for root, name, own in rows if not own)
        faults += [
            f"{path}: no such file: check the path" for path in unmarked if not path.exists()
        ]
    return marks, faults


def refuse(faults: Sequence[str]) -> None:
    """Raise one error for all of `faults`, if there are any."""
    faults = list(dict.fromkeys(faults))
    if len(faults) == 1:
        raise InputError(faults[0])
    if faults:
        heading = f"{len(faults)} marks or files cannot be used: mend or remove them"
        raise InputError("\n  ".join([heading, *faults]))


def _laid_on_image(root: Path, name: str, annotations: tuple[Annotation, ...]) -> _Laid:
    unreadable = [each.message for each in annotations if isinstance(each, Fault)]
    if len(unreadable) == len(annotations):
        return _Laid((), unreadable)
    path = root / name
    with open_header(path) as header:
        frame = Frame(path.name, header.size, header.orientation)
    marks, faults = [], []
    for annotation in annotations:
        try:
            marks += annotation.marks(frame)
        except InputError as error:
            faults.append(str(error))
    masked = max((mark.area for mark in marks if mark.bitmap), default=0)
    return _Laid(tuple(dict.fromkeys(marks)), faults, masked / math.prod(frame.size))
