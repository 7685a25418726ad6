"""From scored models to the part of a report that comes from the test data."""

from dataclasses import dataclass, replace

from vitfit.data.defects import find_defects
from vitfit.evaluation.compare import Comparison
from vitfit.evaluation.latency import time_pipelines
from vitfit.release.verdicts import Verdict
from vitfit.report.galleries import galleries
from vitfit.report.records import Evidence, Measured
from vitfit.report.sight import sight
from vitfit.workflows.evaluation_set import EvaluationSet, ScoredModel
from vitfit.workflows.loaded_model import LoadedModel, other_differences


@dataclass(frozen=True)
class Assessment:
    """A candidate on test data, beside its baseline if it has one."""

    test_set: EvaluationSet
    candidate: ScoredModel
    baseline: ScoredModel | None = None
    comparison: Comparison | None = None

    def evidence(self, verdict: Verdict | None = None) -> Evidence:
        new, old = self.candidate, self.baseline
        return Evidence(
            data=self.test_set.name,
            candidate=new.measured(),
            baseline=old.measured() if old else None,
            comparison=self.comparison,
            differences=other_differences(new.loaded, old.loaded) if old else (),
            verdict=verdict,
            warnings=(*new.warnings(), *(old.warnings() if old else ())),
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
                self.candidate.scores.by_image,
                self.baseline.scores.by_image if self.baseline else None,
            ),
        )

    def alternative(self, other: ScoredModel) -> Measured:
        """Another model on the same data, set against the candidate."""
        difference = self.test_set.compare(other, self.candidate).difference
        return other.measured().changed(against_candidate=difference)

    def timed_alternative(self, loaded: LoadedModel, seconds: float) -> Measured:
        scored = self.test_set.score(loaded)
        (timing,) = time_pipelines([loaded.pipeline], self.test_set.dataset.paths, seconds=seconds)
        return self.alternative(replace(scored, timing=timing))
