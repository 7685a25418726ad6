"""The gate's verdicts, kept beside the bundle that they judge and bound to its checksum."""

import re
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field, ValidationError

from vitfit.bundle import VERDICTS, Bundle
from vitfit.contract import Record
from vitfit.errors import InputError
from vitfit.evaluation.hardware import Hardware
from vitfit.release.policy import POLICY, Policy
from vitfit.runtime import runtime_for
from vitfit.staging import staged

Outcome = Literal["pass", "fail", "not enough evidence"]
RuleOutcome = Outcome | Literal["unjudged"]
"""An unjudged rule was not settled by the data, and does not hold a release back."""
Bound = Literal["at most", "at least", "low end at least", "high end at least", "high end at most"]


class Rule(Record):
    name: str
    outcome: RuleOutcome
    detail: str
    """What was found, as a sentence."""
    figure: float | None = None
    interval: tuple[float, float] | None = None
    threshold: float | None = None
    unit: Literal["points", "ms", "MB", "leaked"] | None = None
    bound: Bound = "at most"
    """How the figure, or one end of its interval, must stand to the threshold."""

    def cells(self) -> tuple[str, str, str]:
        """The figure, its interval and the threshold, as a table shows them."""
        if self.figure is None or self.threshold is None:
            return "", "", ""
        form = "z.1f" if self.unit in ("points", "ms") else ".0f"
        if self.unit == "points" and self.threshold <= 0:
            form = f"+{form}"
        interval = " to ".join(format(end, form) for end in self.interval or ())
        return f"{self.figure:{form}} {self.unit}", interval, f"{self.bound} {self.threshold:zg}"


class Verdict(Record):
    outcome: Outcome
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    candidate: str
    candidate_digest: str
    serving_file: str | None = None
    """The file of the bundle that was scored. Verdicts of format 1 do not say."""
    engine: str | None = None
    baseline: str | None = None
    """None for a first release, which has nothing to beat."""
    baseline_digest: str | None = None
    data: str
    data_checksum: str
    hardware: Hardware
    policy: Policy = Policy()
    loosened: tuple[str, ...] = ()
    """How that policy is looser than the one that the bundle remembered."""
    rules: tuple[Rule, ...]
    can_replace: bool = True
    """False if the baseline was only a comparison, and a loss against it is not ruled out."""
    more_groups: int | None = None
    """With not enough evidence: about how many more groups would settle it."""
    notes: tuple[str, ...] = ()
    """What no rule judges but a reader should know."""

    @property
    def passed(self) -> bool:
        return self.outcome == "pass"

    def provenance(self) -> list[tuple[str, str]]:
        """What exactly was judged, and where."""
        baseline = "none, so there is nothing to beat"
        if self.baseline_digest:
            baseline = f"{self.baseline} ({self.baseline_digest[:12]})"
        return [
            ("Candidate", f"{self.candidate} ({self.candidate_digest[:12]})"),
            *([("Scored", f"{self.serving_file} with {self.engine}")] if self.engine else []),
            ("Baseline", baseline),
            ("Data", f"{self.data} ({self.data_checksum[:12]})"),
            ("Hardware", str(self.hardware)),
            *(("Loosened", change) for change in self.loosened),
        ]

    def markdown(self) -> str:
        """A summary for a pull request."""
        lines = [
            f"### vitfit gate: {self.outcome}",
            "",
            "| rule | outcome | figure | interval | threshold | detail |",
            "| --- | --- | --- | --- | --- | --- |",
        ]
        for rule in self.rules:
            outcome = "pass" if rule.outcome == "pass" else f"**{rule.outcome}**"
            cells = (_plain(rule.name), outcome, *rule.cells(), _plain(rule.detail))
            lines.append(f"| {' | '.join(cells)} |")
        lines += ["", *(f"- {what}: {_plain(text)}" for what, text in self.provenance())]
        lines += [f"- Note: {_plain(note)}" for note in self.notes]
        return "\n".join(lines) + "\n"


def _plain(text: str) -> str:
    """Keep a label or a file name from becoming Markdown, HTML or a mention of somebody."""
    line = "".join(letter if letter.isprintable() else " " for letter in text)
    return re.sub(r"[\\`*_\[\]<>|~&$#]", r"\\\g<0>", line).replace("@", "@&#8203;")


def store_verdict(bundle: Bundle, verdict: Verdict) -> None:
    """Add a verdict, and its summary, to the bundle's folder. Earlier ones stay."""
    stem = f"{verdict.at:%Y%m%dT%H%M%S.%fZ}"
    for suffix, text in (("md", verdict.markdown()), ("json", verdict.model_dump_json(indent=1))):
        with staged(bundle.path / VERDICTS / f"{stem}.{suffix}", overwrite=False) as path:
            path.write_text(text, encoding="utf-8")


def read_verdicts(bundle: Bundle) -> list[Verdict]:
    """Every verdict in the bundle's folder, oldest first, whichever bytes it was given for."""
    verdicts = []
    for file in (bundle.path / VERDICTS).glob("[!.]*.json"):
        try:
            verdicts.append(Verdict.model_validate_json(file.read_bytes()))
        except ValidationError as error:
            raise InputError(
                f"{file} is damaged, or from a newer vitfit: delete it and run vitfit gate again"
            ) from error
    return sorted(verdicts, key=lambda verdict: verdict.at)


def own_verdicts(bundle: Bundle, file: str | None = None) -> list[Verdict]:
    """The verdicts on exactly these bytes, oldest first. With `file`, those that scored it."""
    return [
        verdict
        for verdict in read_verdicts(bundle)
        if verdict.candidate_digest == bundle.digest
        and file in (None, verdict.serving_file or runtime_for(bundle).file)
    ]


def remembered_policy(bundle: Bundle) -> Policy:
    """The policy that a bundle was made with, as each of its verdicts in turn has changed it."""
    stored = POLICY in bundle.manifest.checksums
    policy = Policy.model_validate_json(bundle.read(POLICY)) if stored else Policy()
    for verdict in own_verdicts(bundle):
        if verdict.serving_file:
            policy = verdict.policy
        else:  # In format 1, a gate that was not told of a budget dropped it.
            policy = Policy(**verdict.policy.model_dump(exclude_defaults=True)).over(policy)
    return policy.for_classes(bundle.contract.labels)
