"""A model's latency on this machine at several sizes, for `cost --measure`."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from vitfit.adaptation.resize import Method, resize
from vitfit.costing.arithmetic import Shape, work
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.models.architecture import Architecture
from vitfit.models.checkpoint import Checkpoint
from vitfit.models.loading import load_model, model_from
from vitfit.models.model import Model
from vitfit.progress import track
from vitfit.runtime import Device, Session
from vitfit.runtimes.pytorch.session import TorchSession

MAX_FLOPS = 2e13
FEWEST_RUNS, MOST_RUNS, SECONDS_A_SIZE = 3, 30, 2.0


def time_sizes(
    model: str | Path | None, shape: Shape, sizes: Sequence[Size], device: Device
) -> tuple[str, list[float]]:
    """The engine's name, and the median milliseconds of the model alone for one image a size."""
    for size in sizes:
        if work(shape, size).flops > MAX_FLOPS:
            raise InputError(
                f"one image of {size.spelled()} is over {MAX_FLOPS / 1e12:.0f} TFLOP, which is too "
                "long to time: leave out that size, or --measure"
            )
    source = _vit_base() if model is None else load_model(model)
    # These keep Swin's window as it was counted, where the default would scale it.
    method: Method = "torchvision" if shape.pads_small_maps else "transformers"
    latencies = []
    for size in track(sizes, "Timing", len(sizes)):
        session = TorchSession(resize(source, size, patch=shape.patch, method=method), device)
        latencies.append(_median_ms(session))
    return session.engine, latencies


def _median_ms(session: Session) -> float:
    shape = (1, session.contract.channels, *session.contract.size)
    batch = np.random.default_rng(0).standard_normal(shape, np.float32)
    session.run(batch)  # The first run allocates, and on a GPU compiles.
    runs: list[float] = []
    while len(runs) < FEWEST_RUNS or (len(runs) < MOST_RUNS and sum(runs) < SECONDS_A_SIZE):
        start = time.perf_counter()
        session.run(batch)
        runs.append(time.perf_counter() - start)
    return 1000 * statistics.median(runs)


def _vit_base() -> Model:
    """ViT-B/16 with random weights, which take as long to run as any and need no download."""
    architecture = Architecture(name="vit_base_patch16_224").with_args(in_chans=3, num_classes=1000)
    generator = torch.Generator().manual_seed(0)
    tensors = {
        name: torch.empty(slot.shape).uniform_(-0.03, 0.03, generator=generator)
        for name, slot in architecture.skeleton().state_dict().items()
    }
    preprocessing = {"size": Size(224, 224), "mean": (0.5,) * 3, "std": (0.5,) * 3}
    labels = [str(index) for index in range(1000)]
    return model_from(Checkpoint(architecture, tensors, preprocessing, labels), "ViT-B/16")
