"""Any model on torch: float32 on a processor; bfloat16 in CUDA graphs on a GPU."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from vitfit.familiarity import FAMILIARITY, Familiarity
from vitfit.models.devices import has_bfloat16, torch_device
from vitfit.runtime import Device, Floats, Outputs
from vitfit.runtimes.pytorch.cuda_graphs import Replayer, Results

if TYPE_CHECKING:
    from vitfit.models.model import Model


class TorchSession:
    def __init__(self, model: "Model", device: Device = "auto") -> None:
        self.contract = model.contract
        stored = model.attachments.get(FAMILIARITY)
        self.familiarity = Familiarity.from_bytes(stored) if stored else None
        kind = torch_device(device).type
        halved = kind == "cuda" and has_bfloat16(torch.device(kind))
        self.name = f"PyTorch on {kind}, {'bfloat16' if halved else 'float32'}"
        self._read = Replayer(_on_gpu(model, halved)) if kind == "cuda" else model.read

    def run(self, batch: Floats) -> Outputs:
        with torch.inference_mode():
            results = self._read(torch.from_numpy(batch))
        # A class token is a view of every token, which whoever keeps it should not keep alive.
        logits, embedding, heatmap = (
            None if part is None else part.to(torch.float32, copy=True).numpy() for part in results
        )
        assert embedding is not None, "every model gives an embedding"
        return Outputs(logits, embedding, heatmap)


def _on_gpu(model: "Model", halved: bool) -> Callable[[Tensor], Results]:
    """timm's blocks already call the fused attention kernel."""
    model = model.copy()
    # Autocast would round these weights anew for each batch. Norms and sums stay in float32.
    for layer in model.module.cuda().modules():
        if halved and isinstance(layer, nn.Linear | nn.Conv2d):
            layer.bfloat16()

    def read(batch: Tensor) -> Results:
        with torch.autocast("cuda", torch.bfloat16, enabled=halved, cache_enabled=False):
            return model.read(batch)

    return read
