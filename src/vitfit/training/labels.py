"""The objective of learning from labels."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vitfit.images.preprocess import Pixels
from vitfit.models.model import Model
from vitfit.task import task_of
from vitfit.training import heavy_augment
from vitfit.training.distributed import Distributed
from vitfit.training.examples import Examples
from vitfit.training.loop import Objective, Plan, Run
from vitfit.training.rates import layered_groups
from vitfit.training.sampling import Batch
from vitfit.training.vetting import AugmentationPolicy

_SMOOTHING = 0.1


class LabelObjective(Objective):
    """Cross-entropy on augmented images."""

    def __init__(
        self,
        model: Model,
        train: Examples,
        validation: Examples,
        *,
        augmentation: AugmentationPolicy,
        frozen_blocks: int,
        pace: float,
        distributed: Distributed,
    ) -> None:
        super().__init__()
        self.model, self.network = model, model.module
        self.examples, self.validation = train, validation
        self.augmentation, self.distributed = augmentation, distributed
        self.frozen_blocks, self.pace = frozen_blocks, pace

    def parameter_groups(self) -> list[dict[str, Any]]:
        return layered_groups(self.model, self.frozen_blocks, self.pace)

    def before_step(self, plan: Plan, run: Run) -> None:
        self.augmentation.vet_if_due(self.network, self.validation, self.distributed, plan, run)

    def forward(self, batch: Batch) -> Tensor:
        if self.augmentation.mode == "heavy":
            pixels, shares = zip(*map(self._mixed, batch.indices, batch.generators), strict=True)
            targets = torch.stack(shares)
            offsets = torch.zeros_like(targets)
        else:
            pixels, rows = zip(*self.augmentation.views(self.examples, batch), strict=True)
            offsets = torch.from_numpy(np.stack(rows))
            truth = torch.from_numpy(self.examples.truth[batch.indices])
            targets = functional.one_hot(truth, offsets.shape[1]).float()
        # Smoothing follows the offsets, so that it gives nothing to a class that is left out.
        targets = targets.lerp(offsets.softmax(dim=1), _SMOOTHING)
        with _taking_statistics(self.network) if len(pixels) > 1 else nullcontext():
            return self.loss(np.stack(pixels), targets.to(self.device), offsets.to(self.device))

    def loss(self, pixels: Pixels, targets: Tensor, offsets: Tensor) -> Tensor:
        """`targets` and the `offsets` for the logits are both images x classes."""
        logits = self.network(self.examples.inputs(list(pixels), self.device))
        return functional.cross_entropy(logits.float() + offsets, targets)

    def review(self) -> float:
        logits = self.validation.logits(self.network, self.distributed)
        fit = task_of(self.model.contract).calibration.calibrate(
            logits, self.validation.truth, self.examples.truth
        )
        return fit.merit

    def _mixed(self, index: int, random: np.random.Generator) -> tuple[Pixels, Tensor]:
        """A blend of two distorted images, and its share of each class."""
        target = torch.zeros(len(self.model.contract.labels))
        pair = [index, int(random.integers(len(self.examples)))]
        first, second = (heavy_augment.distorted(p, random) for p in self.examples.pixels(pair))
        pixels, share = heavy_augment.mixed(first, second, random)
        target[self.examples.truth[pair[0]]] += share
        target[self.examples.truth[pair[1]]] += 1 - share
        return pixels, target


@contextmanager
def _taking_statistics(network: nn.Module) -> Iterator[None]:
    """Train mode for the batch norms that learn. Fixed statistics would be another domain's."""
    norms = [
        layer
        for layer in network.modules()
        if isinstance(layer, nn.BatchNorm2d) and layer.weight.requires_grad
    ]
    for layer in norms:
        layer.train()
    try:
        yield
    finally:
        for layer in norms:
            layer.eval()
