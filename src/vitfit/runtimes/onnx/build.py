"""From a torch module to a serving graph: one input, batch free, size fixed, outputs named."""

import io
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from vitfit.contract import Contract
from vitfit.errors import InputError
from vitfit.models.model import Model, Reader
from vitfit.runtime import ONNX
from vitfit.runtimes.onnx.session import INPUT

OPSET = 20
MAX_WEIGHT_BYTES = 2_000_000_000
"""An ONNX file is one protobuf message, which cannot pass 2 GiB."""
Read = Callable[[Tensor], dict[str, Tensor]]


def check_exportable(module: nn.Module) -> None:
    if sum(parameter.nbytes for parameter in module.parameters()) > MAX_WEIGHT_BYTES:
        raise InputError("this model's weights pass the 2 GB of an ONNX file: use a smaller model")


def build(model: Model) -> dict[str, bytes]:
    """The model as it is. A backbone gives its patch features where others give logits."""
    read = model.read_with_features if model.head == "none" else model.read
    return {ONNX.file: export_graph(model.module, read, model.contract)}


def export_graph(module: nn.Module, read: Read, contract: Contract) -> bytes:
    """Trace `read`, which uses `module`'s weights, at the contract's size."""
    check_exportable(module)
    example = torch.zeros(2, contract.channels, *contract.size)
    with torch.no_grad():
        output_names = list(read(example[:1]))
    axes = {name: {0: "batch"} for name in (INPUT, *output_names)}
    return traced(Reader(module, lambda batch: tuple(read(batch).values())), example, axes)


def traced(module: nn.Module, example: Tensor, free_axes: dict[str, dict[int, str]]) -> bytes:
    """`free_axes` names the input and then each output, with the axes whose length may vary."""
    file, names = io.BytesIO(), list(free_axes)
    # The tracing exporter is several times quicker than the compiling one, and a search exports
    # many graphs. It warns of every Python branch on a shape, but none depends on a free axis.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=names[:1],
            output_names=names[1:],
            dynamic_axes=free_axes,
        )
    return file.getvalue()
