"""Which candidates to try, and which to keep.

With no latency budget that is the fastest within the allowed loss. With one, it is the most
accurate within the budget.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from vitfit.compression.candidates import Attempt, CandidateBuilder
from vitfit.compression.config import DEFAULT_DROP, CompressionConfig, SearchConfig
from vitfit.compression.reduced import can_reduce, merging_blocks
from vitfit.deadline import Deadline
from vitfit.models.model import Model
from vitfit.models.surgery import shortened
from vitfit.progress import task

SHARES = (1.0, 0.86, 0.78, 0.71, 0.65, 0.6, 0.55, 0.5, 0.42, 0.33, 0.25)
"""The rungs of the search: the share of tokens that each merge keeps."""
TOLERANCES = (0.08, 0.035, 0.025)
_INT8_ALLOWANCE = 0.6
"""The share of the allowed loss that int8 alone may take before a warier tolerance is tried."""
_RUNGS_FROM_RECOVERY = 3
_FEW_CLASSES = 50
_SAME_SPEED = 1.03
_COMFORTABLE = 0.9
"""A p95 nearer to the budget than this share of it may be over it the next time."""


@dataclass(frozen=True)
class Outcome:
    chosen: Attempt
    """If it is rejected, nothing met the budget and this came nearest."""
    attempts: tuple[Attempt, ...]
    """The first is the model as it went in."""
    held_out: int


def search(model: Model, config: SearchConfig, deadline: Deadline, folder: Path) -> Outcome:
    """Candidates are written into `folder`, which the caller clears."""
    with task("Searching for the fastest serving file"):
        builder = CandidateBuilder(model, config, deadline, folder)
        if config.precision_of:
            return _match_precision(builder, config.precision_of)
        state = _Search(builder)
        state.explore()
        return state.outcome()


def _match_precision(builder: CandidateBuilder, other: CompressionConfig) -> Outcome:
    """A baseline is timed in its rival's precision, unless that would cost it accuracy."""
    chosen = builder.attempts[0]
    if other.tolerance is not None:
        matched = builder.attempt(CompressionConfig(tolerance=other.tolerance))
        chosen = matched if matched.loss.estimate <= DEFAULT_DROP else chosen
    return Outcome(chosen, tuple(builder.attempts), builder.estimator.images)


