"""Whether a model is right for the right reason, where the test data marks its defects."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np

from vitfit.contract import Record
from vitfit.cores import usable_cores
from vitfit.data.dataset import Dataset
from vitfit.data.marks import Mark, draw_marks, find_marks
from vitfit.evaluation.intervals import Estimate, Sample
from vitfit.geometry import Size
from vitfit.images.decode import Box
from vitfit.images.headers import read_size
from vitfit.images.preprocess import decode
from vitfit.images.stream import read_ahead
from vitfit.pipeline import Pipeline, Prepared
from vitfit.progress import track
from vitfit.task import UNFAMILIAR, Answer

NEAR_PIXELS = 16
_MOST_MARKED, _MOST_PAINTED, _MOST_CONTROLS = 150, 64, 24


class Localisation(Record):
    """Each is a share in points, or None if no image could be asked."""

    on_a_mark: Estimate | None
    """Of the marked images, those whose strongest region lies on or beside a mark."""
    still_flagged: Estimate | None
    """Of the defects that were caught, those that keep half their classes once painted out."""
    flagged_by_paint: Estimate | None
    """Of the good images, those that get the same answer once the same places are painted."""


def lies_on_a_mark(answer: Answer, marks: Sequence[Mark]) -> bool:
    """Whether the strongest region is within `NEAR_PIXELS` of a mark's box."""
    if not answer.regions:
        return False
    return any(gap(answer.regions[0].box, mark.box) <= NEAR_PIXELS for mark in marks)


def prepare_painted(
    pipeline: Pipeline, path: Path, marks: Sequence[Mark], size: Size | None = None
) -> Prepared | None:
    """The image with the marks painted out, if they can be. `size` is that of their own image."""
    from vitfit.images.painting import painted_out  # SciPy's FFT is slow to import.

    decoded = decode(path, pipeline.contract)
    where = draw_marks(marks, size or read_size(path), Size(*decoded.layers[0].size[::-1])) > 0
    painted = painted_out(decoded, where)
    return None if painted is None else pipeline.prepare_decoded(painted)


def localise(pipeline: Pipeline, dataset: Dataset, sizes: Sequence[Size]) -> Localisation | None:
    """None unless the data has marks and the model has a normal class."""
    marks, normal = find_marks(dataset), pipeline.contract.normal
    marked = _spread([index for index, each in enumerate(marks) if each], _MOST_MARKED)
    if not marked or normal is None:
        return None
    good = [at for at, label in enumerate(dataset.labels) if label.casefold() == normal.casefold()]
    results = pipeline.read_all([dataset.paths[index] for index in marked])
    answers = {at: result.answered() for at, result in zip(marked, results, strict=True)}

    def share(found: dict[int, bool | None]) -> Estimate | None:
        asked = {index: outcome for index, outcome in found.items() if outcome is not None}
        groups = [dataset.groups[index] for index in asked]
        return Sample([0] * len(asked), groups).accuracy([*asked.values()]) if asked else None

    def flagged_once_painted(job: tuple[int, int]) -> bool | None:
        image, owner = job
        prepared = prepare_painted(pipeline, dataset.paths[image], marks[owner], sizes[owner])
        if prepared is None:
            return None
        (result,) = pipeline.run([prepared])
        # Any other class would be one of the model's ordinary false alarms.
        before = _defects(answers[owner], normal)
        return 2 * len(before & _defects(result.answered(), normal)) >= len(before)

    def painted(jobs: list[tuple[int, int]]) -> Estimate | None:
        outcomes = read_ahead(flagged_once_painted, jobs, threads=usable_cores())
        found = zip(jobs, track(outcomes, "Painting out marks", len(jobs)), strict=True)
        return share(
            {image: each if isinstance(each, bool) else None for (image, _), each in found}
        )

    caught = _spread([at for at in marked if _defects(answers[at], normal)], _MOST_PAINTED)
    located = [index for index in marked if answers[index].regions is not None]
    return Localisation(
        on_a_mark=share({index: lies_on_a_mark(answers[index], marks[index]) for index in located}),
        still_flagged=painted([(index, index) for index in caught]),
        flagged_by_paint=painted(list(zip(_spread(good, _MOST_CONTROLS), cycle(caught)))),
    )


def _defects(answer: Answer, normal: str) -> set[str]:
    return set(answer.labels or [answer.label]) - {normal, UNFAMILIAR}


def _spread(indices: list[int], most: int) -> list[int]:
    return [
        indices[at] for at in np.linspace(0, len(indices) - 1, min(len(indices), most), dtype=int)
    ]


def gap(one: Box, other: Box) -> float:
    """In pixels; negative where the boxes overlap."""
    return max(
        one.left - other.right,
        other.left - one.right,
        one.top - other.bottom,
        other.top - one.bottom,
    )
