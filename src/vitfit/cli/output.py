"""Results on standard output; progress and notes on standard error."""

import json
import logging
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from vitfit import progress


def printable(text: object) -> str:
    """Spell out control characters, so that a file name or label cannot steer the terminal."""
    unsafe = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(unsafe, lambda match: ascii(match[0])[1:-1], str(text))


def leads_the_run() -> bool:
    """False in all but the first of `torchrun`'s processes, so that a result is printed once."""
    return os.environ.get("RANK", "0") == "0"


def print_line(text: object = "") -> None:
    print(printable(text))


def print_error(text: object) -> None:
    print("error:", printable(text), file=sys.stderr)


def print_json(result: object) -> None:
    """Print records, dataclasses and containers of them as one JSON document."""
    from pydantic_core import to_jsonable_python

    indent = 2 if sys.stdout.isatty() else None
    print(json.dumps(to_jsonable_python(result, inf_nan_mode="null"), indent=indent))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None
) -> None:
    """Print a table whose cells are plain text, never markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(header))
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 200)
    if title:
        console.print(Text(printable(title), style="bold"))
    console.print(table)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)


@contextmanager
def showing_progress(*, bars: bool = True) -> Iterator[None]:
    """Show notes, and each task: as a bar on a terminal, elsewhere as a line once it is slow."""
    handler, level = _Notes(), progress.log.level
    progress.log.addHandler(handler)
    progress.log.setLevel(logging.INFO)
    try:
        if bars and sys.stderr.isatty():
            with _bars() as watcher, progress.watched_by(watcher):
                yield
        else:
            with progress.watched_by(_line):
                yield
    finally:
        progress.log.removeHandler(handler)
        progress.log.setLevel(level)


@contextmanager
def _line(description: str, total: float | None) -> Iterator[progress.Update]:
    due = time.monotonic() + 5

    def update(done: float) -> None:
        nonlocal due
        if total and time.monotonic() > due:
            due = time.monotonic() + 30
            print(f"{printable(description)}: {done / total:.0%}", file=sys.stderr)

    yield update


@contextmanager
def _bars() -> Iterator[progress.Watcher]:
    from rich import progress as rich_progress
    from rich.console import Console

    columns = (
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeElapsedColumn(),
    )
    display = rich_progress.Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
    )

    # Importing torch, loading weights and writing a report take seconds, and announce no task.
    between = display.add_task("Working", total=None)

    @contextmanager
    def bar(description: str, total: float | None) -> Iterator[progress.Update]:
        display.update(between, visible=False)
        handle = display.add_task(printable(description), total=total)
        try:
            yield lambda done: display.update(handle, completed=done)
        finally:
            display.remove_task(handle)
            display.update(between, visible=len(display.tasks) == 1)

    with display:
        yield bar