class _Search:
    def __init__(self, builder: CandidateBuilder) -> None:
        self.builder, self.model = builder, builder.model
        self.max_drop, self.budget_ms = builder.config.max_drop, builder.config.max_latency_ms
        self.slight_drop = DEFAULT_DROP if self.max_drop is None else self.max_drop
        self.tolerance: float | None = None
        self.unrecovered: dict[int, Attempt] = {}

    def explore(self) -> None:
        if self._budget_is_met():
            return
        self._settle_precision()
        if self._budget_is_met() or not (can_reduce(self.model) and merging_blocks(self.model)):
            return
        if self.budget_ms is not None:
            rung = self._last_rung(lambda attempt: not self._in_budget(attempt, _COMFORTABLE)) + 1
            if rung < len(SHARES) and self.builder.has_time(2):
                self.builder.recovered(self._design(rung), self.model, 0.7)
        if not self._budget_is_met() and self.max_drop is not None:
            self._push_with_recovery(self._last_rung(self._accurate))

    def _settle_precision(self) -> None:
        """Take the boldest int8 that leaves part of the allowed loss to merging, if faster."""
        for tolerance in TOLERANCES:
            if not self.builder.has_time():
                return
            attempt = self.builder.attempt(CompressionConfig(tolerance=tolerance))
            if attempt.compression.tolerance is None or not self._last_beats_float():
                return
            if self._slight(attempt):
                self.tolerance = tolerance
                if attempt.loss.estimate <= _INT8_ALLOWANCE * self.slight_drop:
                    return

    def _last_beats_float(self) -> bool:
        """One busy moment must not cost the whole search its int8, so a defeat is timed again."""
        tried = self.builder.attempts
        if tried[-1].latency_ms >= tried[0].latency_ms:
            self.builder.time_in_turns([0, len(tried) - 1])
        return tried[-1].latency_ms < tried[0].latency_ms

    def _last_rung(self, holds: Callable[[Attempt], bool]) -> int:
        """By bisection, the last rung of which `holds` is true without recovery."""
        low, high = 0, len(SHARES)
        while high - low > 1 and self.builder.has_time():
            middle = (low + high) // 2
            if middle not in self.unrecovered:
                self.unrecovered[middle] = self.builder.attempt(self._design(middle))
            low, high = (middle, high) if holds(self.unrecovered[middle]) else (low, middle)
        return low

    def _push_with_recovery(self, passed: int) -> None:
        """Reach for later rungs, each round going on from the last one's weights."""
        student, failed = self.model, len(SHARES)
        rung = min(passed + _RUNGS_FROM_RECOVERY, failed - 1)
        while passed < rung < failed and self.builder.has_time(3):
            attempt, student = self.builder.recovered(self._design(rung), student, 0.55)
            if self._accurate(attempt):
                passed, rung = rung, rung + 1
            else:
                failed, rung = rung, rung - 1
        # The last blocks tell many classes apart, so only a task with few can do without them.
        blocks = math.ceil(self.model.depth * 2 / 3)
        few_classes = len(self.model.contract.labels) <= _FEW_CLASSES
        if few_classes and blocks < self.model.depth and self.builder.has_time(6):
            compression = replace(self._design(passed), blocks=blocks)
            self.builder.recovered(compression, shortened(student, blocks), 1)

    def _design(self, rung: int) -> CompressionConfig:
        return CompressionConfig(SHARES[rung], self.tolerance)

    def _accurate(self, attempt: Attempt) -> bool:
        loss = attempt.loss
        if self.max_drop is None:
            return loss.points < 100
        return loss.bound <= self.max_drop and not loss.worse

    def _slight(self, attempt: Attempt) -> bool:
        """Whether the loss is too small to go on looking for a smaller one."""
        return self._accurate(attempt) and attempt.loss.bound <= self.slight_drop

    def _in_budget(self, attempt: Attempt, share: float = 1.0) -> bool:
        return self.budget_ms is None or attempt.p95_ms <= share * self.budget_ms

    def _budget_is_met(self) -> bool:
        return self.budget_ms is not None and any(
            self._slight(each) and self._in_budget(each, _COMFORTABLE)
            for each in self.builder.attempts
        )

    def outcome(self) -> Outcome:
        tried = self.builder.attempts
        accurate = [index for index, each in enumerate(tried) if index and self._accurate(each)]
        if accurate and self.budget_ms is None:
            self.builder.time_in_turns(
                [0, *sorted(accurate, key=lambda i: tried[i].latency_ms)[:2]]
            )
        attempts = [replace(each, rejected=self._fault(each)) for each in tried]
        passing = [each for each in attempts if not each.rejected]
        if self.budget_ms is None or not passing:
            accurate_ones = [each for each in attempts if self._accurate(each)]
            fastest = min(each.latency_ms for each in accurate_ones)
            passing = [each for each in accurate_ones if each.latency_ms <= _SAME_SPEED * fastest]
        chosen = min(passing, key=lambda a: (not self._in_budget(a, _COMFORTABLE), a.loss.bound))
        return Outcome(chosen, tuple(attempts), self.builder.estimator.images)

    def _fault(self, attempt: Attempt) -> str | None:
        loss = attempt.loss
        if not self._accurate(attempt):
            worse = ", ".join(loss.worse)
            return f"clearly worse on {worse}" if worse else f"may lose {loss.bound:.2f} points"
        if not self._in_budget(attempt):
            return f"p95 of {attempt.p95_ms:.1f} ms is over budget"
        return None
