"""Linear probes on cached features, which also choose the kind of head and the depth."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from vitfit.models.families import patch_map
from vitfit.models.model import Model
from vitfit.models.surgery import head_names, shortened, with_head
from vitfit.task import Task
from vitfit.training.cache import DiskCache
from vitfit.training.examples import Examples, reading
from vitfit.training.loop import Objective, Plan, run_loop
from vitfit.training.run_state import RunState
from vitfit.training.sampling import Batch
from vitfit.training.stage import Stage

_BATCH = 32
_STATISTICS_ROWS = 30_000
_ODDNESS_PRIOR = 4.0
_GUESSING = 0.93
"""The share of a blind guess's loss above which a head has learned nothing of use."""
_DEPTH_PRICE = 0.3
"""The validation loss is raised by this share at full depth, and in proportion at less."""


@dataclass(frozen=True)
class Tap:
    """Where a head reads the encoder."""

    head: Literal["plain", "patch"]
    blocks: int


@dataclass(frozen=True)
class Probe:
    tap: Tap
    weight: Tensor
    bias: Tensor
    steps: int
    seconds: float
    accuracy: float
    loss: float

    @property
    def stage(self) -> Stage:
        name = f"linear probe, {self.tap.head} head"
        return Stage(name, self.tap.blocks, self.steps, self.seconds, self.accuracy)

    def beats_guessing(self, task: Task) -> bool:
        """On validation data. A head that does not has only memorised its training images."""
        return self.loss < _GUESSING * math.log(100 / task.scoring.chance(len(self.bias)))

    def near_zero(self) -> "Probe":
        return replace(self, weight=0.01 * self.weight, bias=0.01 * self.bias)

    def installed(self, model: Model, labels: Sequence[str]) -> Model:
        """`model`, cut at the tap, under this head."""
        model = with_head(shortened(model, self.tap.blocks), self.tap.head, labels)
        tensors = model.tensors()
        for name in head_names(model):
            tensors[f"{name}.weight"].copy_(self.weight.reshape_as(tensors[f"{name}.weight"]))
            tensors[f"{name}.bias"].copy_(self.bias)
        return model


def taps_to_try(model: Model, head: str, *, fixed_depth: bool) -> list[Tap]:
    """A patch head is tried half and two thirds of the way up, where features are still local."""
    depths = {model.depth}
    if model.can_shorten and not fixed_depth and model.depth > 6:
        depths |= {max(math.ceil(model.depth / 2), 6), math.ceil(model.depth * 2 / 3)}
    taps = [Tap("patch", blocks) for blocks in sorted(depths)] + [Tap("plain", model.depth)]
    return [tap for tap in taps if head in ("auto", tap.head)]


def feature_bytes(model: Model, taps: Sequence[Tap]) -> int:
    """About how much disk one image's features take."""
    stride = model.encoder.feature_info[-1]["reduction"]
    cells = math.prod(model.contract.size) // int(np.prod(np.broadcast_to(stride, 2)))
    return (
        2 * int(model.encoder.num_features) * sum(cells if t.head == "patch" else 1 for t in taps)
    )


def best_probe(probes: Sequence[Probe], depth: int) -> Probe:
    """Blocks cost training and serving time, so a deeper probe must have a clearly lower loss."""
    return min(probes, key=lambda p: (p.loss + 0.1) * (1 + _DEPTH_PRICE * p.tap.blocks / depth))


def run_probes(
    model: Model,
    taps: Sequence[Tap],
    train: Examples,
    validation: Examples,
    *,
    run_state: RunState,
    seed: int,
    seconds: float,
) -> list[Probe]:
    """Read every image once, then fit and score a head at each tap, all of them in `seconds`."""
    reader, distributed = _Reader(model, taps, train.contract.labels), run_state.distributed
    learned, held = (reader.cache(part, run_state) for part in (train, validation))
    steps = int(np.clip(5 * len(train) / _BATCH, 150, 600))
    plan = Plan(
        examples=len(train),
        batch_size=_BATCH,
        steps=steps,
        seconds=max(seconds / len(taps), 1.0),
        seed=seed,
        weights=train.weights(),
    )
    probes = []
    for tap in taps:
        started = time.monotonic()
        objective = _LinearProbe(learned.pop(tap), train)
        run = run_loop(
            objective, plan, description=f"Fitting a {tap.head} head", device=distributed.kind
        )
        with torch.no_grad():
            weight, bias = objective.linear()
            rows = (_features(held[tap], [index]) for index in range(len(validation)))
            logits = torch.cat([_pooled((row @ weight + bias).mT) for row in rows])
        fit = validation.calibration(logits.numpy(), train)
        taken = time.monotonic() - started
        probes.append(Probe(tap, weight.T, bias, run.steps, taken, fit.accuracy, fit.loss))
    return distributed.agree(probes)


