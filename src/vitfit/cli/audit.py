"""`vitfit audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from vitfit.cli import options
from vitfit.cli.output import print_json, print_line, print_table, showing_progress

if TYPE_CHECKING:
    from vitfit.evaluation.drift import Audit, Shift, Source

_PLACES = "A file or folder (repeat for more), or a table."
_SOURCES_SHOWN = 12


def audit(
    model: options.Model,
    reference: Annotated[
        list[Path], Option(metavar="IMAGES", help=f"Images that the model is good on. {_PLACES}")
    ],
    images: Annotated[
        list[Path], Option("--images", metavar="IMAGES", help=f"The new images. {_PLACES}")
    ],
    group: options.Group = None,
    no_group: options.NoGroup = False,
    slice: options.Slices = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Draw examples into this .jpg or .png."),
    ] = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Tell whether new images have drifted from a reference, and which."""
    from vitfit.commands.audit import audit

    with showing_progress():
        result = audit(
            model,
            reference=reference,
            images=images,
            group=group,
            no_group=no_group,
            slice=slice,
            output=output,
            overwrite=overwrite,
            device=device,
            seed=seed,
        )
    if json:
        print_json(result)
    else:
        _print_audit(result)
        if output:
            print_line(f"Examples are drawn in {output}")


def _print_audit(result: "Audit") -> None:
    verdict = "Drift" if result.drifted else "Too few to judge" if result.too_small else "No drift"
    print_line(
        f"{verdict}: {result.overall.images} new images against {result.reference_images} in the "
        "reference."
    )
    if result.reference_accuracy:
        print_line(f"Balanced accuracy on the reference: {result.reference_accuracy.spelled()}")
    print_line()
    print_table(("measure", "reference", "new", "effect", "p", ""), map(_shift_row, result.shifts))
    print_line()
    sources = [result.overall, *result.sources[:_SOURCES_SHOWN]]
    header = ("source", "images", "unfamiliar", "", "differs in", "accuracy", "points lost")
    columns = len(header) if result.overall.accuracy else -2
    print_table(header[:columns], (_source_row(source)[:columns] for source in sources))
    if (hidden := len(result.sources) - _SOURCES_SHOWN) > 0:
        print_line(f"... and {hidden} more: see --json")
    shown = set()
    for source in [*sources[1:], result.overall]:
        if source.drifted and source.examples not in shown:
            shown.add(source.examples)
            print_line()
            print_line(f"Least familiar of {source.column} {source.value}:")
            for path in source.examples:
                print_line(f"  {path}")


def _shift_row(shift: "Shift") -> tuple[str, ...]:
    means = ("" if mean is None else f"{mean:z.2f}" for mean in (shift.reference, shift.new))
    evidence = f"{shift.effect:+z.1f}", f"{shift.p_value:.3f}"
    return shift.name, *means, *evidence, "drifted" * shift.drifted


def _source_row(source: "Source") -> tuple[object, ...]:
    return (
        f"{source.column} {source.value}",
        source.images,
        f"{source.unfamiliar:.0%}",
        "drifted" * source.drifted,
        ", ".join(source.differs_in),
        source.accuracy.spelled() if source.accuracy else "",
        source.loss.spelled() if source.loss else "",
    )
