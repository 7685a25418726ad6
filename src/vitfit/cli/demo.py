"""What `vitfit demo` prints."""

from pathlib import Path

from vitfit.cli.fit import print_fit
from vitfit.commands.fit import FitResult


def show(result: FitResult, output: Path) -> None:
    print_fit(result, Path("registry"), None, [str(output / "receipts" / "test.csv")])
