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
from vitfit.training import heavy_augment
from vitfit.training.calibration import calibrate, merit_of
from vitfit.training.examples import Examples
from vitfit.training.loop import Objective, Plan, Run
from vitfit.training.rates import layered_groups
from vitfit.training.sampling import Batch
from vitfit.training.team import Team
from vitfit.training.vetting import AugmentationPolicy

SMOOTHING = 0.1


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
        team: Team,
    ) -> None:
        super().__init__()
        self.model, self.network = model, model.module
        self.examples, self.validation = train, validation
        self.augmentation, self.team = augmentation, team
        self.frozen_blocks, self.pace = frozen_blocks, pace

    def parameter_groups(self) -> list[dict[str, Any]]:
        return layered_groups(self.model, self.frozen_blocks, self.pace)

    def before_step(self, plan: Plan, run: Run) -> None:
        if not run.steps:
            self.augmentation.vet(self.network, self.validation, self.team)

    def forward(self, batch: Batch) -> Tensor:
        views = [self._view(*each) for each in zip(batch.indices, batch.generators, strict=True)]
        pixels, targets = zip(*views, strict=True)
        with _taking_statistics(self.network) if len(views) > 1 else nullcontext():
            return self.loss(np.stack(pixels), torch.stack(targets).to(self.device))

    def loss(self, pixels: Pixels, targets: Tensor) -> Tensor:
        logits = self.network(self.examples.inputs(list(pixels), self.device))
        return functional.cross_entropy(logits.float(), targets, label_smoothing=SMOOTHING)

    def review(self) -> float:
        logits = self.validation.logits(self.network, self.team)
        fit = calibrate(logits, self.validation.truth, self.examples.truth)
        return merit_of(fit.accuracy, fit.loss)

    def _view(self, index: int, random: np.random.Generator) -> tuple[Pixels, Tensor]:
        """An image, and its share of each class."""
        target = torch.zeros(len(self.model.contract.labels))
        if self.augmentation.mode != "heavy":
            target[self.examples.truth[index]] = 1
            return self.augmentation.light(self.examples[index], random), target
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
