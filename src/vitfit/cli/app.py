"""The `vitfit` program: finds the command, and turns errors into exit statuses."""

import errno
import os
import sys
import traceback
from contextlib import suppress
from importlib import import_module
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
    "The whole job": ("fit", "demo"),
    "Make a model": ("transfer", "train", "pretrain", "optimize", "export"),
    "Check it": ("inspect", "eval", "bench", "audit", "gate", "release"),
    "Use it": ("predict", "serve", "embed", "segment", "cost", "tokens"),
}


class _LazyGroup(TyperGroup):
    """Imports a command's function only when the command is asked for, to keep start-up short.

    The docstring of `vitfit.cli.NAME` is the command's help. Its `show` prints the result, or its
    `SUBCOMMANDS` name a printer for each.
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
        module = import_module(f"vitfit.cli.{cmd_name}")
        if self._listing:
            return TyperCommand(cmd_name, help=module.__doc__, rich_help_panel=panel)
        public = getattr(vitfit, cmd_name)
        holder = typer.Typer(
            name=cmd_name, help=module.__doc__, add_completion=False, no_args_is_help=True
        )
        if hasattr(module, "SUBCOMMANDS"):
            for name, show in module.SUBCOMMANDS.items():
                holder.command(name, help=show.__doc__)(build(getattr(public, name), show))
        else:
            entry = build(public, getattr(module, "show", None))
            holder.command(cmd_name, cls=Command, help=module.__doc__)(entry)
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
