"""Any model on torch: float32 on a CPU; bfloat16 in CUDA graphs on a GPU."""

import threading
from collections.abc import Callable

import torch
from torch import Tensor, nn

from vitfit.bundle import Manifest
from vitfit.models.devices import has_bfloat16, torch_device
from vitfit.models.loading import model_in_files
from vitfit.models.model import Model
from vitfit.runtime import PYTORCH, Device, Floats, Outputs, ReadFile
from vitfit.runtimes.pytorch.cuda_graphs import Replayer, Results


class TorchSession:
    runtime = PYTORCH
    batch_size = 8

    def __init__(self, model: Model, device: Device = "auto") -> None:
        self.contract = model.contract
        kind = torch_device(device).type
        halved = kind == "cuda" and has_bfloat16(torch.device(kind))
        self.engine = f"PyTorch on {kind}, {'bfloat16' if halved else 'float32'}"
        self._read = Replayer(_on_gpu(model, halved)) if kind == "cuda" else model.read
        self._lock = threading.Lock()

    def single_threaded(self) -> "TorchSession":
        return self

    def run(self, batch: Floats) -> Outputs:
        with self._lock, torch.inference_mode():
            results = self._read(torch.from_numpy(batch))
        # A class token is a view of every token, which whoever keeps it should not keep alive.
        return {name: part.to(torch.float32, copy=True).numpy() for name, part in results.items()}


def open_session(read: ReadFile, manifest: Manifest, device: Device) -> TorchSession:
    return TorchSession(model_in_files(read, manifest, PYTORCH.file), device)


def _on_gpu(model: Model, halved: bool) -> Callable[[Tensor], Results]:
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