class _Reader(nn.Module):
    """One pass of the encoder that gives every tap's features, B x tokens x D."""

    def __init__(self, model: Model, taps: Sequence[Tap], labels: Sequence[str]) -> None:
        super().__init__()
        self.taps = taps
        self.model = with_head(model, "plain", labels)
        self.encoder = self.model.encoder
        # Where a model norms after pooling, a patch head has that norm on the patches instead.
        self.norm = with_head(model, "patch", labels).encoder.norm if model.can_shorten else None

    def forward(self, batch: Tensor) -> dict[Tap, Tensor]:
        outputs: list[Tensor] = []
        hooks = [
            block.register_forward_hook(lambda _block, _inputs, output: outputs.append(output))
            for block in self.model.blocks
            if self.norm is not None
        ]
        last = self.encoder.forward_features(batch)
        for hook in hooks:
            hook.remove()

        def features(tap: Tap) -> Tensor:
            if tap.head == "plain":
                return self.model.conclude(last)["embedding"][:, None]
            output = last if self.norm is None else self.norm(outputs[tap.blocks - 1])
            return patch_map(self.encoder, output).flatten(1, 2)

        return {tap: features(tap) for tap in self.taps}

    def cache(self, examples: Examples, run_state: RunState) -> dict[Tap, DiskCache]:
        caches = {tap: DiskCache(run_state.folder) for tap in self.taps}
        device = run_state.distributed.device
        with reading(self, device):
            for indices, pixels in examples.batches("Reading frozen features"):
                for tap, features in self(examples.inputs(pixels, device)).items():
                    rows = features.clamp(-6e4, 6e4).half().cpu().numpy()
                    for index, row in zip(indices, rows, strict=True):
                        caches[tap].put(index, row)
        return caches


class _LinearProbe(Objective):
    """A linear head, learned in whitened coordinates, where a rare direction is as easy as any.

    A patch head has to find the one patch in hundreds that explains the label, and from a cold
    start it usually settles on the wrong ones. So pooling at first favours odd patches, those far
    from the mean once whitened, and that favour fades to nothing halfway through.
    """

    mean: Tensor
    whitening: Tensor
    oddness: Tensor

    def __init__(self, disk: DiskCache, examples: Examples) -> None:
        super().__init__()
        self.disk, self.examples = disk, examples
        count, classes = len(examples), len(examples.contract.labels)
        tokens, width = disk.take([0]).shape[1:]
        stride = math.ceil(count * tokens / _STATISTICS_ROWS)
        rows = _features(disk, range(0, count, stride)).flatten(0, 1).nan_to_num()
        spread, axes = torch.linalg.eigh(torch.cov(rows.T.double()))
        spread = (spread.clamp(min=0) + 1e-12).float()
        # There are as few embeddings as images, too few to trust their small directions.
        scales = (spread + (0.03 if tokens > 1 else 1.0) * spread.mean()).rsqrt()
        scales /= (spread * scales**2).mean().sqrt()
        self.register_buffer("mean", rows.mean(dim=0))
        self.register_buffer("whitening", axes.float() * scales)

        sphering = axes.float() * (spread + 1e-3 * spread.mean()).rsqrt()
        centred = (_features(disk, [index]) - self.mean for index in range(count))
        distances = torch.cat([(row @ sphering).norm(dim=-1) for row in centred])
        self.register_buffer("oddness", (distances - distances.mean()) / (distances.std() + 1e-6))
        self.penalty = (0.12 if tokens > 1 else 0.04) / classes
        self.weight = nn.Parameter(torch.zeros(width, classes))
        self.bias = nn.Parameter(torch.zeros(classes))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.weight, self.bias], "lr": 0.02 * math.sqrt(192 / len(self.mean))}]

    def linear(self) -> tuple[Tensor, Tensor]:
        """D x classes and classes: the head on the features as they come."""
        weight = self.whitening @ self.weight
        return weight, self.bias - self.mean @ weight

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            weight, bias = self.linear()
            evidence = (_features(self.disk, batch.indices).to(self.device) @ weight + bias).mT
            favour = _ODDNESS_PRIOR * max(1 - 2 * batch.fraction, 0) * self.oddness[batch.indices]
            logits = _pooled(evidence + favour[:, None]) - _pooled(favour[:, None])
            beliefs = self.examples.beliefs(batch.indices).to(self.device)
            loss = self.examples.task.learning.loss(logits, beliefs, self.examples.contract)
            return loss + self.penalty * self.weight.square().sum()


def _pooled(evidence: Tensor) -> Tensor:
    """B x classes x tokens -> B x classes, as the patch head pools."""
    return evidence.contiguous().logsumexp(dim=2) - math.log(evidence.shape[2])


def _features(disk: DiskCache, indices: Sequence[int]) -> Tensor:
    return torch.from_numpy(disk.take(indices)).float()
