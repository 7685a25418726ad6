"""Columns that say which rows of a table are held out."""

import re
from collections import Counter
from typing import Literal

from vitfit.data.tables import Table
from vitfit.errors import InputError

Part = Literal["train", "validation", "test"]

PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_IN_CELLS: dict[str, Part] = {**PARTS, "holdout": "test", "heldout": "test"}
_BY_PREFERENCE: tuple[Part, ...] = ("train", "test", "validation")
_TRUTHS = {
    **dict.fromkeys(("1", "1.0", "true", "t", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "0.0", "false", "f", "no", "n", ""), False),
}
_FLAG = re.compile(r"(is|in|for|usefor)?(.+?)(set|split|data|image|img|flag)?")
_SPLIT_NAME = re.compile(r"(.*_)?split(_?(id|name|type|\d+))?|train_?(or_)?(val\w*|test).*")
_SET_NAME = re.compile(r"(data_?|image_|eval_)?(set|subset|partition)(_?(name|type))?")
_VAGUE_NAMES = ("phase", "usage", "use", "stage", "mode", "purpose", "role", "fold", "dataset")
_HINT = re.compile(r"train|test(ing|set|\d*)$|^(val|valid|validation|eval\w*|h[eo]ldout|tr|te)\d*$")
_MEND = "write train, val or test in each row, or rename the column if it is no split"


def parts_of_rows(table: Table) -> list[Part] | None:
    """Each row's part, if any column says. Whatever might be a split and is unclear is refused."""
    columns = {
        name: allowed
        for name, cells in table.columns.items()
        if (allowed := _of_flag(table, name, cells) or _of_names(table, name, cells))
    }
    if not columns:
        return None
    parts = []
    for at, row in enumerate(table.rows):
        agreed = set.intersection(
            *(allowed[table.columns[n][at]] for n, allowed in columns.items())
        )
        if not agreed:
            said = " and ".join(f"{name} {table.columns[name][at]!r}" for name in columns)
            raise InputError(
                f"{table.file} row {row} has {said}, which disagree on its part: keep the column "
                "that is the split, and remove the other"
            )
        parts.append(min(agreed, key=_BY_PREFERENCE.index))
    return parts


def divided(table: Table, parts: list[Part]) -> dict[Part, Table]:
    """The rows of each part that has any."""
    rows = {part: [at for at, own in enumerate(parts) if own == part] for part in PARTS.values()}
    return {part: table.subset(chosen) for part, chosen in rows.items() if chosen}


def _of_flag(table: Table, name: str, cells: list[str]) -> dict[str, set[Part]] | None:
    """The parts that each value allows, in a column such as is_test or fastai's is_valid."""
    words = _FLAG.fullmatch(name.replace("_", ""))
    if not words or not (part := _IN_CELLS.get(words[2])) or {*cells} <= _IN_CELLS.keys():
        return None
    truths = {cell: _TRUTHS.get(cell.casefold()) for cell in cells}
    if len(set(truths.values())) == 1 and (len(truths) == 1 or None not in truths.values()):
        return None
    if odd := [cell for cell, truth in truths.items() if truth is None]:
        if not words[1]:
            return None
        raise _unclear(table, name, odd[0], "write true or false in each row, or rename the column")
    sides = Counter(zip(table.labels, map(truths.get, cells), strict=True))
    if len(sides) == len(set(table.labels)) and min(sides.values()) > 2:
        return None  # It restates the label, as is_valid does beside classes "valid" and "forged".
    marked = sum(count for (_, truth), count in sides.items() if truth)
    if name == "valid" or (words[2] == "valid" and marked > len(cells) / 2):
        raise InputError(
            f"column {name!r} of {table.file} is true in {marked} of {len(cells)} rows, which may "
            "be held out or merely sound: name it is_val if they are held out, or else rename it"
        )
    return {cell: {part} if truth else {*_BY_PREFERENCE} - {part} for cell, truth in truths.items()}


def _of_names(table: Table, name: str, cells: list[str]) -> dict[str, set[Part]] | None:
    """The part that each value names, in a column of any name."""
    words = {cell: re.sub(r"[ _-]|(?<=\w)set$", "", cell.casefold()) for cell in cells}
    parts = {cell: _IN_CELLS[word] for cell, word in words.items() if word in _IN_CELLS}
    named = set(parts.values())
    is_split, is_set = _SPLIT_NAME.fullmatch(name), _SET_NAME.fullmatch(name)
    if len(parts) == len(words):
        return {c: {p} for c, p in parts.items()} if len(named) > 1 or is_split or is_set else None
    values = set(words.values())
    hinted, coded = (
        any(map(_HINT.search, values)),
        all(len(v.removesuffix(".0")) < 2 for v in values),
    )
    if len(values) > 1 and (
        is_split
        or (is_set and (hinted or (coded and len(values) <= 3)))
        or (name in _VAGUE_NAMES and (hinted or (name != "fold" and values <= _TRUTHS.keys())))
        or ("train" in named and len(named) > 1)
    ):
        mend = _MEND if len(named) < 2 else "write train, val or test"
        raise _unclear(table, name, next(cell for cell in words if cell not in parts), mend)
    return None


def _unclear(table: Table, name: str, cell: str, mend: str) -> InputError:
    row = table.rows[table.columns[name].index(cell)]
    return InputError(
        f"{table.file} row {row} has {name} {cell!r}, which leaves open whether it is held out: "
        f"{mend}"
    )
