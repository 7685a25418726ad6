"""`gate`: may this model take the place of that one?"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from vitfit.bundle import VERDICTS, Bundle
from vitfit.commands.checks import check_model
from vitfit.commands.evidence import Assessment
from vitfit.commands.subjects import Subject, open_subject
from vitfit.commands.trials import Ground, Trial, recordable
from vitfit.errors import InputError
from vitfit.images.attributes import check_slice_names
from vitfit.images.dataset import Dataset, read_dataset
from vitfit.images.duplicates import Leak
from vitfit.measure.hardware import this_hardware
from vitfit.measure.latency import RUNS_FOR, time_backends
from vitfit.progress import log
from vitfit.report.records import Evidence, Measured, Report, as_text
from vitfit.report.write import check_report_folder, publish_report
from vitfit.runtime.backend import Device
from vitfit.runtime.fixed_image import replay
from vitfit.shipping import gate as rules
from vitfit.shipping.policy import Policy, read_policy
from vitfit.shipping.registry import live_bundle
from vitfit.shipping.verdicts import Outcome, Rule, Verdict, store_verdict
from vitfit.staging import check_destination

if TYPE_CHECKING:
    from vitfit.models.model import Model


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


def gate(
    model: str | Path,
    against: str | Path,
    data: str | Path,
    *,
    group: str | None = None,
    no_group: bool = False,
    slice: str | Iterable[str] = (),
    margin: float | None = None,
    max_latency: str | float | None = None,
    max_memory: str | float | None = None,
    min_recall: Mapping[str, float] | None = None,
    policy: str | Path | None = None,
    registry: str | Path = "registry",
    device: Device = "auto",
    report: str | Path | None = None,
    overwrite: bool = False,
) -> GateResult:
    """Judge `model` against another model, or against "live", and store the verdict with it.

    An argument that is given takes the place of the same key in the `policy` file.
    """
    flags = {
        "margin": margin,
        "max_latency": max_latency,
        "max_memory": max_memory,
        "min_recall": min_recall,
        "slices": ((slice,) if isinstance(slice, str) else tuple(slice)) or None,
    }
    settled = read_policy(policy, flags)
    if report:
        check_report_folder(report, overwrite=overwrite)
    dataset = read_dataset(data, group=group, no_group=no_group)
    baseline = live_bundle(registry) if against == "live" else against
    if baseline is None:
        log.warning("nothing is live in %s, so there is no baseline to compare with", registry)
    result = run_gate(model, baseline, dataset, settled, device=device)
    if report and result.assessment:
        page = Report(title=as_text(f"{model} against {against}"), evidence=result.illustrated())
        publish_report(report, page, overwrite=overwrite)
    elif report:
        log.warning("%s was not scored, so there is no report", model)
    return result


def run_gate(
    candidate: str | Path | Bundle,
    baseline: str | Path | Bundle | None,
    dataset: Dataset,
    policy: Policy,
    *,
    leaks: Sequence[Leak] = (),
    names: tuple[str | None, str | None] = (None, None),
    device: Device = "auto",
    timing_seconds: float = 10,
) -> GateResult:
    """The gate on data that is already read. Each model is scored once.

    `leaks` are any that the caller knows of, and `names` stand in for the two models' paths.
    """
    check_slice_names(dataset, policy.slices)
    check_model(baseline)
    new = open_subject(candidate, device, name=names[0], to_predict=False)
    old = None if baseline is None else open_subject(baseline, device, name=names[1])
    contract = new.backend.contract
    if unknown := sorted(policy.min_recall.keys() - set(contract.labels)):
        raise InputError(
            f"a least recall is set for {unknown[0]!r}, which {new.name} does not know"
        )
    if new.bundle:
        check_destination(new.bundle.path / VERDICTS / "verdict", overwrite=False)
    ground = Ground.of(dataset, policy.slices, filter(None, (new, old)))

    found = _bundle_rules(new, old)
    assessment, more_groups = None, None
    if _can_score(new, old):
        assessment = _assess(ground, new, old, policy, timing_seconds)
        found = [*_measured_rules(assessment, policy, leaks), *found]
        if assessment.comparison and found[0].outcome == rules.UNSETTLED:
            more_groups = assessment.comparison.more_groups
    verdict = Verdict(
        outcome=rules.overall_outcome(found),
        candidate=new.name,
        candidate_digest=new.digest(),
        baseline=old.name if old else None,
        baseline_digest=old.digest() if old else None,
        data=ground.name,
        data_checksum=ground.checksum(),
        hardware=this_hardware(),
        policy=policy,
        rules=tuple(found),
        more_groups=more_groups,
        notes=assessment.warnings() if assessment else (),
    )
    if new.bundle:
        store_verdict(new.bundle, verdict)
    else:
        log.info("%s is not a bundle, so the verdict is not stored", new.name)
    return GateResult(verdict, assessment)


def _is_trained(subject: Subject) -> bool:
    labelled = bool(subject.backend.contract.labels)
    return labelled and (subject.bundle is None or subject.bundle.manifest.head_trained)


def _can_score(new: Subject, old: Subject | None) -> bool:
    """Models with no class in common have failed on their contracts, and cannot be compared."""
    labels = set(new.backend.contract.labels)
    return _is_trained(new) and not (old and labels.isdisjoint(old.backend.contract.labels))


def _bundle_rules(new: Subject, old: Subject | None) -> list[Rule]:
    found = [rules.contract_rule(new.backend.contract, old.backend.contract)] if old else []
    found.append(rules.head_rule(_is_trained(new)))
    if new.bundle:
        found.append(rules.fixed_image_rule(replay(new.bundle, new.backend)))
    return found


def _assess(
    ground: Ground, new: Subject, old: Subject | None, policy: Policy, timing_seconds: float
) -> Assessment:
    trials = [ground.trial(subject) for subject in (new, old) if subject]
    paths = ground.dataset.paths
    timings = time_backends(
        [trial.subject.backend for trial in trials],
        paths,
        seconds=timing_seconds,
        fewest_runs=RUNS_FOR[50 if policy.max_latency_ms is None else 95],
    )
    timed: list[Trial] = []
    for trial, timing in zip(trials, timings, strict=True):
        subject = trial.subject
        # A fresh process takes seconds to import torch, which only a budget is worth.
        wanted = subject.runs_graph or (subject is new and policy.max_memory_bytes is not None)
        memory = subject.peak_memory(paths, ground.sizes) if wanted else None
        timed.append(
            replace(trial, timing=timing.changed(engine=subject.engine, peak_memory_bytes=memory))
        )
    if old is None:
        return Assessment(ground, timed[0])
    return Assessment(ground, timed[0], timed[1], ground.compare(timed[0], timed[1], policy.margin))


def _measured_rules(assessment: Assessment, policy: Policy, leaks: Sequence[Leak]) -> list[Rule]:
    new, old, comparison = assessment.candidate, assessment.baseline, assessment.comparison
    found = []
    if old and comparison:
        same_model = new.subject.same_as(old.subject)
        found += [
            rules.accuracy_rule(comparison, same_model=same_model),
            rules.parts_rule(comparison),
        ]
    assert new.timing is not None, "the gate times every model that it scores"
    return [
        *found,
        *rules.recall_rules(new.evaluation, policy),
        *rules.budget_rules(new.timing, policy),
        rules.leak_rule(
            recordable(leaks) + new.leaks, on_record=new.subject.trained_on() is not None
        ),
    ]
