"""`vitfit bench`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from vitfit.cli import options
from vitfit.cli.output import print_json, print_line, print_table, showing_progress

if TYPE_CHECKING:
    from vitfit.commands.bench import BenchResult


def bench(
    models: options.Models,
    images: options.Images,
    batch: Annotated[
        list[int] | None, Option(metavar="N", help="A batch size; 1 if not set. Repeat for more.")
    ] = None,
    runs: Annotated[
        int | None, Option(metavar="N", help="Timed runs of each model; 200 if not set.")
    ] = None,
    time: Annotated[
        str | None,
        Option(metavar="DURATION", help="Stop timing after this long; 1m unless --runs is set."),
    ] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Time models from file to label, in turn, and measure their peak memory."""
    from vitfit.commands.bench import bench

    with showing_progress():
        result = bench(models, images, batch=batch or 1, runs=runs, time=time, device=device)
    if json:
        print_json(result)
    else:
        _print_timings(result)


def _print_timings(result: "BenchResult") -> None:
    from vitfit.evaluation.latency import RUNS_FOR
    from vitfit.report.tables import timing_rows

    for size in dict.fromkeys(timing.batch for timing in result.timings):
        timings = [timing for timing in result.timings if timing.batch == size]
        sizes = ("size", *(timing.size.spelled() for timing in timings))
        header = (f"batch {size}", *(timing.model for timing in timings))
        print_table(header, [sizes, *timing_rows(timings)])
        print_line()
    if any(timing.p99_ms is None for timing in result.timings):
        print_line(f"A p95 takes {RUNS_FOR[95]} runs and a p99 {RUNS_FOR[99]}: ask with --runs.")
    for model, differences in {each.model: each.differences for each in result.timings}.items():
        if differences:
            print_line(f"{model} differs in more than resolution: {'; '.join(differences)}.")
    print_line(f"File to label, a batch at a time, on {result.images} images.")
    print_line(f"Hardware: {result.hardware}")
