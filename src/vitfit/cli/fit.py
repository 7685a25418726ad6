"""`vitfit fit`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from vitfit.cli import options
from vitfit.cli.output import print_json, print_line, showing_progress
from vitfit.cli.verdict import print_evidence

if TYPE_CHECKING:
    from vitfit.workflows.fit_request import FitResult

_REPORT = "Report"


def fit(
    model: options.Model,
    data: options.DataArgument,
    output: options.Output,
    size: options.Size = None,
    crop: options.Crop = None,
    test: Annotated[
        Path | None, Option(metavar="DATA", help="Test data. If not given, some is held out.")
    ] = None,
    group: options.Group = None,
    no_group: options.NoGroup = False,
    slice: options.Slices = None,
    time: options.Time = "10m",
    max_latency: options.MaxLatency = None,
    max_memory: options.MaxMemory = None,
    max_drop: options.MaxDrop = None,
    margin: options.Margin = None,
    min_recall: options.MinRecall = None,
    against: Annotated[
        str | None,
        Option(metavar="MODEL|live", help="The model that this one is to replace."),
    ] = None,
    registry: options.Registry = Path("registry"),
    compare: Annotated[
        str | None,
        Option(metavar="MODEL", help="Train this too, such as a CNN.", rich_help_panel=_REPORT),
    ] = None,
    learning_curve: Annotated[
        bool,
        Option("--learning-curve", help="Train on fewer labels too.", rich_help_panel=_REPORT),
    ] = False,
    note: Annotated[
        str | None, Option(help="A remark on the data.", rich_help_panel=_REPORT)
    ] = None,
    head: options.Head = "auto",
    blocks: options.Blocks = None,
    unfreeze: options.Unfreeze = "all",
    augment: options.Augment = "auto",
    steps: options.Steps = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Transfer, train, optimise, gate and report. Exits 1 unless the gate is passed."""
    from vitfit.commands.fit import fit

    with showing_progress():
        result = fit(
            model,
            data,
            output,
            size=size,
            crop=crop,
            test=test,
            group=group,
            no_group=no_group,
            slice=slice or (),
            time=time or "10m",
            max_latency=max_latency,
            max_memory=max_memory,
            max_drop=max_drop,
            margin=margin,
            min_recall=options.recalls(min_recall),
            against=against,
            registry=registry,
            compare=compare,
            learning_curve=learning_curve,
            note=note,
            head=head,
            blocks=blocks,
            unfreeze=unfreeze,
            augment=augment,
            steps=steps,
            seed=seed,
            device=device,
            resume=resume,
            overwrite=overwrite,
        )
    if json:
        print_json(result)
    else:
        print_fit(result, registry, against, [str(test)] if test else [str(data), "--held-out"])
    raise Exit(0 if result.passed else 1)


def print_fit(result: "FitResult", registry: Path, against: str | None, test: list[str]) -> None:
    """The last screen: the numbers, the verdict, and what to do next."""
    from vitfit.release.registry import live_release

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
