"""From a torch module to a serving graph: one input, batch free, size fixed, logits first."""

import io
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from vitfit.contract import Contract
from vitfit.errors import InputError
from vitfit.models.families import patch_map
from vitfit.models.model import Model
from vitfit.runtimes.onnx.session import INPUT

OPSET = 20
MAX_WEIGHT_BYTES = 2_000_000_000
"""An ONNX file is one protobuf message, which cannot pass 2 GiB."""
Read = Callable[[Tensor], tuple[Tensor | None, Tensor, Tensor | None]]


def check_exportable(module: nn.Module) -> None:
    if sum(parameter.nbytes for parameter in module.parameters()) > MAX_WEIGHT_BYTES:
        raise InputError("this model's weights pass the 2 GB of an ONNX file: use a smaller model")


def export_graph(module: nn.Module, contract: Contract, output_names: Sequence[str]) -> bytes:
    """Trace `module`, which returns a tensor for each name, at the contract's size."""
    check_exportable(module)
    example = torch.zeros(2, contract.channels, *contract.size)
    file = io.BytesIO()
    # The tracing exporter is several times quicker than the compiling one, and a search exports
    # many graphs. It warns of every Python branch on a shape, but only the batch is free here.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            (example,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=[INPUT],
            output_names=output_names,
            dynamic_axes={name: {0: "batch"} for name in (INPUT, *output_names)},
        )
    return file.getvalue()


def float_graph(model: Model) -> bytes:
    """The model as it is. A backbone gives its patch features where others give logits."""
    if model.head == "none":

        def read(batch: Tensor) -> tuple[Tensor, Tensor, None]:
            output = model.encoder.forward_features(batch)
            features = patch_map(model.encoder, output).permute(0, 3, 1, 2)
            return features, model.conclude(output)[1], None

        return export_graph(_Reader(model.module, read), model.contract, ["features", "embedding"])
    return serving_graph(model.module, model.read, model.contract)


def serving_graph(module: nn.Module, read: Read, contract: Contract) -> bytes:
    """The graph of `read`, which uses `module`'s weights, with whichever outputs it gives."""
    with torch.no_grad():
        outputs = read(torch.zeros(1, contract.channels, *contract.size))
    named = zip(("logits", "embedding", "heatmap"), outputs, strict=True)
    names = [name for name, output in named if output is not None]
    return export_graph(_Reader(module, read), contract, names)


class _Reader(nn.Module):
    def __init__(self, module: nn.Module, read: Read) -> None:
        super().__init__()
        self.module, self._read = module, read

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        return tuple(output for output in self._read(batch) if output is not None)
