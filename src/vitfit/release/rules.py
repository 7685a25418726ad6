"""The gate's rules. None passes on what it did not check."""

import math
from collections.abc import Iterable, Iterator, Sequence
from textwrap import shorten

from vitfit.contract import Contract
from vitfit.data.leaks.duplicates import Fingerprints, Leak
from vitfit.evaluation.accuracy import Evaluation
from vitfit.evaluation.compare import Comparison, PartChange
from vitfit.evaluation.intervals import FEWEST_GROUPS, FEWEST_IMAGES, Estimate
from vitfit.evaluation.latency import Timing
from vitfit.evaluation.localisation import Localisation
from vitfit.release.policy import Policy
from vitfit.release.verdicts import Bound, Outcome, Rule, RuleOutcome
from vitfit.runtimes.reference_output import Replay
from vitfit.task import Task

UNSETTLED: Outcome = "not enough evidence"
UNJUDGED: RuleOutcome = "unjudged"
_MOSTLY, _FLAGGED_BY_PAINT = 50, 25
_ENOUGH_DATA = f"judging takes at least {FEWEST_IMAGES} images in {FEWEST_GROUPS} groups"


def overall_outcome(rules: Iterable[Rule]) -> Outcome:
    outcomes = {rule.outcome for rule in rules}
    return "fail" if "fail" in outcomes else UNSETTLED if UNSETTLED in outcomes else "pass"


def comparison_rules(
    comparison: Comparison, baseline_leaks: Sequence[Leak], *, same_model: bool
) -> list[Rule]:
    rules = [accuracy_rule(comparison), parts_rule(comparison)]
    if same_model:
        detail = "Both bundles hold the same model under the same contract."
        return [Rule(name=rule.name, outcome="pass", detail=detail) for rule in rules]
    if baseline_leaks:
        detail = (
            f"The baseline learned from {len(baseline_leaks)} of the test images, so the two "
            f"cannot be compared: {_examples(baseline_leaks)}. Test on images that neither saw."
        )
        return [Rule(name=rule.name, outcome=UNSETTLED, detail=detail) for rule in rules]
    return rules


def as_comparison(rule: Rule) -> Rule:
    """Against a model that is not being replaced, only a clear loss holds a release back."""
    return rule.changed(outcome=UNJUDGED) if rule.outcome == UNSETTLED else rule


def accuracy_rule(comparison: Comparison) -> Rule:
    """The burden of proof is on the candidate: it passes only once a real loss is ruled out."""
    change, margin = comparison.decisive, comparison.margin
    scores = f"Balanced accuracy went from {comparison.baseline:.1f} to {comparison.candidate:.1f}"
    outcome: Outcome
    if change.too_small:
        outcome, detail = UNSETTLED, f"{scores}, but {_ENOUGH_DATA}. {_more_data(comparison)}"
    elif change.low >= -margin:
        outcome, detail = "pass", f"{scores}. A loss of over {margin:g} points is ruled out."
    elif change.high < -margin:
        outcome, detail = "fail", f"{scores}, which is clearly a loss of over {margin:g} points."
    else:
        outcome = UNSETTLED
        detail = (
            f"{scores}. A loss of over {margin:g} points is neither shown nor ruled out. "
            + _more_data(comparison)
        )
    return _in_points("overall accuracy", outcome, detail, change, ("low end at least", -margin))


def parts_rule(comparison: Comparison) -> Rule:
    """No test set clears every slice, so one that shows no sign of harm is left unjudged."""
    parts, margin = comparison.classes + comparison.slices, comparison.margin
    open_parts = [p for p in parts if p.difference.too_small or p.difference.low < -margin]
    outcome: RuleOutcome
    if named := comparison.clearly_worse:
        outcome, detail = "fail", f"Clearly worse: {_changes(named)}."
    elif named := comparison.probably_worse:
        outcome = UNSETTLED
        detail = f"Probably worse: {_changes(named)}. Test on more images of that kind."
    elif named := tuple(open_parts):
        outcome = UNJUDGED
        detail = (
            f"None is shown to be worse, but {len(named)} of {len(parts)} have too few images to "
            f"rule out a loss of over {margin:g} points: {_changes(named)}."
        )
    else:
        outcome, named = "pass", parts
        detail = f"For each of {len(parts)}, a loss of over {margin:g} points is ruled out."
    worst = min(named, key=lambda part: part.difference.value)
    shown = worst.joint if outcome == "fail" else worst.difference
    return _in_points("classes and slices", outcome, detail, shown, ("low end at least", -margin))


def missing_slices_rule(columns: Sequence[str]) -> Rule:
    detail = f"The policy slices by {_listed(columns)}, for which the data has no column."
    return Rule(name="slice columns", outcome=UNJUDGED, detail=detail)


