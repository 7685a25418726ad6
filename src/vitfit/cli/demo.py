"""Draw some receipts with defects, and run fit on them. Takes under five minutes."""

from pathlib import Path
from typing import TYPE_CHECKING

from vitfit.cli.fit import print_fit

if TYPE_CHECKING:
    from vitfit.commands.fit import FitResult


def show(result: "FitResult", output: Path) -> None:
    print_fit(result, Path("registry"), None, [str(output / "receipts" / "test.csv")])
