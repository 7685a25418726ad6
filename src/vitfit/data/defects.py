"""All the marks of an image as one defect, for slices and reports."""

from typing import NamedTuple

from vitfit.data.dataset import Dataset
from vitfit.data.marks import Mark, find_marks
from vitfit.images.decode import Box


class Defect(NamedTuple):
    box: Box
    """In pixels of the upright image."""
    area: float


def find_defects(dataset: Dataset) -> list[Defect | None]:
    """The box around each image's marks and their total area, or None if it has none."""
    return [_joined(marks) if marks else None for marks in find_marks(dataset)]


def _joined(marks: tuple[Mark, ...]) -> Defect:
    lefts, tops, rights, bottoms = zip(*(mark.box for mark in marks), strict=True)
    box = Box(min(lefts), min(tops), max(rights), max(bottoms))
    return Defect(box, sum(mark.area for mark in marks))
