"""`vitfit demo`."""

from pathlib import Path

from vitfit.cli import options
from vitfit.cli.fit import print_fit
from vitfit.cli.output import print_json, showing_progress


def demo(
    output: options.Output = Path("vitfit-demo"),
    time: options.Time = "4m",
    device: options.Device = "auto",
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Draw some receipts with defects, and run fit on them. Takes under five minutes."""
    from vitfit.commands.demo import demo

    with showing_progress():
        result = demo(output, time=time or "4m", device=device, resume=resume, overwrite=overwrite)
    if json:
        print_json(result)
    else:
        print_fit(result, Path("registry"), None, [str(output / "receipts" / "test.csv")])
