"""A verdict, and the few numbers behind it, on the terminal."""

from vitfit.cli.output import print_line, print_table
from vitfit.release.verdicts import Verdict
from vitfit.report.findings import findings
from vitfit.report.records import Evidence
from vitfit.report.tables import headline_rows, model_columns


def print_evidence(evidence: Evidence) -> None:
    """Old against new, what that amounts to, then the verdict: last, so that it stays in view."""
    print_table(("", *model_columns(evidence)), headline_rows(evidence))
    print_line()
    for sentence in findings(evidence):
        print_line(sentence)
    for warning in evidence.warnings:
        print_line(f"Note: {warning}")
    if evidence.verdict:
        print_line()
        print_verdict(evidence.verdict)


def print_verdict(verdict: Verdict) -> None:
    print_table(
        ("rule", "outcome", "figure", "interval", "threshold"),
        [(rule.name, rule.outcome, *rule.cells()) for rule in verdict.rules],
    )
    print_line()
    print_line(f"Scored: {verdict.serving_file or verdict.candidate} with {verdict.engine}")
    print_line(f"Hardware: {verdict.hardware}")
    print_line(f"Verdict: {verdict.outcome.upper()}")
    for rule in sorted(verdict.rules, key=lambda rule: rule.outcome == "unjudged"):
        if rule.outcome != "pass":
            print_line(f"  {rule.name} ({rule.outcome}): {rule.detail}")
    for change in verdict.loosened:
        print_line(f"  The policy was loosened: {change}.")
