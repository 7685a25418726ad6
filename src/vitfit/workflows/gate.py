"""The gate: score and time a candidate and its baseline, apply the rules, store the verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np

from vitfit.bundle import VERDICTS, Bundle
from vitfit.data.attributes import absent_slices
from vitfit.data.dataset import UNKNOWN, Dataset
from vitfit.errors import InputError
from vitfit.evaluation.hardware import this_hardware
from vitfit.evaluation.latency import RUNS_FOR, time_pipelines
from vitfit.evaluation.localisation import localise
from vitfit.progress import log
from vitfit.release import rules
from vitfit.release.policy import Policy
from vitfit.release.registry import live_bundle
from vitfit.release.verdicts import Outcome, Rule, Verdict, store_verdict
from vitfit.report.records import Evidence
from vitfit.runtimes.reference_output import replay
from vitfit.staging import SEAL, check_destination
from vitfit.workflows.assessment import Assessment
from vitfit.workflows.evaluation_set import EvaluationSet, ScoredModel, unchecked_group
from vitfit.workflows.loaded_model import LoadedModel
from vitfit.workflows.opening import resolved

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
        if self.assessment is None:
            raise InputError(f"{self.verdict.candidate} was not scored: its verdict says why")
        return self.assessment.evidence(self.verdict)


def model_to_replace(
    against: str | Path | None, registry: str | Path
) -> str | Path | Bundle | None:
    if against != "live":
        return None if against is None else resolved(against)
    if live := live_bundle(registry):
        return live
    raise InputError(
        f"nothing is live in {Path(registry).absolute()}: check --registry, or leave out --against "
        "for a first release"
    )


def run_gate(
    candidate: LoadedModel,
    baseline: LoadedModel | None,
    dataset: Dataset,
    policy: Policy,
    *,
    remembered: Policy,
    replaces: bool,
    no_group: bool,
    timing_seconds: float = 10,
    gate_baseline: bool = False,
) -> GateResult:
    """Each model is scored once. The verdict records where `policy` is looser than `remembered`.

    Unless the candidate `replaces` the baseline, only a clear loss against it counts. With
    `gate_baseline`, the baseline gets a verdict of its own too.
    """
    if unknown := sorted(policy.min_recall.keys() - set(candidate.contract.labels)):
        raise InputError(
            f"a least recall is set for {unknown[0]!r}, which {candidate.name} does not know"
        )
    scorable = _can_score(candidate, baseline)
    if scorable:
        _check_labels(dataset, candidate)
    if candidate.bundle and not _is_released(candidate.bundle):
        check_destination(candidate.bundle.path / VERDICTS / "verdict", overwrite=False)
    absent = absent_slices(dataset, policy.slices)
    slices = [name for name in policy.slices if name not in absent]
    models = [candidate, baseline] if baseline else [candidate]
    test_set = EvaluationSet.of(dataset, slices, models, join_copies=True)
    scored = _score_and_time(test_set, models, policy, timing_seconds) if scorable else {}
    data_checksum = test_set.checksum()

    def verdict_on(model: LoadedModel, paired: Sequence[Rule] = (), **fields: Any) -> Verdict:
        found = [
            *paired,
            *_own_rules(model, scored.get(model), test_set, policy, no_group=no_group),
        ]
        found += [rules.missing_slices_rule(absent)] if absent else []
        verdict = Verdict(
            outcome=rules.overall_outcome(found),
            candidate=model.name,
            candidate_digest=model.digest(),
            serving_file=model.pipeline.session.runtime.file if model.bundle else None,
            engine=model.pipeline.session.engine,
            data=test_set.name,
            data_checksum=data_checksum,
            hardware=this_hardware(),
            policy=policy,
            loosened=policy.looser_than(remembered),
            rules=tuple(found),
            **fields,
        )
        if model.bundle and not _is_released(model.bundle):
            store_verdict(model.bundle, verdict)
        else:
            log.info("%s is released or is no bundle, so its verdict is not stored", model.name)
        return verdict

    if baseline is None:
        assessment = Assessment(test_set, scored[candidate]) if scored else None
        return GateResult(verdict_on(candidate), assessment)
    assessment, paired, more_groups = None, [], None
    if scored:
        new, old = scored[candidate], scored[baseline]
        comparison = test_set.compare(new, old, policy.margin)
        assessment = Assessment(test_set, new, old, comparison)
        paired = rules.comparison_rules(
            comparison, old.leaks, same_model=candidate.same_as(baseline)
        )
        if paired[0].outcome == rules.UNSETTLED and paired[0].interval:
            more_groups = comparison.more_groups
        if gate_baseline:
            verdict_on(baseline)
    paired.append(rules.contract_rule(candidate.contract, baseline.contract))
    verdict = verdict_on(
        candidate,
        paired if replaces else [*map(rules.as_comparison, paired)],
        baseline=baseline.name,
        baseline_digest=baseline.digest(),
        can_replace=rules.overall_outcome(paired) == "pass",
        more_groups=more_groups,
    )
    return GateResult(verdict, assessment)


def _is_released(bundle: Bundle) -> bool:
    """A registry's version never changes, not even by gaining a verdict."""
    return (bundle.path.resolve().parent / SEAL).exists()


