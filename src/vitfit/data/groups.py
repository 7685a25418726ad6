"""Which images show the same physical object."""

import re
from collections import Counter

from vitfit.data.tables import Table, column_name
from vitfit.errors import InputError

_OBJECT_WORDS = re.compile(
    r"(^|_)(id|uuid|uid|serial|barcode|group|receipt|tile|object|item|part|piece|unit|sample|"
    r"specimen|slide|patient|subject|person|animal|plant|case|study|document|invoice|video|clip|"
    r"scene|session|wafer|board|vehicle)(_?(id|no|nr|number|name|code))?$"
)
_CONDITION_WORDS = re.compile(
    r"(^|_)(camera|cam|device|lens|exposure|iso|light|lighting|angle|size|width|height|area|edge|"
    r"label|class|category|split|fold|score|count|age|year|month|date|time|mask|bbox|box|"
    r"[xy]_?(\d|min|max)?|[wh]|left|top|right|bottom)(_|$)"
)
_NUMBERED = re.compile(r"[^\W\d_]*[\s_#-]*\d+|[0-9a-fA-F-]{8,}")
_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-f]{32}\.\w+$")
"""Roboflow exports each altered copy of an image under the image's name and this ending."""
_MEASURED = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*")


def group_images(table: Table, *, group: str | None, no_group: bool) -> tuple[str, ...]:
    """The object of each image. Without `group`, an image is its own, unless that looks wrong."""
    if group is not None and no_group:
        raise InputError("--group and --no-group contradict each other: give one")
    if group is None:
        if not no_group and (name := object_column(table)):
            raise InputError(
                f"column {name!r} of {table.file} looks like the id of an object that was "
                f"photographed more than once ({len(set(table.columns[name]))} values in "
                f"{len(table.rows)} rows): pass --group {name} to keep each one's images "
                "together, or --no-group if it is not"
            )
        if no_group:
            return tuple(table.paths)
        return tuple(table.objects or (_ROBOFLOW_COPY.sub("", name) for name in table.paths))
    name = column_name(group)
    if name not in table.columns:
        mend = f"use one of {', '.join(table.columns)}" if table.columns else "add it to a table"
        raise InputError(f"{table.file} has no column {group!r} for --group: {mend}")
    values = table.columns[name]
    if "" in values:
        raise InputError(
            f"{table.file} row {table.rows[values.index('')]} has no {name}: fill it in, with a "
            "new name if no other image shows that object"
        )
    spellings: dict[str, str] = {}
    return tuple(spellings.setdefault(group_key(value), value) for value in values)


def group_key(name: str) -> str:
    """Joins R7 with r7, and 007 with 7.0: one group too few is safe, one too many is a leak."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", name.casefold())


def object_column(table: Table) -> str | None:
    """The first column that looks like the id of objects that were photographed more than once."""
    for name, values in table.columns.items():
        if _looks_like_object_id(name, values):
            return name
    return None


def _looks_like_object_id(name: str, values: list[str]) -> bool:
    counts = Counter(filter(None, values))
    if not 1 < len(counts) < counts.total() or _CONDITION_WORDS.search(name):
        return False
    if _OBJECT_WORDS.search(name) or (name.endswith("id") and len(counts) > 2):
        return True
    sparse, nearly_unique = counts.total() < 0.9 * len(values), len(counts) > 0.9 * counts.total()
    if sparse or nearly_unique or any(map(_MEASURED.fullmatch, counts)):
        return False
    numbered = all(_NUMBERED.fullmatch(value) and not value.isdigit() for value in counts)
    return len(counts) >= (5 if numbered else 12)
