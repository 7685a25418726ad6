"""DeepPCB: lists of boards, each with a text file of boxes and a twin without defects."""

import re
from collections.abc import Iterator
from pathlib import Path

from vitfit.data.annotations.entries import attempt, lines_of
from vitfit.data.annotations.shapes import Shape
from vitfit.data.part_columns import Part
from vitfit.data.tables import Table

_LISTS: dict[str, Part] = {"trainval.txt": "train", "test.txt": "test"}
_LINE = re.compile(r"(\S+)\.jpg\s+(\S+_not/\S+\.txt)")
_CLASSES = dict(
    zip("123456", ("open", "short", "mousebite", "spur", "copper", "pin-hole"), strict=True)
)


def read_deeppcb(data: Path) -> dict[Part, Table]:
    """Its parts, if `data` is one of its lists or their folder."""
    if data.is_file():
        table = _table(data) if data.suffix == ".txt" else None
        return {"train": table} if table else {}
    folder = data / "PCBData" if (data / "PCBData").is_dir() else data
    lists = {part: folder / name for name, part in _LISTS.items() if (folder / name).is_file()}
    return {part: table for part, file in lists.items() if (table := _table(file))}


def _table(file: Path) -> Table | None:
    rows, paths, annotations, boards = [], [], [], []
    for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines(), 1):
        if found := _LINE.fullmatch(line.strip()):
            board, boxes = found[1], file.parent / found[2]
            rows += [number] * 2
            paths += [f"{board}_test.jpg", f"{board}_temp.jpg"]
            annotations += [attempt(boxes, "a file of boxes", _boxes, boxes), ()]
            boards += [board] * 2
        elif line.strip():
            return None
    return Table(file, rows, paths, [""] * len(rows), {}, annotations, boards) if rows else None


def _boxes(file: Path) -> Iterator[Shape]:
    for number, line in enumerate(lines_of(file), 1):
        if line:
            left, top, right, bottom, kind = line.replace(",", " ").split()
            corners = [float(side) for side in (left, top, right, bottom)]
            yield Shape(f"{file} line {number}", _CLASSES[kind], (corners,))