def _check_labels(dataset: Dataset, loaded: LoadedModel) -> None:
    labels = loaded.contract.labels
    targets = loaded.pipeline.task.scoring.targets(dataset, labels).reshape(len(dataset), -1)
    if unknown := np.flatnonzero(targets[:, 0] == UNKNOWN).tolist():
        name = min(set(dataset.label_sets[unknown[0]]) - set(labels))
        raise InputError(
            f"{dataset.source} labels {dataset.paths[unknown[0]].name} "
            f"{name!r}, which is no class of {loaded.name} "
            f"({shorten(', '.join(labels), 80)}), so {len(unknown)} image(s) could not be scored: "
            "use the model's names, or remove those images"
        )


def _is_trained(loaded: LoadedModel) -> bool:
    labelled = bool(loaded.contract.labels)
    return labelled and (loaded.bundle is None or loaded.bundle.manifest.head_trained)


def _can_score(new: LoadedModel, old: LoadedModel | None) -> bool:
    """Models that share no class, or differ in task, have failed on their contracts."""
    labels, task = set(new.contract.labels), new.contract.task
    apart = old and (labels.isdisjoint(old.contract.labels) or task != old.contract.task)
    return _is_trained(new) and not apart


def _own_rules(
    loaded: LoadedModel,
    scored: ScoredModel | None,
    test_set: EvaluationSet,
    policy: Policy,
    *,
    no_group: bool,
) -> Iterator[Rule]:
    """The rules that need no baseline."""
    if scored:
        assert scored.timing is not None, "the gate times every model that it scores"
        yield rules.chance_rule(scored.evaluation, loaded.pipeline.task)
        yield rules.coverage_rule(scored.evaluation)
        yield from rules.recall_rules(scored.evaluation, policy)
        yield from rules.good_parts_rule(scored.evaluation, loaded.contract.normal, policy)
        if found := localise(loaded.pipeline, test_set.dataset, test_set.sizes):
            yield rules.localisation_rule(found)
        yield from rules.budget_rules(scored.timing, policy)
        yield rules.leak_rule(
            scored.leaks,
            seen=loaded.history.seen,
            unchecked_group=unchecked_group(test_set.dataset, loaded.history),
            no_group=no_group,
        )
    yield rules.head_rule(_is_trained(loaded))
    if loaded.bundle:
        yield rules.reference_output_rule(replay(loaded.bundle, loaded.pipeline.session))


def _score_and_time(
    test_set: EvaluationSet, models: Sequence[LoadedModel], policy: Policy, seconds: float
) -> dict[LoadedModel, ScoredModel]:
    """The candidate comes first in `models`."""
    scored, paths = {model: test_set.score(model) for model in models}, test_set.dataset.paths
    timings = time_pipelines(
        [model.pipeline for model in models],
        paths,
        seconds=seconds,
        fewest_runs=RUNS_FOR[50 if policy.max_latency_ms is None else 95],
    )
    for model, timing in zip(models, timings, strict=True):
        # A fresh process takes seconds to import torch, which only a budget is worth.
        wanted = model.runs_graph or (model is models[0] and policy.max_memory_bytes is not None)
        memory = model.peak_memory(paths, test_set.sizes) if wanted else None
        scored[model] = replace(scored[model], timing=timing.changed(peak_memory_bytes=memory))
    return scored
