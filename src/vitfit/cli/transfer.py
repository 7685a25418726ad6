"""What `vitfit transfer` prints."""

from pathlib import Path
from typing import TYPE_CHECKING

from vitfit.cli.output import print_json, print_line, print_table
from vitfit.commands.transfer import Transfer
from vitfit.contract import Contract

if TYPE_CHECKING:
    from vitfit.adaptation.repair import Findings


def show(result: Transfer, output: Path, json: bool) -> None:
    if json:
        extras = {"findings": result.findings, "notes": result.notes}
        print_json({"path": output, **dict(result.bundle.contract), **extras})
        return
    _print_changes(result)
    if result.findings:
        print_line()
        _print_findings(result.findings)
    print_line()
    for note in result.notes:
        print_line(note)
    print_line(f"Wrote {output}")


def _print_changes(result: Transfer) -> None:
    def rows(contract: Contract) -> dict[str, object]:
        grid = contract.grid
        return {
            "size": contract.size.spelled(),
            "patch": contract.patch,
            "grid": grid and f"{grid.rows} rows x {grid.columns} columns",
            "channels": f"{contract.channels} ({contract.channel_order})",
            "crop": contract.crop,
            "classes": len(contract.labels),
        }

    old, new = rows(result.source), rows(result.bundle.contract)
    print_table(["", "source", "new"], ([key, old[key], new[key]] for key in new if new[key]))


def _print_findings(findings: "Findings") -> None:
    measures = {
        "labels": ("same label", ".1%"),
        "divergence": ("KL divergence", ".3f"),
        "embedding": ("embedding cosine", ".3f"),
        "patches": ("patch cosine", ".3f"),
    }
    shown = [key for key in measures if getattr(findings.after, key) is not None]
    print_table(
        ["", *(measures[key][0] for key in shown), ""],
        (
            [
                name,
                *(format(getattr(found, key), measures[key][1]) for key in shown),
                "chosen" if name == findings.chosen else "",
            ]
            for name, found in findings.candidates.items()
        ),
        f"Agreement with the source on {findings.held_out} held-out images",
    )