def chance_rule(evaluation: Evaluation, task: Task) -> Rule:
    score, chance = evaluation.balanced_accuracy, task.scoring.chance(len(evaluation.classes))
    found = f"Balanced accuracy is {score.value:.1f}, where guessing scores {chance:.1f}"
    outcome: Outcome
    if score.too_small:
        outcome, detail = UNSETTLED, f"{found}, but {_ENOUGH_DATA}."
    elif score.low > chance:
        outcome, detail = "pass", f"{found}."
    elif round(score.value - chance, 4) <= 0:
        outcome, detail = "fail", f"{found}. The model has learned nothing of use."
    else:
        outcome, detail = UNSETTLED, f"{found}. On this much data, that could be luck."
    limit: tuple[Bound, float] = ("low end at least", round(chance, 1))
    return _in_points("better than chance", outcome, detail, score, limit)


def coverage_rule(evaluation: Evaluation) -> Rule:
    outcome: RuleOutcome = "pass"
    detail = "The data has images of every class."
    if untested := evaluation.untested_classes:
        outcome, detail = UNSETTLED, f"The data has no image of {_listed(untested)}: add some."
    elif few := [part.value for part in evaluation.classes if part.score.too_small]:
        outcome = UNJUDGED
        detail = f"There is too little of {_listed(few)} to judge it alone: {_ENOUGH_DATA}."
    return Rule(name="classes tested", outcome=outcome, detail=detail)


def recall_rules(evaluation: Evaluation, policy: Policy) -> Iterator[Rule]:
    recalls = {part.value: part.score for part in evaluation.classes}
    for label, least in policy.min_recall.items():
        name = f"recall of {label}"
        if (recall := recalls.get(label)) is None:
            detail = "The data has no image of this class: add some."
            yield Rule(name=name, outcome=UNSETTLED, detail=detail)
            continue
        outcome = "pass" if recall.low >= least else "fail" if recall.high < least else UNSETTLED
        detail = f"Found {recall.value * recall.images / 100:.0f} of {recall.images} images."
        if outcome == UNSETTLED and least < 100:
            fewest = math.ceil(math.log((1 - recall.confidence) / 2) / math.log(least / 100))
            detail += (
                f" The true recall may be as low as {recall.low:.0f}%. Showing {least:g}% takes at "
                f"least {fewest} separate objects of this class, and more if any is missed."
            )
        elif outcome == UNSETTLED:
            detail += " No amount of data shows a recall of 100%: ask for a little less."
        yield _in_points(name, outcome, detail, recall, ("low end at least", least))


def good_parts_rule(evaluation: Evaluation, normal: str | None, policy: Policy) -> Iterator[Rule]:
    """Among many classes, a model can reject most good parts and still be far above chance."""
    passed = next((part.score for part in evaluation.classes if part.value == normal), None)
    if passed is None or normal in policy.min_recall:
        return
    detail = f"It passes {passed.value * passed.images / 100:.0f} of {passed.images} good images."
    outcome: RuleOutcome = "pass" if passed.low > _MOSTLY else UNJUDGED
    if passed.value < _MOSTLY:
        outcome = "fail" if passed.high < _MOSTLY else UNSETTLED
        detail += f" If rejecting most is intended, give {normal!r} a --min-recall of its own."
    yield _in_points("passes good parts", outcome, detail, passed, ("low end at least", _MOSTLY))


def localisation_rule(found: Localisation) -> Rule:
    """A model that still sees a defect once it is painted out is reading something else."""
    name, flagged, control = "needs the defect", found.still_flagged, found.flagged_by_paint
    where = ""
    if placed := found.on_a_mark:
        where = f" The top region lies on a mark in {placed.value:.0f}% of {placed.images} images."
    if flagged is None:
        detail = f"No defect was both caught and small enough to paint out.{where}"
        return Rule(name=name, outcome=UNJUDGED, detail=detail)
    detail = (
        f"Of {flagged.images} defects that were caught, {flagged.value:.0f}% get the same answer"
    )
    detail += " with their marks painted out."
    outcome: RuleOutcome = UNJUDGED
    if flagged.high < _MOSTLY:
        outcome = "pass"
    elif control and control.value > _FLAGGED_BY_PAINT and flagged.low <= control.high:
        detail += f" But so do {control.value:.0f}% of good images that are painted alike."
    elif flagged.low > _MOSTLY:
        outcome = "fail"
        detail += " The model reads something other than the defect, or the marks miss some of it."
    elif flagged.value > _MOSTLY and not flagged.too_small:
        outcome = UNSETTLED
        detail += " Test on more marked images."
    return _in_points(name, outcome, detail + where, flagged, ("high end at most", _MOSTLY))


