"""Serve a model, or whichever version of a registry is live, over HTTP."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import uvicorn

from vitfit import units
from vitfit.bundle import is_bundle, open_bundle
from vitfit.errors import InputError
from vitfit.progress import log
from vitfit.runtime import Device
from vitfit.server.access import TOKEN_VARIABLE, listen
from vitfit.server.app import build_app
from vitfit.server.versions import Follower, Slot, Version, prepare
from vitfit.workflows.opening import open_to_serve


def serve(
    model: str | Path | None = None,
    *,
    registry: str | Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    queue: int = 64,
    max_upload: str | int = "64MB",
    device: Device = "auto",
) -> None:
    """Serve until interrupted. `token` defaults to the environment's VITFIT_TOKEN."""
    if queue < 1:
        raise InputError(f"--queue is {queue}: give 1 or more")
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
