"""What `vitfit gate` prints."""

from typing import Annotated

from typer import Exit

from vitfit.cli.output import print_json, print_line
from vitfit.cli.verdict import print_evidence, print_verdict
from vitfit.options import Option
from vitfit.workflows.gate import GateResult


def show(
    result: GateResult,
    json: bool,
    markdown: Annotated[bool, Option("Print a summary for a pull request.")] = False,
) -> None:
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
