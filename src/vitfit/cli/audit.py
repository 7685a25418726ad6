"""What `vitfit audit` prints."""

from pathlib import Path

from vitfit.cli.output import print_line, print_table
from vitfit.evaluation.drift import Audit, Shift, SourceDrift

_SOURCES_SHOWN = 12


def show(result: Audit, output: Path | None) -> None:
    verdict = "Drift" if result.drifted else "Too few to judge" if result.too_small else "No drift"
    loss = result.overall.loss
    if not result.drifted and loss and not loss.too_small and loss.low > 0:
        verdict = "Accuracy is clearly lower, though the images look alike"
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
    if output:
        print_line(f"Examples are drawn in {output}")


def _shift_row(shift: Shift) -> tuple[str, ...]:
    means = ("" if mean is None else f"{mean:z.2f}" for mean in (shift.reference, shift.new))
    evidence = f"{shift.effect:+z.1f}", f"{shift.p_value:.3f}"
    return shift.name, *means, *evidence, "drifted" * shift.drifted


def _source_row(source: SourceDrift) -> tuple[object, ...]:
    return (
        f"{source.column} {source.value}",
        source.images,
        f"{source.unfamiliar:.0%}",
        "drifted" * source.drifted,
        ", ".join(source.differs_in),
        source.accuracy.spelled() if source.accuracy else "",
        source.loss.spelled() if source.loss else "",
    )
