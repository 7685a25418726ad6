"""The part of `export` that needs torch."""

from collections.abc import Sequence
from pathlib import Path

import onnx
from torch import Tensor

from vitfit import bundle, stamps
from vitfit.adaptation.channels import with_channels
from vitfit.adaptation.classes import with_classes
from vitfit.contract import Contract
from vitfit.errors import InputError
from vitfit.models.model import Model
from vitfit.models.timm_export import write_timm
from vitfit.models.transformers_export import write_transformers
from vitfit.progress import log
from vitfit.runtime import ONNX
from vitfit.runtimes.onnx.build import export_graph
from vitfit.runtimes.onnx.session import OnnxSession
from vitfit.runtimes.reference_output import reference_batch
from vitfit.task import MULTILABEL


def write_for_library(model: Model, library: str, folder: Path) -> Contract:
    """Write a checkpoint of timm or transformers, and give the contract of what was written."""
    if model.head == "patch":
        raise InputError(
            f"{library} has no patch-level head (a linear layer on each patch, pooled by "
            "log-sum-exp): use --to onnx, or train with --head plain"
        )
    if model.contract.crop == "locate":
        raise InputError(
            f"{library} cannot locate the object in a frame: train with another --crop"
        )
    if model.contract.channel_order == "bgr":  # Both libraries decode to RGB.
        model = with_channels(model, order="rgb")
    if model.contract.task == MULTILABEL:  # There, a label's probability is its logit's sigmoid.
        labels, normal = model.contract.labels, model.contract.normal
        model = with_classes(model, [label for label in labels if label != normal])
    (write_timm if library == "timm" else write_transformers)(model, folder)
    return model.contract


def write_graph(
    model: Model, served: bytes | None, layers: Sequence[int] | None, path: Path
) -> tuple[str, ...]:
    """Write into a folder, or one file that carries its contract. Give the names of the outputs."""
    graph = _graph(model, served, layers)
    outputs = tuple(OnnxSession(graph, model.contract).run(reference_batch(model.contract)))
    if path.is_dir():
        (path / bundle.GRAPH).write_bytes(graph)
    else:
        path.write_bytes(_with_contract(graph, model.contract))
    return outputs


def _graph(model: Model, served: bytes | None, layers: Sequence[int] | None) -> bytes:
    if not layers:
        return served or ONNX.build(model)[ONNX.file]
    names = [f"features_{layer % model.depth}" for layer in layers]
    if len(set(names)) < len(names):
        raise InputError(f"--layers {list(layers)} names a layer twice: give each once")

    def read(batch: Tensor) -> dict[str, Tensor]:
        return dict(zip(names, model.features(batch, layers), strict=True))

    return export_graph(model.module, read, model.contract)


def _with_contract(graph: bytes, contract: Contract) -> bytes:
    proto = onnx.load_from_string(graph)
    proto.metadata_props.add(key="contract", value=contract.model_dump_json())
    # A protobuf's fields may come in any order, so the stamp's room can be the last of them.
    room = onnx.ModelProto(doc_string=stamps.BLANK.decode())
    content: bytes = proto.SerializeToString() + room.SerializeToString()
    return content


def note_what_stays_behind(model: Model, *, optimised: bool) -> None:
    if model.head != "none" and not model.head_trained:
        log.warning("the head was never trained, so the export cannot predict until it is")
    if model.contract.task == MULTILABEL:
        log.info("an image may have several labels: read each logit by a sigmoid, not a softmax")
    if model.contract.thresholds:
        log.warning(
            "the export gives logits; apply the contract's thresholds to get vitfit's labels"
        )
    if model.contract.windows:
        log.warning("the graph reads one window: cut each frame as the contract's windows say")
    if optimised:
        log.info("Exporting the float weights; only --to onnx keeps int8 and token reduction")
