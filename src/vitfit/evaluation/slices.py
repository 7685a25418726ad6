"""The parts of a data set that are scored on their own: each class, and each value of a column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from vitfit.contract import Record
from vitfit.evaluation.intervals import Codes
from vitfit.evaluation.scores import Scores

Columns = Mapping[str, Sequence[str]]
Subset = tuple[str | None, str, Codes]
"""A column (None for a class), a value, and the indices of the rows that have it."""


class SubsetRecord(Record):
    """The base of every record about one class or slice."""

    column: str | None
    """None for a class."""
    value: str

    @property
    def name(self) -> str:
        return f"class {self.value}" if self.column is None else f"{self.column} = {self.value}"


def subsets(scores: Scores, columns: Columns, included: NDArray[np.bool_]) -> Iterator[Subset]:
    """The classes in the model's order, then the slices, among the `included` rows."""
    indices = np.flatnonzero(included)
    for label in np.unique(scores.truth[indices]):
        yield None, scores.labels[label], indices[scores.truth[indices] == label]
    yield from slices(columns, indices[scores.counted[indices]], scores.images)


def slices(
    columns: Columns, indices: Codes, images: Codes | None = None
) -> Iterator[tuple[str, str, Codes]]:
    """Each column and value, with those of `indices` that have it. An empty value is no slice.

    If the indices are of rows, `images` has each row's image.
    """
    images = np.arange(indices.max(initial=0) + 1) if images is None else images
    for column, values in columns.items():
        numbers = number_groups(values)[images[indices]]
        order = np.argsort(numbers, kind="stable")
        runs = np.split(indices[order], np.flatnonzero(np.diff(numbers[order])) + 1)
        members = {values[images[run[0]]]: run for run in runs}
        for value in sorted(members.keys() - {""}):
            yield column, value, members[value]


def number_groups(groups: Iterable[str]) -> Codes:
    """Integers for names. An array of the names themselves would be as wide as the longest."""
    numbers: dict[str, int] = {}
    return np.fromiter((numbers.setdefault(group, len(numbers)) for group in groups), np.intp)