def budget_rules(timing: Timing, policy: Policy) -> Iterator[Rule]:
    if policy.max_latency_ms is not None:
        assert timing.p95_ms is not None, "a latency budget is timed until there is a p95"
        yield Rule(
            name="p95 latency",
            outcome=_held(timing.p95_ms <= policy.max_latency_ms),
            detail=f"File to label at batch 1, over {timing.runs} runs of {timing.engine}.",
            figure=timing.p95_ms,
            interval=timing.p95_interval_ms,
            threshold=policy.max_latency_ms,
            unit="ms",
        )
    if policy.max_memory_bytes is not None:
        assert timing.peak_memory_bytes is not None, "a memory budget is always measured"
        yield Rule(
            name="peak memory",
            outcome=_held(timing.peak_memory_bytes <= policy.max_memory_bytes),
            detail="A fresh process that loads the model and answers the largest images.",
            figure=timing.peak_memory_bytes / 1e6,
            threshold=policy.max_memory_bytes / 1e6,
            unit="MB",
        )


def contract_rule(candidate: Contract, baseline: Contract) -> Rule:
    """Callers must be able to send the same files and read the answers in the same way.

    Size, crop and normalisation are free to change, since they travel with the bundle.
    """
    faults = []
    if candidate.task != baseline.task:
        faults.append(f"The task changed from {baseline.task} to {candidate.task}.")
    if candidate.labels != baseline.labels:
        what = "class order" if sorted(candidate.labels) == sorted(baseline.labels) else "classes"
        old, new = (shorten(", ".join(each.labels), 80) for each in (baseline, candidate))
        faults.append(f"The {what} changed from ({old}) to ({new}).")
    if _input(candidate) != _input(baseline):
        faults.append(f"The input changed from {_input(baseline)} to {_input(candidate)}.")
    detail = " ".join(faults) or "The same kind of input, and the same classes in the same order."
    return Rule(name="contract", outcome=_held(not faults), detail=detail)


def head_rule(trained: bool) -> Rule:
    detail = "Its head is trained." if trained else "It has no trained head: run vitfit train."
    return Rule(name="head", outcome=_held(trained), detail=detail)


def reference_output_rule(replay: Replay) -> Rule:
    detail = (
        f"Its outputs are {'as' if replay.intact else 'not as'} they were when the bundle was "
        f"made: off by {replay.error:.2%}, with {replay.tolerance:.2%} allowed."
    )
    return Rule(name="fixed image", outcome=_held(replay.intact), detail=detail)


def leak_rule(
    leaks: Sequence[Leak], *, seen: Fingerprints | None, unchecked_group: str | None, no_group: bool
) -> Rule:
    """`unchecked_group` names the column that training grouped by, if the test data lacks it."""
    outcome: RuleOutcome = "pass"
    detail = "No test image is one that training saw, a copy of one, or in its group."
    if leaks:
        outcome = "fail"
        detail = (
            f"Training saw test images: {_examples(leaks)}. Test on images that it did not see."
        )
        if any(leak.kind == "group" for leak in leaks):
            detail += " If a group's name stands for another object here, give it a new name."
    elif seen is None:
        outcome, detail = UNJUDGED, "The model has no record of training images to check against."
    elif unchecked_group:
        outcome = UNJUDGED if no_group else UNSETTLED
        detail = (
            f"No test image is a copy, but training grouped its images by {unchecked_group}, which "
            "this data does not give, so other photos of the same objects would go unseen."
        )
        detail += "" if no_group else " Add it, or pass --no-group if every object here is new."
    elif not seen.pictured:
        outcome = UNJUDGED
        detail = (
            "No test image is a file that training saw, or in its group. Altered copies would go "
            "unseen, since a bundle of format 1 keeps too little of each image: train it again."
        )
    leaked = len({leak.tested for leak in leaks}) if outcome in ("pass", "fail") else None
    return Rule(
        name="leaks", outcome=outcome, detail=detail, figure=leaked, threshold=0, unit="leaked"
    )


def _examples(leaks: Sequence[Leak]) -> str:
    return "; ".join([*dict.fromkeys(map(str, leaks))][:3])


def _changes(parts: Sequence[PartChange]) -> str:
    worst_first = sorted(parts, key=lambda part: part.difference.value)
    return shorten("; ".join(f"{p.name} ({p.difference.value:+z.1f})" for p in worst_first), 200)


def _listed(names: Sequence[str]) -> str:
    return shorten(", ".join(map(repr, names)), 120)


def _more_data(comparison: Comparison) -> str:
    change = comparison.decisive
    if comparison.more_groups is None:
        return (
            "The change lies so near the margin that no practical amount of data would settle it."
        )
    unit = "images" if change.groups == change.images else "groups"
    return f"About {comparison.more_groups:,} more {unit} like these would settle it."


def _in_points(
    name: str, outcome: RuleOutcome, detail: str, found: Estimate, limit: tuple[Bound, float]
) -> Rule:
    return Rule(
        name=name,
        outcome=outcome,
        detail=detail,
        figure=found.value,
        interval=(found.low, found.high),
        threshold=limit[1],
        unit="points",
        bound=limit[0],
    )


def _held(condition: bool) -> Outcome:
    return "pass" if condition else "fail"


def _input(contract: Contract) -> str:
    return f"{contract.channels} bands" if contract.channel_order == "bands" else "a picture"
