"""What `vitfit bench` prints."""

from vitfit.cli.output import print_line, print_table
from vitfit.commands.bench import BenchResult
from vitfit.evaluation.latency import RUNS_FOR
from vitfit.report.tables import timing_rows


def show(result: BenchResult) -> None:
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
