"""The `vitfit` program: finds the command, and turns errors into exit statuses."""

import atexit
import errno
import gc
import os
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

import vitfit
from vitfit import staging
from vitfit.cli.builder import Command, build
from vitfit.cli.output import printable
from vitfit.errors import InputError, RegistryError, shortage

BAD_INPUT, FAILED, PIPE_CLOSED = 2, 3, 141
_SYSTEM_FAULTS = (None, errno.EIO, errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ESTALE)

PANELS = {
    "The whole job": {
        "fit": "Transfer, train, optimise, gate and report. Exits 1 unless the gate is passed.",
        "demo": "Draw some receipts with defects, and run fit on them. Takes under five minutes.",
    },
    "Make a model": {
        "transfer": (
            "Move a model to another size, patch, channels or classes, and repair what that costs."
            "\n\nFor a model that states its own normalisation, --mean and --std give it a new one."
        ),
        "train": "Teach a model your classes, in ten minutes unless told otherwise.",
        "pretrain": "Adapt a model to unlabelled images, as a start for train.",
        "optimize": (
            "Build the fastest serving file that keeps the accuracy. Exits 1 if over budget."
        ),
        "export": "Write a model, its preprocessing and its labels for timm, transformers or ONNX.",
    },
    "Check it": {
        "inspect": "Show a model's contract and history.",
        "eval": "Score models by class and slice, and compare each with the first.",
        "bench": "Time models from file to label, in turn, and measure their peak memory.",
        "audit": "Tell whether new images have drifted from a reference, and which.",
        "gate": "Judge whether a model is safe to ship. Exits 1 unless it passes.",
        "release": "Promote a bundle to live, roll back, or list versions.",
    },
    "Use it": {
        "predict": "Classify images: a line for each, with its label and confidence.",
        "serve": "Answer uploaded images over HTTP, with a page to try it on.",
        "embed": "Write class or patch vectors of images to a file.",
        "segment": "Find each image's foreground, without labels. Try facebook/dinov2-small.",
        "cost": "Count tokens, attention pairs, FLOPs and attention memory at each size.",
        "tokens": "Count what images cost multimodal models, without decoding them.",
    },
}
"""Each command's help, by panel. It is here so that listing the commands imports none."""


class _LazyGroup(TyperGroup):
    """Imports a command's function only when the command is asked for, to keep start-up short.

    `vitfit.cli.NAME` has a printer named `show`, or `SUBCOMMANDS` with a printer for each. A
    command with no such module has no result to print.
    """

    _listing = False

    def list_commands(self, ctx: Any) -> list[str]:
        return [name for names in PANELS.values() for name in names]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self._listing = True
        super().format_help(ctx, formatter)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        panel = next((title for title, names in PANELS.items() if cmd_name in names), None)
        if panel is None:
            return None
        help = PANELS[panel][cmd_name]
        if self._listing:
            return TyperCommand(cmd_name, help=help, rich_help_panel=panel)
        public, place = getattr(vitfit, cmd_name), f"vitfit.cli.{cmd_name}"
        printers = vars(import_module(place)) if find_spec(place) else {}
        holder = typer.Typer(name=cmd_name, help=help, add_completion=False, no_args_is_help=True)
        if "SUBCOMMANDS" in printers:
            for name, show in printers["SUBCOMMANDS"].items():
                holder.command(name, help=show.__doc__)(build(getattr(public, name), show))
        else:
            holder.command(cmd_name, cls=Command, help=help)(build(public, printers.get("show")))
        return typer.main.get_command(holder)

    def invoke(self, ctx: Any) -> Any:
        """Typer and Rich would turn these into status 1, which means that a gate was not passed."""
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            _leave(PIPE_CLOSED)
        except SystemExit as stop:
            if isinstance(stop.__context__, BrokenPipeError):
                _leave(PIPE_CLOSED)
            raise
        except EOFError as error:
            _report(error)


app = typer.Typer(
    cls=_LazyGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("vitfit", version("vitfit"))
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fit a vision transformer to your images, resolution and latency budget.

    Sizes are HEIGHTxWIDTH. Exit status: 0 done, 1 a gate or a budget was not passed, 2 bad input,
    3 the run failed: a full disk, no memory, a damaged registry log or a bug.
    """


def run(arguments: list[str] | None = None) -> None:
    """Run one command, and exit with its status."""
    try:
        with staging.one_run():
            app(arguments, prog_name="vitfit")
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic in a Rust library is no Exception.
        _report(error)


def main() -> None:
    """The program's entry point."""
    # As it exits, Python would search all that it imported for garbage, which a short run notices.
    atexit.register(gc.freeze)
    run()


def _report(error: BaseException) -> NoReturn:
    if os.environ.get("VITFIT_TRACEBACK"):
        traceback.print_exception(error)
    if shortage(error):  # A temporary file fails once more as it is closed, with a traceback.
        report = sys.unraisablehook
        sys.unraisablehook = lambda late: shortage(late.exc_value) or report(late)
    status, message = _diagnosis(error)
    lines = map(printable, message.splitlines())
    with suppress(OSError):
        print("error:", ("\n" if status == BAD_INPUT else " ").join(lines), file=sys.stderr)
    _leave(status)


def _diagnosis(error: BaseException) -> tuple[int, str]:
    if message := shortage(error):
        return FAILED, f"{message} ({error})" if isinstance(error, OSError) else message
    if isinstance(error, RegistryError):
        return FAILED, str(error)
    if isinstance(error, OSError) and error.errno in _SYSTEM_FAULTS:
        return FAILED, str(error)
    if isinstance(error, InputError | OSError):
        return BAD_INPUT, str(error)
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("vitfit"):
        needs = f"this command needs {error.name}, which is not here"
        return BAD_INPUT, f"{needs}: install vitfit in full"
    return FAILED, (
        f"vitfit failed unexpectedly ({type(error).__name__}: {error!s:.300}): set "
        "VITFIT_TRACEBACK=1 to see where"
    )


def _leave(status: int) -> NoReturn:
    """Output that cannot be written is dropped, or Python would complain of it as it exits."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    raise SystemExit(status) from None
