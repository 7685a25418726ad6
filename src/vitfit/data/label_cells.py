"""The ways in which a table gives an image several labels: in one cell, or a column for each."""

import ast
import re
from contextlib import suppress
from dataclasses import replace

from vitfit.data.classes import GOOD, joined
from vitfit.data.part_columns import PARTS
from vitfit.data.tables import Table, tidy
from vitfit.progress import log

_BITS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
_DECIMAL = re.compile(r"[-+]?\d+,\d+")


def with_label_sets(table: Table) -> Table:
    """With each cell's classes sorted and joined in one way. An empty list stands for `GOOD`."""
    cells = {cell: _listed(cell) for cell in set(table.labels) - {""}}
    for separator, separates in ((r"\|", _bars_separate), (",", _commas_separate)):
        if separates({name for names in cells.values() for name in names}):
            cells = {
                cell: [piece for name in names for piece in _pieces(name, separator)]
                for cell, names in cells.items()
            }
    labels = {cell: joined(names) or GOOD for cell, names in cells.items()}
    return replace(table, labels=[labels.get(cell, "") for cell in table.labels])


def with_one_hot_labels(table: Table) -> Table | None:
    """Labels from a column of 0 and 1 for each class, if most columns are such."""
    bits = {
        name: [_BITS[cell.casefold()] for cell in cells]
        for name, cells in table.columns.items()
        if name.removeprefix("is_") not in PARTS and all(cell.casefold() in _BITS for cell in cells)
    }
    others = {name: cells for name, cells in table.columns.items() if name not in bits}
    if table.file.name != "_classes.csv" and (len(bits) < 2 or len(bits) < len(others)):
        return None
    bits.pop("unlabeled", None)  # Roboflow's column for an image of no class.
    log.info("%s has a column for each class: %s", table.file, ", ".join(bits))
    labels = [
        joined(table.headings[name] for name, column in bits.items() if column[at]) or GOOD
        for at in range(len(table.rows))
    ]
    return replace(table, labels=labels, columns=others)


def _listed(cell: str) -> list[str]:
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return [tidy(str(name)) for name in ast.literal_eval(cell)]
    return _pieces(cell, ";") or [cell]


def _pieces(text: str, separator: str) -> list[str]:
    return [piece.strip() for piece in re.split(separator, text) if piece.strip()]


def _bars_separate(names: set[str]) -> bool:
    """Whether any piece between bars also stands in another label."""
    pieces = [piece for name in names for piece in set(_pieces(name, r"\|"))]
    return len(set(pieces)) < len(pieces)


def _commas_separate(names: set[str]) -> bool:
    """Whether most of what stands between commas is a label elsewhere too.

    That holds for "stain, hole", and not for "tench, Tinca tinca" or the number 1,5.
    """
    lists = [name for name in names if "," in name]
    pieces = {piece for name in lists for piece in _pieces(name, ",")}
    return len(pieces & names) > len(pieces) / 2 and not all(map(_DECIMAL.fullmatch, lists))
