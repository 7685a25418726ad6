"""The parts of a data set that are scored on their own: each class, and each value of a column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitfit.evaluation.intervals import Codes
from vitfit.evaluation.scores import Scores

Columns = Mapping[str, Sequence[str]]


class Part(NamedTuple):
    column: str | None
    """None for a class."""
    value: str
    members: Codes


def parts(scores: Scores, columns: Columns, included: NDArray[np.bool_]) -> Iterator[Part]:
    """The classes in the model's order, then the slices, among the `included` images.

    An empty value puts an image in no slice of that column.
    """
    indices = np.flatnonzero(included)
    for label in np.unique(scores.truth[indices]):
        yield Part(None, scores.labels[label], indices[scores.truth[indices] == label])
    for column, values in columns.items():
        numbers = number_groups(values)[indices]
        order = np.argsort(numbers, kind="stable")
        runs = np.split(indices[order], np.flatnonzero(np.diff(numbers[order])) + 1)
        members = {values[run[0]]: run for run in runs}
        for value in sorted(members.keys() - {""}):
            yield Part(column, value, members[value])


def part_name(column: str | None, value: str) -> str:
    return f"class {value}" if column is None else f"{column} = {value}"


def number_groups(groups: Iterable[str]) -> Codes:
    """Integers for names. An array of the names themselves would be as wide as the longest."""
    numbers: dict[str, int] = {}
    return np.fromiter((numbers.setdefault(group, len(numbers)) for group in groups), np.intp)
