"""What `vitfit optimize` prints."""

from pathlib import Path

from typer import Exit

from vitfit.cli.output import print_json, print_line, print_table
from vitfit.commands.optimize import OptimizeResult


def show(result: OptimizeResult, output: Path, json: bool) -> None:
    if json:
        print_json(result)
    else:
        print_table(
            ("serving file", "median ms", "points lost", ""),
            [
                (
                    c.name,
                    f"{c.latency_ms:.1f}",
                    f"{c.loss:.2f}",
                    "chosen" * c.chosen or c.rejected or "",
                )
                for c in result.optimisation.candidates
            ],
        )
        print_line()
        print_line(result.optimisation.note)
        print_line(
            f"Wrote {output}: {result.speedup:.1f}x as fast as in float from file to label, "
            f"for {result.chosen.loss:.2f} points."
        )
    raise Exit(0 if result.met else 1)
