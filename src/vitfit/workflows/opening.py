"""From whatever names a model to its pipeline, on the runtime that suits it and the device."""

from collections.abc import Container
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, get_args

from vitfit.bundle import (
    FIRST_LOOK,
    Bundle,
    check_can_predict,
    is_bundle,
    open_bundle,
    opening_bundle,
)
from vitfit.errors import InputError
from vitfit.familiarity import Familiarity
from vitfit.geometry import SizeLike
from vitfit.pipeline import Pipeline
from vitfit.progress import log
from vitfit.runtime import PYTORCH, Device, ReadFile, Session, runtime_for
from vitfit.workflows.checks import check_model

if TYPE_CHECKING:
    from vitfit.models.model import Model

AnyModel: TypeAlias = "str | Path | Bundle | Model"
SMALL_ENCODER = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
LARGER_ENCODER = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
"""`auto` starts from the small one, and takes this where validation data and the time favour it."""


def encoder_for(model: str | Path) -> str | Path:
    return SMALL_ENCODER if model == "auto" else model


def as_bundle(model: object) -> Bundle | None:
    if isinstance(model, str | Path) and is_bundle(model):
        return open_bundle(model)
    return model if isinstance(model, Bundle) else None


def resolved(model: str | Path, size: SizeLike | None = None) -> str | Path | Bundle:
    """Check a model's name, and open it if it is a bundle, so that no later step does either."""
    check_model(model, size)
    return as_bundle(model) or model


def open_pipeline(model: AnyModel, device: Device = "auto", *, to_predict: bool = True) -> Pipeline:
    """Torch is imported only if it is needed. `to_predict` refuses a model that has no answers."""
    if device not in get_args(Device):
        raise InputError(f"{device!r} is not a device: use auto, cpu or cuda")
    if isinstance(model, str | Path) and is_bundle(model):
        # Checking a large model's weights takes about as long as loading it, so do both at once.
        with opening_bundle(model) as bundle:
            return open_pipeline(bundle, device, to_predict=to_predict)
    if isinstance(model, Bundle):
        manifest, runtime = model.manifest, runtime_for(model, device)
        if to_predict:
            check_can_predict(model.path, manifest.head, manifest.head_trained)
        if runtime is PYTORCH:
            _need_torch(
                "--device cuda" if model.graph else f"{model.path} has no model.onnx, so it"
            )
        return _pipeline(runtime.open(model.read, manifest, device), model.read, manifest.checksums)
    name = model if isinstance(model, str | Path) else "the model"
    _need_torch(f"{name} is not a bundle's folder, and any other model")
    from vitfit.models.loading import load_model
    from vitfit.runtimes.pytorch.session import TorchSession

    loaded = load_model(model)
    if to_predict:
        check_can_predict(name, loaded.head, loaded.head_trained)
    files = loaded.attachments
    return _pipeline(TorchSession(loaded, device), files.__getitem__, files)


def open_to_serve(model: AnyModel, device: Device = "auto") -> Pipeline:
    """A pipeline that gives the bundle's own answers on any device.

    The float weights answer differently from a compressed graph, so they take its place on a GPU
    only once they have passed the gate themselves.
    """
    check_model(model)
    bundle = as_bundle(model) if device == "cuda" else None
    pipeline = open_pipeline(bundle or model, device)
    if not bundle or bundle.compression.get("graph", "float") == "float":
        return pipeline
    from vitfit.release.verdicts import own_verdicts

    verdicts = own_verdicts(bundle, pipeline.session.runtime.file)
    if verdicts and verdicts[-1].passed:
        return pipeline
    log.warning(
        "%s answers with %s on the CPU, since the weights that a GPU runs have not passed the "
        "gate: run vitfit gate --device cuda on it, before it is promoted",
        *(bundle.path, runtime_for(bundle).file),
    )
    return open_pipeline(bundle)


def _pipeline(session: Session, read: ReadFile, files: Container[str]) -> Pipeline:
    name, screen = session.runtime.familiarity_file, None
    if session.contract.first_look:
        from vitfit.runtimes.onnx.screen import OnnxScreen

        screen = OnnxScreen(read(FIRST_LOOK))
    return Pipeline(session, Familiarity.from_bytes(read(name)) if name in files else None, screen)


def _need_torch(what: str) -> None:
    if not find_spec("torch"):
        raise InputError(
            f"{what} needs torch, which is not installed here: run a bundle from vitfit fit or "
            "vitfit optimize on the cpu, or install vitfit in full"
        )
