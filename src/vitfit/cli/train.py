"""`vitfit train`."""

import shlex
from typing import Annotated

from typer import Option

from vitfit.cli import options
from vitfit.cli.output import leads_the_run, print_json, print_line, print_table, showing_progress


def train(
    model: options.Model,
    data: options.DataArgument,
    output: options.Output,
    size: options.Size = None,
    crop: options.Crop = None,
    group: options.Group = None,
    no_group: options.NoGroup = False,
    time: options.Time = None,
    steps: options.Steps = None,
    head: options.Head = "auto",
    blocks: options.Blocks = None,
    unfreeze: options.Unfreeze = "all",
    augment: options.Augment = "auto",
    batch_size: options.BatchSize = None,
    min_recall: options.MinRecall = None,
    teacher: Annotated[
        str | None,
        Option(metavar="MODEL", help="Distil from this model.", rich_help_panel="Training"),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Teach a model your classes, in ten minutes unless told otherwise."""
    from vitfit.commands.train import train

    with showing_progress():
        result = train(
            model,
            data,
            output,
            size=size,
            crop=crop,
            group=group,
            no_group=no_group,
            time=time,
            steps=steps,
            head=head,
            blocks=blocks,
            unfreeze=unfreeze,
            augment=augment,
            batch_size=batch_size,
            min_recall=options.recalls(min_recall),
            teacher=teacher,
            seed=seed,
            device=device,
            resume=resume,
            overwrite=overwrite,
        )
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
