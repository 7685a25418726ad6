"""Scoring and timing a candidate and its baseline, and turning that into a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import numpy as np

from vitfit.bundle import VERDICTS, Bundle
from vitfit.data.attributes import absent_slices
from vitfit.data.dataset import UNKNOWN, Dataset, match_classes
from vitfit.errors import InputError
from vitfit.evaluation.hardware import this_hardware
from vitfit.evaluation.latency import RUNS_FOR, time_pipelines
from vitfit.progress import log
from vitfit.release import rules
from vitfit.release.policy import Policy
from vitfit.release.registry import live_bundle
from vitfit.release.verdicts import Outcome, Rule, Verdict, store_verdict
from vitfit.report.records import Evidence, Measured
from vitfit.runtime import Device
from vitfit.runtimes.reference_output import replay
from vitfit.staging import SEAL, check_destination
from vitfit.workflows.checks import check_model
from vitfit.workflows.evaluation_set import (
    EvaluationSet,
    ModelResult,
    unchecked_group,
)
from vitfit.workflows.evidence import Assessment
from vitfit.workflows.loaded_model import LoadedModel, load_for_evaluation

if TYPE_CHECKING:
    from vitfit.models.model import Model

BASELINE = "baseline"


@dataclass(frozen=True)
class GateResult:
    verdict: Verdict
    assessment: Assessment | None
    """None if the candidate failed before there was anything to score."""

    @property
    def outcome(self) -> Outcome:
        return self.verdict.outcome

    @property
    def passed(self) -> bool:
        return self.verdict.passed

    @property
    def evidence(self) -> Evidence:
        return self._scored().evidence(self.verdict)

    def illustrated(self) -> Evidence:
        """The evidence with its pictures, for a report."""
        return self._scored().illustrated(self.verdict)

    def measure(
        self, name: str, model: "str | Path | Bundle | Model", *, timing_seconds: float = 5
    ) -> Measured:
        """Score and time one more model on the same data, for a report's alternatives."""
        return self._scored().measure(name, model, timing_seconds=timing_seconds)

    def _scored(self) -> Assessment:
        if self.assessment is None:
            raise InputError(f"{self.verdict.candidate} was not scored: its verdict says why")
        return self.assessment


def model_to_replace(
    against: str | Path | None, registry: str | Path
) -> str | Path | Bundle | None:
    if against != "live":
        return against
    if live := live_bundle(registry):
        return live
    raise InputError(
        f"nothing is live in {Path(registry).absolute()}: check --registry, or leave out --against "
        "for a first release"
    )


def run_gate(
    candidate: str | Path | Bundle,
    baseline: str | Path | Bundle | None,
    dataset: Dataset,
    policy: Policy,
    *,
    remembered: Policy,
    replaces: bool,
    no_group: bool,
    names: tuple[str | None, str | None] = (None, None),
    device: Device = "auto",
    timing_seconds: float = 10,
    judge_baseline: bool = False,
) -> GateResult:
    """The gate on data that is already read. Each model is scored once.

    Unless the candidate `replaces` the baseline, only a clear loss against it counts. `names`
    stand in for the two models' paths. With `judge_baseline`, that gets a verdict of its own too.
    """
    check_model(baseline)
    new = load_for_evaluation(candidate, device, name=names[0], to_predict=False)
    old = None if baseline is None else load_for_evaluation(baseline, device, name=names[1])
    if unknown := sorted(policy.min_recall.keys() - set(new.contract.labels)):
        raise InputError(
            f"a least recall is set for {unknown[0]!r}, which {new.name} does not know"
        )
    scorable = _can_score(new, old)
    if scorable:
        _check_labels(dataset, new)
    if new.bundle and not _is_released(new.bundle):
        check_destination(new.bundle.path / VERDICTS / "verdict", overwrite=False)
    absent = absent_slices(dataset, policy.slices)
    slices = [name for name in policy.slices if name not in absent]
    test_set = EvaluationSet.of(dataset, slices, filter(None, (new, old)), join_copies=True)
    assessment = _assess(test_set, new, old, policy, timing_seconds) if scorable else None
    data_checksum = test_set.checksum()

    def judged(
        loaded: LoadedModel, trial: ModelResult | None, paired: list[Rule], **fields: Any
    ) -> Verdict:
        found = [*paired, *_own_rules(loaded, trial, dataset, policy, no_group=no_group)]
        found += [rules.missing_slices_rule(absent)] if absent else []
        verdict = Verdict(
            outcome=rules.overall_outcome(found),
            candidate=loaded.name,
            candidate_digest=loaded.digest(),
            serving_file=loaded.pipeline.session.runtime.file if loaded.bundle else None,
            engine=loaded.pipeline.session.engine,
            data=test_set.name,
            data_checksum=data_checksum,
            hardware=this_hardware(),
            policy=policy,
            loosened=policy.looser_than(remembered),
            rules=tuple(found),
            **fields,
        )
        if loaded.bundle and not _is_released(loaded.bundle):
            store_verdict(loaded.bundle, verdict)
        else:
            log.info("%s is released or is no bundle, so its verdict is not stored", loaded.name)
        return verdict

    trial = assessment.candidate if assessment else None
    if old is None:
        return GateResult(judged(new, trial, []), assessment)
    paired, more_groups = [], None
    if assessment and assessment.baseline and assessment.comparison:
        paired = rules.comparison_rules(
            assessment.comparison, assessment.baseline.leaks, same_model=new.same_as(old)
        )
        if paired[0].outcome == rules.UNSETTLED and paired[0].interval:
            more_groups = assessment.comparison.more_groups
        if judge_baseline:
            judged(old, assessment.baseline, [])
    paired.append(rules.contract_rule(new.contract, old.contract))
    verdict = judged(
        new,
        trial,
        paired if replaces else [*map(rules.as_comparison, paired)],
        baseline=old.name,
        baseline_digest=old.digest(),
        can_replace=rules.overall_outcome(paired) == "pass",
        more_groups=more_groups,
    )
    return GateResult(verdict, assessment)


