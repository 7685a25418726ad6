"""Which candidates to try, and which to keep.

With no latency budget that is the fastest within the allowed loss. With one, it is the most
accurate within the budget.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from vitfit.compression.candidates import CandidateBuilder
from vitfit.compression.config import DEFAULT_DROP, Candidate, CompressionConfig
from vitfit.compression.reduced import can_reduce, merging_blocks
from vitfit.models.surgery import shortened

SHARES = (1.0, 0.86, 0.78, 0.71, 0.65, 0.6, 0.55, 0.5, 0.42, 0.33, 0.25)
"""The rungs of the search: the share of tokens that each merge keeps."""
TOLERANCES = (0.08, 0.035, 0.025)
_INT8_ALLOWANCE = 0.6
"""The share of the allowed loss that int8 alone may take before a stricter tolerance is tried."""
_RUNGS_FROM_DISTILLATION = 3
_FEW_CLASSES = 50
_SAME_SPEED = 1.03
_COMFORTABLE = 0.9
"""A p95 nearer to the budget than this share of it may be over it the next time."""


def search(builder: CandidateBuilder) -> tuple[Candidate, ...]:
    """Every candidate that was tried, of which one is chosen."""
    rival = builder.config.precision_of
    chosen = _match_precision(builder, rival) if rival else _Search(builder).choose()
    return tuple(each.changed(chosen=each is chosen) for each in builder.candidates)


def _match_precision(builder: CandidateBuilder, rival: CompressionConfig) -> Candidate:
    """A baseline is timed in its rival's precision, unless that would cost it accuracy."""
    if rival.tolerance is not None:
        matched = builder.attempt(CompressionConfig(tolerance=rival.tolerance))
        if matched.accuracy.estimate <= DEFAULT_DROP:
            return matched
    return builder.candidates[0]


