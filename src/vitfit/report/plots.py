"""The arithmetic of the plots. Templates draw them as HTML, which stays legible at any width."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from vitfit.compression.config import Optimisation
from vitfit.evaluation.intervals import Estimate
from vitfit.report.records import Evidence
from vitfit.report.tables import weakest

MOST_PARTS = 40


@dataclass(frozen=True)
class Axis:
    ticks: tuple[float, ...]

    @classmethod
    def around(cls, values: Iterable[float]) -> Self:
        """About five round ticks that take in every value."""
        ordered = sorted(filter(math.isfinite, values)) or [0.0]
        low, high = ordered[0], ordered[-1]
        if high - low < 1e-6:
            low, high = low - 1, high + 1
        unit = 10 ** math.floor(math.log10((high - low) / 5))
        step = next(unit * each for each in (1, 2, 5, 10, 20) if 5 * unit * each >= high - low)
        return cls(
            tuple(n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1))
        )

    def at(self, value: float) -> float:
        """In percent of the axis."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(100 * min(max(share, 0), 1), 2)


class ScoreRow(NamedTuple):
    """One line of the interval plot."""

    heading: str
    name: str
    new: Estimate
    old: Estimate | None
    change: Estimate | None


def overall_rows(evidence: Evidence) -> list[ScoreRow]:
    new, old = evidence.candidate.evaluation, evidence.baseline
    balanced = old.evaluation.balanced_accuracy if old else None
    plain = old.evaluation.accuracy if old else None
    change = evidence.comparison.difference if evidence.comparison else None
    return [
        ScoreRow("overall", "balanced", new.balanced_accuracy, balanced, change),
        ScoreRow("overall", "plain", new.accuracy, plain, None),
    ]


def part_rows(evidence: Evidence, kind: Literal["classes", "slices"]) -> list[ScoreRow]:
    old = getattr(evidence.baseline.evaluation, kind) if evidence.baseline else ()
    changes = getattr(evidence.comparison, kind) if evidence.comparison else ()
    before = {part.name: part.score for part in old}
    moved = {part.name: part.difference for part in changes}
    return [
        ScoreRow(
            part.column or "recall by class",
            part.value,
            part.score,
            before.get(part.name),
            moved.get(part.name),
        )
        for part in weakest(getattr(evidence.candidate.evaluation, kind), MOST_PARTS)
    ]


def search_axes(search: Optimisation) -> tuple[Axis, Axis]:
    """Latency from zero, and change in accuracy, each with room for its limit."""
    latencies = [each.latency_ms for each in search.candidates]
    changes = [-each.loss for each in search.candidates if each.loss is not None]
    return (
        Axis.around([0, search.max_latency_ms or 0, *latencies]),
        Axis.around([0, -(search.max_drop or 0), *changes]),
    )
