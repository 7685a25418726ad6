"""Two models on the same images: paired differences, overall and by class and slice."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitfit.contract import Record
from vitfit.errors import InputError
from vitfit.evaluation.intervals import (
    FEWEST_GROUPS,
    FEWEST_IMAGES,
    Codes,
    Estimate,
    Sample,
    Values,
)
from vitfit.evaluation.scores import Scores
from vitfit.evaluation.slices import Columns, SubsetRecord, number_groups, subsets

DECISION_CONFIDENCE = 0.90
"""Each end of such an interval is a one-sided 95% bound."""
PARTS_CONFIDENCE = 0.95
"""Held by all classes and slices together, so that more of them raise no more false alarms."""
_LARGE_FALL = 20.0
_FEWEST_BROKEN = 3

Points = float | Values


class PartChange(SubsetRecord):
    candidate: float
    baseline: float
    difference: Estimate
    joint: Estimate
    """The same difference, with an interval widened for the number of parts looked at."""
    lost: int = 0
    """The images that were broken, less those that were fixed."""


class Comparison(Record):
    """Candidate minus baseline, in points of balanced accuracy, on the classes that both know."""

    candidate: float
    baseline: float
    difference: Estimate
    decisive: Estimate
    """The same difference at DECISION_CONFIDENCE."""
    margin: float
    more_groups: int | None
    """About how many more would put `decisive` on one side of the margin, if any number would."""
    fixed: int
    broken: int
    """Counts of images. One with several labels is right if all of them are."""
    classes: tuple[PartChange, ...]
    slices: tuple[PartChange, ...]

    @property
    def clearly_worse(self) -> tuple[PartChange, ...]:
        """The classes and slices that lost more than the margin, beyond reasonable doubt."""
        return tuple(
            part
            for part in self.classes + self.slices
            if not part.joint.too_small and part.joint.high < -self.margin
        )

    @property
    def probably_worse(self) -> tuple[PartChange, ...]:
        """Those that look worse by their own interval, or by a fall too large to ignore."""
        return tuple(
            part
            for part in self.classes + self.slices
            if looks_worse(part.difference.value, part.difference.high, part.lost, self.margin)
        )


def looks_worse(value: Points, high: Points, lost: Points, margin: float) -> Any:
    """From a change, the high end of its interval and the images lost, for one part or many."""
    large = (value <= -max(_LARGE_FALL, margin)) & (lost >= _FEWEST_BROKEN)
    return (high < -margin) | large


def compare(
    candidate: Scores,
    baseline: Scores,
    groups: Sequence[str],
    columns: Columns | None = None,
    *,
    margin: float = 0.0,
) -> Comparison:
    """Compare two passes over the same images. `margin` is the loss, in points, to tolerate."""
    paired, baseline_correct = _paired(candidate, baseline)
    shared = paired & candidate.counted
    if not shared.any():
        raise InputError("the models share no class in this data: evaluate each on its own")
    new, old = candidate.correct.astype(float), baseline_correct.astype(float)
    changes, numbers = new - old, number_groups(groups)
    sampled = [
        (column, value, members, candidate.sample(members, numbers))
        for column, value, members in subsets(candidate, columns or {}, paired)
    ]
    confidence = joint_confidence([sample for *_, sample in sampled])
    changed = [
        PartChange(
            column=column,
            value=value,
            candidate=100 * new[members] @ sample.weights,
            baseline=100 * old[members] @ sample.weights,
            difference=sample.difference(changes[members]),
            joint=sample.difference(changes[members], confidence),
            lost=-int(changes[members].sum()),
        )
        for column, value, members, sample in sampled
    ]
    whole = candidate.sample(shared, numbers)
    now, before = candidate.by_image, baseline.by_image
    return Comparison(
        candidate=100 * new[shared] @ whole.weights,
        baseline=100 * old[shared] @ whole.weights,
        difference=whole.difference(changes[shared]),
        decisive=whole.difference(changes[shared], DECISION_CONFIDENCE),
        margin=margin,
        more_groups=_more_groups(whole, changes[shared], margin),
        fixed=int((now.correct & before.known & ~before.correct).sum()),
        broken=int((before.correct & now.known & ~now.correct).sum()),
        classes=tuple(part for part in changed if part.column is None),
        slices=tuple(part for part in changed if part.column is not None),
    )


def _paired(candidate: Scores, baseline: Scores) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For each of the candidate's rows: whether the baseline decided it too, and did so rightly."""
    if not (candidate.several or baseline.several):
        return candidate.known & baseline.known, baseline.correct
    if not (candidate.several and baseline.several):
        raise InputError(
            "one model gives one label an image and the other several, so their scores cannot be "
            "compared: evaluate each on its own"
        )
    classes = number_groups(name.casefold() for name in candidate.labels + baseline.labels)

    def keys(scores: Scores, first_class: int) -> Codes:
        return scores.images * len(classes) + classes[first_class + scores.truth]

    ours, theirs = keys(candidate, 0), keys(baseline, len(candidate.labels))
    return np.isin(ours, theirs), np.isin(ours, theirs[baseline.correct])


def joint_confidence(samples: Sequence[Sample]) -> float:
    """Bonferroni's share of PARTS_CONFIDENCE for each part that is large enough to judge."""
    return 1 - (1 - PARTS_CONFIDENCE) / max(sum(not each.too_small for each in samples), 1)


def _more_groups(sample: Sample, changes: Values, margin: float) -> int | None:
    """Supposes that the new groups look like those seen so far."""
    least = max(1, FEWEST_GROUPS / sample.groups, FEWEST_IMAGES / sample.images)
    growth = least * np.geomspace(1, 1000, 200)
    _, low, high = sample.difference_bounds(changes, DECISION_CONFIDENCE, growth)
    settled = growth[(100 * low >= -margin) | (100 * high < -margin)]
    return math.ceil(round(sample.groups * (settled[0] - 1), 6)) if len(settled) else None
