"""What `vitfit train` prints."""

import shlex
from pathlib import Path

from vitfit.cli.output import (
    leads_the_run,
    print_json,
    print_line,
    print_table,
)
from vitfit.commands.train import TrainResult


def show(result: TrainResult, data: Path, output: Path, json: bool) -> None:
    if not leads_the_run():
        return
    if json:
        print_json(result)
        return
    print_table(
        ("stage", "blocks", "steps", "seconds", "validation", ""),
        [
            (s.name, s.blocks, s.steps, f"{s.seconds:.0f}", f"{s.score:.1f}", "kept" * s.kept)
            for s in result.report.stages
        ],
    )
    print_line()
    estimate = result.estimate
    how = f"by {result.folds}-fold cross-validation" if result.folds > 1 else "on validation data"
    print_line(
        f"Wrote {output}: {result.score:.1f} points of balanced accuracy {how} "
        f"(95% interval {estimate.low:.1f} to {estimate.high:.1f}, from {estimate.images} images)."
    )
    words = ["vitfit", "optimize", str(output), "--data", str(data), "-o", f"{output}-fast"]
    print_line(f"Next: {shlex.join(words)}")
