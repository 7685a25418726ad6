"""What the labels say: which classes an image has, and which class means "no defect"."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache

from vitfit.contract import NORMAL_NAMES
from vitfit.errors import InputError

SEPARATOR = "; "
"""Between the classes of an image that has several."""
GOOD = "good"
"""The class of an image that a set of annotations leaves unmarked."""
# With a leading zero, as in 01, digits are a code and not a number.
NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)(\.\d+(e[-+]?\d\d?)?)?")


def joined(classes: Iterable[str]) -> str:
    """One spelling for each set of classes."""
    return SEPARATOR.join(sorted(set(classes)))


def same_but_for_case(labels: Iterable[str], classes: Iterable[str]) -> dict[str, str]:
    """For each label, the class with its spelling, or else the only one with it in another case."""
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(name)
    found = ((label, spellings[label.casefold()]) for label in labels)
    return {
        label: label if label in names else names[0]
        for label, names in found
        if label in names or len(names) == 1
    }


def normal_candidates(classes: Collection[str], marked: Collection[str]) -> list[str]:
    """The classes that may mean "no defect". `marked` are those of which an image has a mark."""
    named = [name for name in classes if name.casefold() in NORMAL_NAMES]
    unmarked = [name for name in named or classes if name not in marked] if marked else []
    return sorted(unmarked or named)


def class_named(normal: str, classes: Collection[str], source: object) -> str:
    """The class that --normal names, as the data spells it."""
    if found := same_but_for_case([normal], classes):
        return found[normal]
    raise InputError(
        f"{source} has no class {normal!r} for --normal: use one of {', '.join(sorted(classes))}"
    )


def spelled_twice(values: Sequence[str]) -> tuple[int, int] | None:
    """Where two values first differ only by case, letter width, a full stop or decimal zeros."""
    first: dict[str, int] = {}
    for index, value in enumerate(values):
        earlier = first.setdefault(_gist(value), index)
        if values[earlier] != value:
            return earlier, index
    return None


@lru_cache(maxsize=4096)
def _gist(value: str) -> str:
    text = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
    return str(Decimal(text).as_integer_ratio()) if NUMBER.fullmatch(text) else text
