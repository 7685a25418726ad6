"""`vitfit gate`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from vitfit.cli import options
from vitfit.cli.output import print_json, print_line, showing_progress
from vitfit.cli.verdict import print_evidence, print_verdict


def gate(
    model: options.Model,
    data: options.Data,
    against: Annotated[
        str | None,
        Option(metavar="MODEL|live", help="The model to replace. Leave out for a first release."),
    ] = None,
    group: options.Group = None,
    no_group: options.NoGroup = False,
    held_out: options.HeldOut = False,
    slice: options.Slices = None,
    margin: options.Margin = None,
    max_latency: options.MaxLatency = None,
    max_memory: options.MaxMemory = None,
    min_recall: options.MinRecall = None,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="Rules in TOML. Flags take their keys' place.")
    ] = None,
    registry: options.Registry = Path("registry"),
    device: options.Device = "auto",
    report: Annotated[Path | None, Option(metavar="DIR", help="Write report.html here.")] = None,
    overwrite: options.Overwrite = False,
    markdown: Annotated[
        bool, Option("--markdown", help="Print a summary for a pull request.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Judge whether a model is safe to ship. Exits 1 unless it passes."""
    from vitfit.commands.gate import gate

    with showing_progress():
        result = gate(
            model,
            against,
            data,
            group=group,
            no_group=no_group,
            held_out=held_out,
            slice=slice or (),
            margin=margin,
            max_latency=max_latency,
            max_memory=max_memory,
            min_recall=options.recalls(min_recall) or None,
            policy=policy,
            registry=registry,
            device=device,
            report=report,
            overwrite=overwrite,
        )
    evidence = result.evidence if result.assessment else None
    if json:
        print_json(
            {**dict(result.verdict), "evidence": evidence and evidence.changed(verdict=None)}
        )
    elif markdown:
        for line in result.verdict.markdown().splitlines():
            print_line(line)
    elif evidence:
        print_evidence(evidence)
    else:
        print_verdict(result.verdict)
    raise Exit(0 if result.passed else 1)