def _is_released(bundle: Bundle) -> bool:
    """A registry's version never changes, not even by gaining a verdict."""
    return (bundle.path.resolve().parent / SEAL).exists()


def _check_labels(dataset: Dataset, loaded: LoadedModel) -> None:
    labels = loaded.contract.labels
    unknown = np.flatnonzero(match_classes(dataset, labels) == UNKNOWN).tolist()
    if unknown:
        raise InputError(
            f"{dataset.source} labels {dataset.paths[unknown[0]].name} "
            f"{dataset.labels[unknown[0]]!r}, which is no class of {loaded.name} "
            f"({shorten(', '.join(labels), 80)}), so {len(unknown)} image(s) could not be scored: "
            "use the model's names, or remove those images"
        )


def _is_trained(loaded: LoadedModel) -> bool:
    labelled = bool(loaded.contract.labels)
    return labelled and (loaded.bundle is None or loaded.bundle.manifest.head_trained)


def _can_score(new: LoadedModel, old: LoadedModel | None) -> bool:
    """Models with no class in common have failed on their contracts, and cannot be compared."""
    labels = set(new.contract.labels)
    return _is_trained(new) and not (old and labels.isdisjoint(old.contract.labels))


def _own_rules(
    loaded: LoadedModel,
    trial: ModelResult | None,
    dataset: Dataset,
    policy: Policy,
    *,
    no_group: bool,
) -> Iterator[Rule]:
    """The rules that need no baseline."""
    if trial:
        assert trial.timing is not None, "the gate times every model that it scores"
        yield rules.chance_rule(trial.evaluation, loaded.pipeline.task)
        yield rules.coverage_rule(trial.evaluation)
        yield from rules.recall_rules(trial.evaluation, policy)
        yield from rules.budget_rules(trial.timing, policy)
        yield rules.leak_rule(
            trial.leaks,
            on_record=loaded.history.seen is not None,
            unchecked_group=unchecked_group(dataset, loaded.history),
            no_group=no_group,
        )
    yield rules.head_rule(_is_trained(loaded))
    if loaded.bundle:
        yield rules.reference_output_rule(replay(loaded.bundle, loaded.pipeline.session))


def _assess(
    test_set: EvaluationSet,
    new: LoadedModel,
    old: LoadedModel | None,
    policy: Policy,
    timing_seconds: float,
) -> Assessment:
    trials = [test_set.trial(loaded) for loaded in (new, old) if loaded]
    paths = test_set.dataset.paths
    timings = time_pipelines(
        [trial.loaded.pipeline for trial in trials],
        paths,
        seconds=timing_seconds,
        fewest_runs=RUNS_FOR[50 if policy.max_latency_ms is None else 95],
    )
    timed: list[ModelResult] = []
    for trial, timing in zip(trials, timings, strict=True):
        loaded = trial.loaded
        # A fresh process takes seconds to import torch, which only a budget is worth.
        wanted = loaded.runs_graph or (loaded is new and policy.max_memory_bytes is not None)
        memory = loaded.peak_memory(paths, test_set.sizes) if wanted else None
        timed.append(replace(trial, timing=timing.changed(peak_memory_bytes=memory)))
    if old is None:
        return Assessment(test_set, timed[0])
    return Assessment(
        test_set, timed[0], timed[1], test_set.compare(timed[0], timed[1], policy.margin)
    )
