"""What `vitfit segment` prints."""

from typer import Exit

from vitfit.cli.output import print_error, print_json, print_line
from vitfit.commands.segment import Segmented, Unread


def show(results: list[Segmented | Unread], json: bool) -> None:
    if json:
        print_json(results)
    for result in results:
        if isinstance(result, Unread):
            print_error(result.error)
        elif not json:
            print_line(f"{result.overlay}: {result.foreground_share:.0%} foreground")
    if any(isinstance(result, Unread) for result in results):
        raise Exit(2)