class _Search:
    def __init__(self, builder: CandidateBuilder) -> None:
        self.builder, self.model = builder, builder.model
        self.max_drop, self.budget_ms = builder.config.max_drop, builder.config.max_latency_ms
        self.slight_drop = DEFAULT_DROP if self.max_drop is None else self.max_drop
        self.tolerance: float | None = None
        self.undistilled: dict[int, Candidate] = {}

    def _explore(self) -> None:
        if self._budget_is_met():
            return
        self._settle_precision()
        if self._budget_is_met() or not (can_reduce(self.model) and merging_blocks(self.model)):
            return
        if self.budget_ms is not None:
            rung = (
                self._last_rung(lambda candidate: not self._in_budget(candidate, _COMFORTABLE)) + 1
            )
            if rung < len(SHARES) and self.builder.has_time(2):
                self.builder.distilled(self._config_at(rung), self.model, 0.7)
        if not self._budget_is_met() and self.max_drop is not None:
            self._push_with_distillation(self._last_rung(self._accurate))

    def _settle_precision(self) -> None:
        """Choose the loosest int8 tolerance that beats float and leaves some loss to merging."""
        for tolerance in TOLERANCES:
            # Frames of windows are so slow that int8 wins back its time as soon as they are tested.
            needed = self.model.contract.windows and tolerance == TOLERANCES[0]
            if not (needed or self.builder.has_time()):
                return
            candidate = self.builder.attempt(CompressionConfig(tolerance=tolerance))
            if candidate.compression.tolerance is None or not self._last_beats_float():
                return
            if self._slight(candidate):
                self.tolerance = tolerance
                if candidate.accuracy.estimate <= _INT8_ALLOWANCE * self.slight_drop:
                    return

    def _last_beats_float(self) -> bool:
        """If int8 seems slower, both are timed again, in case the machine was briefly busy."""
        tried = self.builder.candidates
        if tried[-1].latency_ms >= tried[0].latency_ms:
            self.builder.time_in_turns([0, len(tried) - 1])
        return tried[-1].latency_ms < tried[0].latency_ms

    def _last_rung(self, holds: Callable[[Candidate], bool]) -> int:
        """By bisection, the last rung of which `holds` is true without self-distillation."""
        low, high = 0, len(SHARES)
        while high - low > 1 and self.builder.has_time():
            middle = (low + high) // 2
            if middle not in self.undistilled:
                self.undistilled[middle] = self.builder.attempt(self._config_at(middle))
            low, high = (middle, high) if holds(self.undistilled[middle]) else (low, middle)
        return low

    def _push_with_distillation(self, passed: int) -> None:
        """Try later rungs with self-distillation, each starting from the last one's weights."""
        student, failed = self.model, len(SHARES)
        rung = min(passed + _RUNGS_FROM_DISTILLATION, failed - 1)
        while passed < rung < failed and self.builder.has_time(3):
            candidate, student = self.builder.distilled(self._config_at(rung), student, 0.55)
            if self._accurate(candidate):
                passed, rung = rung, rung + 1
            else:
                failed, rung = rung, rung - 1
        # The last blocks tell many classes apart, so only a task with few can do without them.
        blocks = math.ceil(self.model.depth * 2 / 3)
        few_classes = len(self.model.contract.labels) <= _FEW_CLASSES
        if few_classes and blocks < self.model.depth and self.builder.has_time(6):
            compression = replace(self._config_at(passed), blocks=blocks)
            self.builder.distilled(compression, shortened(student, blocks), 1)

    def _config_at(self, rung: int) -> CompressionConfig:
        return CompressionConfig(SHARES[rung], self.tolerance)

    def _accurate(self, candidate: Candidate) -> bool:
        loss = candidate.accuracy
        if self.max_drop is None:
            return loss.points < 100
        return loss.bound <= self.max_drop and not loss.worse

    def _slight(self, candidate: Candidate) -> bool:
        """Whether the loss is too small to go on looking for a smaller one."""
        return self._accurate(candidate) and candidate.accuracy.bound <= self.slight_drop

    def _in_budget(self, candidate: Candidate, share: float = 1.0) -> bool:
        return self.budget_ms is None or candidate.p95_ms <= share * self.budget_ms

    def _budget_is_met(self) -> bool:
        return self.budget_ms is not None and any(
            self._slight(each) and self._in_budget(each, _COMFORTABLE)
            for each in self.builder.candidates
        )

    def choose(self) -> Candidate:
        if self.budget_ms is None or not self.model.contract.first_look:
            return self._choose_file()
        # The faster the file, the more windows fit into the budget.
        budget_ms, self.budget_ms = self.budget_ms, None
        fastest = self._choose_file()
        self.budget_ms, tried = budget_ms, self.builder.candidates
        limited = self.builder.with_window_limit(fastest, budget_ms)
        tried[-1] = limited.changed(rejected=self._fault(limited))
        return tried[-1]

    def _choose_file(self) -> Candidate:
        self._explore()
        tried = self.builder.candidates
        accurate = [index for index, each in enumerate(tried) if index and self._accurate(each)]
        if accurate and self.budget_ms is None:
            self.builder.time_in_turns(
                [0, *sorted(accurate, key=lambda i: tried[i].latency_ms)[:2]]
            )
        tried[:] = [each.changed(rejected=self._fault(each)) for each in tried]
        passing = [each for each in tried if not each.rejected]
        if self.budget_ms is None or not passing:
            accurate_ones = [each for each in tried if self._accurate(each)]
            fastest = min(each.latency_ms for each in accurate_ones)
            passing = [each for each in accurate_ones if each.latency_ms <= _SAME_SPEED * fastest]
        return min(passing, key=lambda c: (not self._in_budget(c, _COMFORTABLE), c.accuracy.bound))

    def _fault(self, candidate: Candidate) -> str | None:
        loss = candidate.accuracy
        if not self._accurate(candidate):
            worse = ", ".join(loss.worse)
            return f"clearly worse on {worse}" if worse else f"may lose {loss.bound:.2f} points"
        if not self._in_budget(candidate):
            return f"p95 of {candidate.p95_ms:.1f} ms is over budget"
        return None
