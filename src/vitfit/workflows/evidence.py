"""From trials to the part of a report that comes from the test data."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vitfit.bundle import Bundle
from vitfit.data.defects import find_defects
from vitfit.evaluation.compare import Comparison
from vitfit.evaluation.latency import time_pipelines
from vitfit.release.verdicts import Verdict
from vitfit.report.galleries import galleries
from vitfit.report.records import Evidence, Measured
from vitfit.report.sight import sight
from vitfit.workflows.evaluation_set import EvaluationSet, ModelResult
from vitfit.workflows.loaded_model import load_for_evaluation, other_differences

if TYPE_CHECKING:
    from vitfit.models.model import Model


@dataclass(frozen=True)
class Assessment:
    """A candidate on test data, beside its baseline if it has one."""

    test_set: EvaluationSet
    candidate: ModelResult
    baseline: ModelResult | None = None
    comparison: Comparison | None = None

    def warnings(self) -> tuple[str, ...]:
        return (*self.candidate.warnings(), *(self.baseline.warnings() if self.baseline else ()))

    def evidence(self, verdict: Verdict | None = None) -> Evidence:
        new, old = self.candidate, self.baseline
        return Evidence(
            data=self.test_set.name,
            candidate=new.measured(),
            baseline=old.measured() if old else None,
            comparison=self.comparison,
            differences=other_differences(new.loaded, old.loaded) if old else (),
            verdict=verdict,
            warnings=self.warnings(),
        )

    def illustrated(self, verdict: Verdict | None = None) -> Evidence:
        """The evidence with its pictures, which take a second or two to make."""
        plain, dataset, sizes = self.evidence(verdict), self.test_set.dataset, self.test_set.sizes
        defects = find_defects(dataset)

        def with_sight(model: Measured) -> Measured:
            return model.changed(sight=sight(model.contract, dataset.paths, sizes, defects))

        return plain.changed(
            candidate=with_sight(plain.candidate),
            baseline=with_sight(plain.baseline) if plain.baseline else None,
            galleries=galleries(
                dataset,
                defects,
                self.candidate.loaded.pipeline,
                self.candidate.scores,
                self.baseline.scores if self.baseline else None,
            ),
        )

    def alternative(self, trial: ModelResult) -> Measured:
        difference = self.test_set.compare(trial, self.candidate).difference
        return trial.measured().changed(against_candidate=difference)

    def measure(
        self, name: str, model: "str | Path | Bundle | Model", *, timing_seconds: float = 5
    ) -> Measured:
        """Score and time one more model on the same data, for a report's alternatives."""
        loaded = load_for_evaluation(model, self.candidate.loaded.device, name=name)
        trial = self.test_set.trial(loaded)
        paths = self.test_set.dataset.paths
        (timing,) = time_pipelines([loaded.pipeline], paths, seconds=timing_seconds)
        return self.alternative(trial).changed(timing=timing)
