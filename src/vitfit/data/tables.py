"""Label tables as spreadsheets and Hugging Face save them."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from vitfit.errors import InputError

if TYPE_CHECKING:
    from vitfit.data.annotations.shapes import Annotation

MAX_TABLE_BYTES = 256_000_000

_PATH_HEADINGS = (
    "path",
    "file_name",
    "filename",
    "file_path",
    "filepath",
    "image_path",
    "file",
    "image",
    "image_name",
)
_LABEL_HEADINGS = ("label", "labels", "class", "class_name", "category", "label_name")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")

Row = tuple[int, list[str]]
"""A row's number, as a spreadsheet or an editor shows it, and its cells."""


@dataclass(frozen=True)
class Table:
    file: Path
    rows: list[int]
    """Where each entry stands in the file, for messages."""
    paths: list[str]
    labels: list[str]
    """Empty where the marks decide."""
    columns: dict[str, list[str]]
    annotations: "list[tuple[Annotation, ...]] | None" = None
    objects: list[str] | None = None
    """What each image shows, where the format itself says so."""
    headings: dict[str, str] = field(default_factory=dict)
    """Every column's heading as it is written."""

    @property
    def root(self) -> Path:
        """The folder that `paths` start from."""
        return self.file if self.file.is_dir() else self.file.parent

    @property
    def has_label_column(self) -> bool:
        return not self.headings.keys().isdisjoint(_LABEL_HEADINGS)

    def files(self) -> list[Path]:
        root = self.root
        return [root / name for name in self.paths]

    def subset(self, indices: list[int]) -> "Table":
        return Table(
            self.file,
            [self.rows[at] for at in indices],
            [self.paths[at] for at in indices],
            [self.labels[at] for at in indices],
            {name: [values[at] for at in indices] for name, values in self.columns.items()},
            self.annotations and [self.annotations[at] for at in indices],
            self.objects and [self.objects[at] for at in indices],
            self.headings,
        )


def column_name(heading: str) -> str:
    """One spelling for "Defect Size", "defect-size" and "defect_size"."""
    return re.sub(r"[ -]", "_", tidy(heading).casefold())


def tidy(cell: str) -> str:
    """Text without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).split())


def read_table(file: Path) -> Table:
    """Read a table with a path in every row. Labels may be empty."""
    if file.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_TABLE_BYTES // 10**6} MB for a table")
    rows_of = _json_rows if file.suffix.lower() == ".jsonl" else _csv_rows
    try:
        with file.open(encoding="utf-8-sig") as lines:
            return _tabulate(file, rows_of(file, lines))
    except UnicodeDecodeError:
        raise InputError(
            f'{file} is not UTF-8 text: save the table as "CSV UTF-8" in your spreadsheet'
        ) from None


def _tabulate(file: Path, rows: Iterator[Row]) -> Table:
    _, headings = next(rows)
    names = [column_name(heading) for heading in headings]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{file} has two columns named {repeated[0]!r}: rename one")
    path_at = _find_column(file, names, _PATH_HEADINGS)
    label_at = next((names.index(name) for name in _LABEL_HEADINGS if name in names), None)
    others = {name: at for at, name in enumerate(names) if name and at not in (path_at, label_at)}

    written = {name: tidy(heading) for name, heading in zip(names, headings, strict=True) if name}
    table = Table(file, [], [], [], {name: [] for name in others}, headings=written)
    tidied = cache(tidy)  # Equal cells share one string, which keeps a long table small.
    for number, cells in rows:
        if cells == headings or not any(map(tidy, cells)):
            continue
        if any(map(tidy, cells[len(names) :])):
            raise InputError(
                f"{file} row {number} has more cells than the header: put quotes around any "
                "value that holds the separator"
            )
        cells += [""] * (len(names) - len(cells))
        path = _INVISIBLE.sub("", cells[path_at]).strip().replace("\\", "/")
        label = "" if label_at is None else tidied(cells[label_at])
        if not path:
            raise InputError(f"{file} row {number} has no path: fill it in or delete the row")
        table.rows.append(number)
        table.paths.append(path)
        table.labels.append(label)
        for name, at in others.items():
            table.columns[name].append(tidied(cells[at]))
    if not table.rows:
        raise InputError(f"{file} has a header and no rows: list the images under it")
    return table


def _find_column(file: Path, names: list[str], headings: tuple[str, ...]) -> int:
    for heading in headings:
        if heading in names:
            return names.index(heading)
    raise InputError(
        f"{file} has no {headings[0]} column, only {', '.join(filter(None, names))}: "
        f"name one of them {headings[0]!r}"
    )


def _csv_rows(file: Path, lines: TextIO) -> Iterator[Row]:
    """The header, then the rows below it."""
    number, delimiter = _find_header(file, lines)
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            if any("\n" in cell for cell in cells) and _quote_is_open(cells, delimiter):
                raise csv.Error("a quote is never closed")
            yield number, cells
            number += 1
    except csv.Error as error:
        raise InputError(
            f"{file} row {number} cannot be read ({error}): check its quotes"
        ) from None


def _quote_is_open(cells: list[str], delimiter: str) -> bool:
    """Whether a cell of several lines has swallowed rows that name images."""
    swallowed = rf"\n.*\.(?:jpe?g|png|tiff?|webp|avif|bmp|gif|hei[cf])\s*(?:[{delimiter}]|$)"
    return any(re.search(swallowed, cell, re.IGNORECASE | re.MULTILINE) for cell in cells)


def _find_header(file: Path, lines: TextIO) -> tuple[int, str]:
    """Move to the line that names the columns, and give its number and its separator."""
    best, most = None, (0, 0)
    for number in range(1, _HEADER_WITHIN_LINES + 1):
        start, line = lines.tell(), lines.readline()[: csv.field_size_limit()]
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = set(map(column_name, cells))
            known = sum(not names.isdisjoint(kind) for kind in (_PATH_HEADINGS, _LABEL_HEADINGS))
            if known and (known, -number) > most:
                best, most = (start, number, delimiter), (known, -number)
    if best is None:
        raise InputError(f"{file} has no header: put a row with 'path' and 'label' above the data")
    lines.seek(best[0])
    return best[1:]


def _json_rows(file: Path, lines: TextIO) -> Iterator[Row]:
    """The keys, then the values of each line."""
    keys = list({key: None for _, entry in _json_objects(file, lines) for key in entry})
    if not keys:
        raise InputError(f"{file} has no rows: list the images in it, one JSON object a line")
    yield 0, keys
    for number, entry in _json_objects(file, lines):
        yield number, [_json_cell(entry.get(key)) for key in keys]


def _json_objects(file: Path, lines: TextIO) -> Iterator[tuple[int, dict[str, object]]]:
    lines.seek(0)
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError):
                entry = None
            if not isinstance(entry, dict):
                raise InputError(f"{file} row {number} is not a JSON object: write one a line")
            yield number, entry


def _json_cell(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
