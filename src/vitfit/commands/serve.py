"""Serve a model, or whichever version of a registry is live, over HTTP."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import uvicorn

from vitfit import options, units
from vitfit.bundle import is_bundle, open_bundle
from vitfit.errors import InputError
from vitfit.options import Option
from vitfit.progress import log
from vitfit.runtime import Device
from vitfit.server.access import TOKEN_VARIABLE, listen
from vitfit.server.app import build_app
from vitfit.server.versions import Follower, Slot, Version, prepare
from vitfit.workflows.opening import open_to_serve


@options.command
def serve(
    model: Annotated[str | Path | None, options.MODEL] = None,
    *,
    registry: Annotated[
        str | Path | None, Option("Follow this registry's live version instead.", "DIR")
    ] = None,
    host: Annotated[str, Option("Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option("0 takes a free port.", "N")] = 8000,
    token: Annotated[
        str | None,
        Option("Ask callers for this. Prefer VITFIT_TOKEN, which other users cannot see."),
    ] = None,
    queue: Annotated[int, Option("Past N open requests, answer 503.", "N", least=1)] = 64,
    max_upload: Annotated[str | int, Option("Past this, answer 413.", "SIZE")] = "64MB",
    device: options.Device = "auto",
) -> None:
    """Serve until interrupted. `token` defaults to the environment's VITFIT_TOKEN."""
    max_bytes = units.byte_count(max_upload)
    token = (token or os.environ.get(TOKEN_VARIABLE, "")).strip() or None
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port, token))
        if model is not None and registry is None:
            slot = Slot(_fixed_version(model, device))
        elif registry is not None and model is None:
            follower = Follower(Path(registry), partial(open_to_serve, device=device))
            stack.enter_context(follower.following())
            slot = follower.slot
        else:
            raise InputError("serve takes either a MODEL or --registry DIR: give one of them")
        config = uvicorn.Config(
            build_app(slot, token=token, queue=queue, max_upload=max_bytes),
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            # Longer than clients and proxies keep idle connections, so none is reused as it closes.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=30,
        )
        address, port = listener.getsockname()[:2]
        shown = f"[{address}]" if ":" in address else address
        log.info("Serving version %s on http://%s:%s", slot.version.name, shown, port)
        uvicorn.Server(config).run([listener])


def _fixed_version(model: str | Path, device: Device) -> Version:
    if not is_bundle(model):
        return prepare(Path(model).name, open_to_serve(model, device=device), None)
    bundle = open_bundle(model)
    return prepare(bundle.digest[:12], open_to_serve(bundle, device=device), bundle)
