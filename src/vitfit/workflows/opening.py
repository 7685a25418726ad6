"""Picks the engine for a model: ONNX Runtime where a bundle has a graph, and torch elsewhere."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from vitfit.bundle import (
    GRAPH,
    WEIGHTS,
    Bundle,
    check_can_predict,
    is_bundle,
    open_bundle,
    opening_bundle,
)
from vitfit.errors import InputError
from vitfit.progress import log
from vitfit.runtime import Device, Session
from vitfit.runtimes.onnx.session import open_graph
from vitfit.workflows.checks import check_model

if TYPE_CHECKING:
    from vitfit.models.model import Model


def open_backend(model: "str | Path | Bundle | Model", *, device: Device = "auto") -> Session:
    """Get any model ready to run. Torch is imported only if the model or the device needs it."""
    return _open(model, device, to_predict=False)


def open_classifier(model: "str | Path | Bundle | Model", *, device: Device = "auto") -> Session:
    """Like `open_backend`, but refuses a backbone or a head that was never trained."""
    return _open(model, device, to_predict=True)


def open_to_serve(model: "str | Path | Bundle | Model", *, device: Device = "auto") -> Session:
    """A classifier that gives the bundle's own answers on any device.

    The float weights answer differently from a compressed graph, so they take its place on a GPU
    only once they have passed the gate themselves.
    """
    if device == "cuda" and isinstance(model, str | Path) and is_bundle(model):
        model = open_bundle(model)
    session = open_classifier(model, device=device)
    if device != "cuda" or not isinstance(model, Bundle) or not _is_compressed(model):
        return session
    from vitfit.release.verdicts import own_verdicts

    verdicts = own_verdicts(model, WEIGHTS)
    if verdicts and verdicts[-1].passed:
        return session
    log.warning(
        "%s answers with %s on the CPU, since the weights that a GPU runs have not passed the "
        "gate: run vitfit gate --device cuda on it, before it is promoted",
        *(model.path, GRAPH),
    )
    return open_graph(model)


def _is_compressed(bundle: Bundle) -> bool:
    built = [step.details for step in bundle.manifest.history if step.action == "optimize"]
    return bool(bundle.graph and built and built[-1].get("graph") != "float")


def _open(model: "str | Path | Bundle | Model", device: Device, *, to_predict: bool) -> Session:
    if device not in get_args(Device):
        raise InputError(f"{device!r} is not a device: use auto, cpu or cuda")
    if isinstance(model, str | Path) and is_bundle(model):
        # Checking a large model's weights takes about as long as loading it, so do both at once.
        with opening_bundle(model) as bundle:
            return _open(bundle, device, to_predict=to_predict)
    name = model if isinstance(model, str | Path) else "the model"
    why_torch = f"{name} is not a bundle's folder, and any other model"
    if isinstance(model, Bundle):
        name = model.path
        if to_predict:
            check_can_predict(name, model.manifest.head, model.manifest.head_trained)
        if model.graph and device != "cuda":
            return open_graph(model)
        why_torch = "--device cuda" if model.graph else f"{name} has no {GRAPH}, so it"

    check_model(model)
    if not find_spec("torch"):
        raise InputError(
            f"{why_torch} needs torch, which is not installed here: run a bundle from vitfit fit "
            "or vitfit optimize on the cpu, or install vitfit in full"
        )
    from vitfit.models.loading import load_model
    from vitfit.runtimes.pytorch.session import TorchSession

    loaded = load_model(model)
    if to_predict:
        check_can_predict(name, loaded.head, loaded.head_trained)
    return TorchSession(loaded, device)
