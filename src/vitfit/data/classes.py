"""What the labels say: which classes an image has, and which class means "no defect"."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from vitfit.errors import InputError

SEPARATOR = "; "
"""Between the classes of an image that has several."""
GOOD = "good"
"""The class of an image that a set of annotations leaves unmarked."""
NORMAL_NAMES = frozenset({GOOD, "ok", "clean", "normal", "free"})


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
