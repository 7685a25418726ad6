"""`vitfit serve`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vitfit.cli import options
from vitfit.cli.output import showing_progress


def serve(
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="A bundle, hub id or local checkpoint.")
    ] = None,
    registry: Annotated[
        Path | None, Option(metavar="DIR", help="Follow this registry's live version instead.")
    ] = None,
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="0 takes a free port.")] = 8000,
    token: Annotated[
        str | None,
        Option(help="Ask callers for this. Prefer VITFIT_TOKEN, which other users cannot see."),
    ] = None,
    queue: Annotated[int, Option(metavar="N", help="Past N open requests, answer 503.")] = 64,
    max_upload: Annotated[str, Option(metavar="SIZE", help="Past this, answer 413.")] = "64MB",
    device: options.Device = "auto",
) -> None:
    """Answer uploaded images over HTTP, with a page to try it on."""
    from vitfit.commands.serve import serve

    with showing_progress(bars=False), suppress(KeyboardInterrupt):
        serve(
            model,
            registry=registry,
            host=host,
            port=port,
            token=token,
            queue=queue,
            max_upload=max_upload,
            device=device,
        )
