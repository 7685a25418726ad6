"""What the figures amount to, in sentences."""

import math
from collections.abc import Iterator, Sequence

from vitfit.evaluation.compare import Comparison, PartChange
from vitfit.report.records import Evidence, Measured

_WORTH_A_MENTION = 2
"""In points: an unproven gain larger than this is not called nothing."""


def findings(evidence: Evidence) -> Iterator[str]:
    new, old, comparison = evidence.candidate, evidence.baseline, evidence.comparison
    if old is None or comparison is None:
        return
    before, after = old.contract.reading, new.contract.reading
    change = "The new model" if before == after else f"Going from {before} to {after}"
    yield from _what_it_bought(change, comparison)
    if before != after and evidence.differences:
        yield (
            "More than the resolution differs, so the change is not owed to it alone: "
            f"{'; '.join(evidence.differences)}."
        )
    elif evidence.differences:
        yield f"The size is the same. What differs: {'; '.join(evidence.differences)}."
    if old.timing and new.timing and old.timing.p50_ms and new.timing.p50_ms:
        growth = math.prod(new.contract.size) / math.prod(old.contract.size)
        framed = before != after and not (new.contract.windows or old.contract.windows)
        pixels = f", for {growth:.1f} times the pixels"
        yield (
            f"An image takes {new.timing.p50_ms / old.timing.p50_ms:.2f} times as long"
            f"{pixels * framed}.{_unequal_merging(new, old)}"
        )


def _unequal_merging(new: Measured, old: Measured) -> str:
    if new.merges_tokens == old.merges_tokens:
        return ""
    sentence = f" Only the {'new' if new.merges_tokens else 'old'} model merges tokens"
    if new.contract.size == old.contract.size:
        return f"{sentence}."
    return f"{sentence}, so this compares the two serving files, and is not the cost of the size."


def cnn_findings(candidate: Measured, alternatives: Sequence[Measured]) -> Iterator[str]:
    """A transformer is not always the right tool, and a report should be the first to say so."""
    ours = candidate.evaluation.balanced_accuracy.value
    for rival in alternatives:
        theirs = rival.evaluation.balanced_accuracy.value
        if rival.contract.patch or theirs < ours:
            continue
        clearly = rival.against_candidate and rival.against_candidate.low > 0
        sentence = (
            f"A CNN {'wins' if theirs > ours else 'ties'} here: {rival.name} scores {theirs:.1f} "
            f"against {ours:.1f}{', which is within the noise' * (theirs > ours and not clearly)}"
        )
        if rival.timing and candidate.timing and rival.timing.p50_ms and candidate.timing.p50_ms:
            sentence += (
                f", and takes {rival.timing.p50_ms:.1f} ms against {candidate.timing.p50_ms:.1f}"
            )
        yield sentence + "."


def _what_it_bought(change: str, comparison: Comparison) -> Iterator[str]:
    overall = comparison.difference
    moved = f"{comparison.baseline:.1f} to {comparison.candidate:.1f}"
    parts = [part for part in comparison.slices + comparison.classes if not part.joint.too_small]
    # If the overall gain is clear, a part's own interval is enough to say where it lies. If not,
    # the best of many parts may be chance, so it must pass the wider, joint interval.
    gained = overall.low > 0
    gains = [part for part in parts if (part.difference if gained else part.joint).low > 0]
    figures = f"balanced accuracy from {moved}: {overall.spelled(signed=True)}."
    if overall.too_small:
        yield f"{change} took {figures}"
    elif gained or overall.high < 0:
        yield f"{change} {'raised' if gained else 'lowered'} {figures}"
    elif overall.value > _WORTH_A_MENTION:
        yield f"{change} took {figures} On this much data, that could be chance."
    else:
        where = "overall " if gains else ""
        yield f"{change} bought nothing {where}that this data can show. It took {figures}"
    small = next((part for part in parts if part.name == "defect_size = small"), None)
    if small:
        yield f"On small defects: {_moved(small)}."
    best = max(gains, key=lambda part: part.difference.value, default=None)
    if best and best is not small:
        yield f"The largest clear gain is on {best.name}: {_moved(best)}."
    for part in comparison.clearly_worse[:3]:
        yield f"Clearly worse on {part.name}: {_moved(part)}."


def _moved(part: PartChange) -> str:
    return f"{part.baseline:.1f} to {part.candidate:.1f}, or {part.difference.spelled(signed=True)}"
