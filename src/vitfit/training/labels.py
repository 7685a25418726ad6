"""The objective of learning from labels."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vitfit.images.preprocess import Pixels, normalise
from vitfit.models.model import Model
from vitfit.training import heavy_augment
from vitfit.training.distributed import Distributed
from vitfit.training.examples import Examples
from vitfit.training.loop import Objective, Plan, Run
from vitfit.training.rates import layered_groups
from vitfit.training.sampling import Batch
from vitfit.training.vetting import AugmentationPolicy

_SMOOTHING = 0.1


class LabelObjective(Objective):
    """The task's loss on augmented images."""

    def __init__(
        self,
        model: Model,
        train: Examples,
        validation: Examples,
        *,
        augmentation: AugmentationPolicy,
        frozen_blocks: int,
        rate_scale: float,
        distributed: Distributed,
    ) -> None:
        super().__init__()
        self.model, self.network, self.task = model, model.module, train.task
        self.contracts = [train.contract]
        """One for each network that reads the images."""
        self.examples, self.validation = train, validation
        self.augmentation, self.distributed = augmentation, distributed
        self.frozen_blocks, self.rate_scale = frozen_blocks, rate_scale

    def parameter_groups(self) -> list[dict[str, Any]]:
        return layered_groups(self.model, self.frozen_blocks, self.rate_scale)

    def before_step(self, plan: Plan, run: Run) -> bool:
        policy = self.augmentation
        return policy.vet_if_due(self.network, self.validation, self.distributed, plan, run)

    def prepare(self, batch: Batch) -> Batch:
        beliefs = self.examples.beliefs(batch.indices)
        offsets = torch.zeros_like(beliefs)
        if self.augmentation.mode == "heavy":
            views, rows = zip(*map(self._mixed, batch.indices, batch.generators), strict=True)
            beliefs = torch.stack(rows)
        elif self.augmentation.mode == "auto":
            views, rows = zip(*self.augmentation.views(self.examples, batch), strict=True)
            offsets = torch.from_numpy(np.stack(rows))
        else:
            views = tuple(self.examples.pixels(batch.indices))
        # Smoothing follows the offsets, so that it gives nothing to a class that is left out.
        beliefs = beliefs.lerp(
            self.task.learning.beliefs(offsets, self.examples.contract), _SMOOTHING
        )
        inputs = (torch.from_numpy(normalise(np.stack(views), each)) for each in self.contracts)
        return replace(batch, tensors=(beliefs, offsets, *inputs))

    def forward(self, batch: Batch) -> Tensor:
        with _training_batch_norms(self.network) if len(batch.indices) > 1 else nullcontext():
            return self.loss(*batch.tensors)

    def loss(self, beliefs: Tensor, offsets: Tensor, *inputs: Tensor) -> Tensor:
        """`beliefs` and the logits' `offsets` are images x classes. Each contract has an input."""
        logits = self.network(inputs[0]).float() + offsets
        return self.task.learning.loss(logits, beliefs, self.examples.contract)

    def review(self) -> float:
        logits = self.validation.logits(self.network, self.distributed)
        return self.validation.calibration(logits, self.examples).merit

    def _mixed(self, index: int, random: np.random.Generator) -> tuple[Pixels, Tensor]:
        pair = [index, int(random.integers(len(self.examples)))]
        return heavy_augment.mixed(self.examples.pixels(pair), self.examples.beliefs(pair), random)


@contextmanager
def _training_batch_norms(network: nn.Module) -> Iterator[None]:
    """Put the batch norms that learn in train mode, since their statistics are of other data."""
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
