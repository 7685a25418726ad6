"""What `vitfit fit` prints."""

import shlex
from pathlib import Path

from typer import Exit

from vitfit.cli.output import print_json, print_line
from vitfit.cli.verdict import print_evidence
from vitfit.commands.fit import FitResult
from vitfit.release.registry import live_release


def show(
    result: FitResult,
    data: Path,
    test: Path | None,
    against: str | None,
    registry: Path,
    json: bool,
) -> None:
    if json:
        print_json(result)
    else:
        print_fit(result, registry, against, [str(test)] if test else [str(data), "--held-out"])
    raise Exit(0 if result.passed else 1)


def print_fit(result: FitResult, registry: Path, against: str | None, test: list[str]) -> None:
    """The last screen: the numbers, the verdict, and what to do next."""
    report = result.report
    assert report.evidence is not None, "fit always scores its model"
    print_line()
    print_evidence(report.evidence)
    for other in report.alternatives:
        timing = f", {other.timing.p50_ms:.1f} ms" if other.timing else ""
        points = other.evaluation.balanced_accuracy.value
        print_line(f"Also tried: {other.name}: {points:.1f} points{timing}")
    for note in (*report.notes, *filter(None, [report.data and report.data.note])):
        print_line(note)
    print_line()
    print_line(f"Report: {result.path / 'report.html'}")
    if result.verdict.outcome == "fail":
        print_line("Next: vitfit fit again with --overwrite, and another size, budget or data.")
        return
    where = [] if registry == Path("registry") else ["--registry", str(registry)]
    live = live_release(registry)
    if result.passed and live and live.digest != result.verdict.baseline_digest:
        words = ["gate", str(result.path), "--against", "live", *where, "--data", *test]
    elif result.passed:
        words = ["release", "promote", str(result.path), *where]
    else:
        # The bundle remembers its budgets, slices and group column.
        words = ["gate", str(result.path), "--data", "NEW_TEST_DATA"]
        words += ["--against", against, *where * (against == "live")] if against else []
    print_line(f"Next: {shlex.join(['vitfit', *words])}")
