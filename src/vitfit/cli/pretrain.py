"""What `vitfit pretrain` prints."""

import shlex
from pathlib import Path

from vitfit.cli.output import leads_the_run, print_json, print_line
from vitfit.commands.pretrain import PretrainResult


def show(result: PretrainResult, output: Path, json: bool) -> None:
    if not leads_the_run():
        return
    if json:
        print_json(result)
        return
    print_line(
        f"Wrote {output}: in {result.steps} steps the loss went from {result.first_loss:.3f} to "
        f"{result.last_loss:.3f}."
    )
    if result.stopped:
        print_line(f"It stopped early, and kept the last healthy model: {result.stopped}.")
    if result.reconstructions:
        print_line(f"Reconstructions: {result.reconstructions}")
    print_line(f"Next: {shlex.join(['vitfit', 'train', str(output), 'DATA', '-o', 'OUT'])}")
