"""What `vitfit embed` prints."""

from typer import Exit

from vitfit.cli.output import print_error, print_json, print_line
from vitfit.commands.embed import Embedding


def show(result: Embedding | None, json: bool) -> None:
    if result is None:
        return
    if json:
        print_json(result)
    else:
        print_line(
            f"{result.output}: {result.vectors:,} vectors of width {result.width} from "
            f"{result.images:,} image(s). A view is read at {result.size.spelled()} and gives "
            f"{result.grid.rows} row(s) x {result.grid.columns} column(s)."
        )
    for error in result.errors:
        print_error(error)
    if result.errors:
        raise Exit(2)
