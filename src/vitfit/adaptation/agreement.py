"""How closely a model follows its source, on images that it did not learn from."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vitfit.adaptation.views import as_batch
from vitfit.contract import Contract, Record
from vitfit.images.preprocess import Pixels
from vitfit.models.architecture import Tensors
from vitfit.models.model import Model
from vitfit.task import task_of
from vitfit.training.speed import fast_attention, mixed_precision

_PIXELS_A_BATCH = 8 * 224 * 224


class Agreement(Record):
    labels: float | None
    """The share of images that get the source's label; None without a trained head."""
    divergence: float | None
    """The mean Kullback-Leibler divergence from the source's probabilities, in nats."""
    embedding: float
    """The mean cosine with the source's embedding."""
    patches: float | None
    """The mean cosine with the source's features, patch by patch; None if the head is trained."""

    @property
    def distance(self) -> float:
        """What candidates are ranked by. Labels alone are too coarse on a few dozen images."""
        return 1 - (self.patches or 0) if self.divergence is None else self.divergence

    def beats(self, other: "Agreement") -> bool:
        return self.distance < other.distance and (self.labels or 0) >= (other.labels or 0)


def compared_outputs(model: Model, batch: Tensor) -> Tensors:
    """In float32: `embedding`, the patches' `features` and, if the head is trained, `logits`."""
    outputs = model.read_with_features(batch)
    names = ["embedding", "features", *["logits"] * model.head_trained]
    return {name: outputs[name].float() for name in names}


def on_common_grid(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor]:
    """Two feature maps of the same frame, each averaged down to the coarser along each axis."""
    grid = min(ours.shape[2], theirs.shape[2]), min(ours.shape[3], theirs.shape[3])
    return functional.adaptive_avg_pool2d(ours, grid), functional.adaptive_avg_pool2d(theirs, grid)


def divergence(logits: Tensor, source_logits: Tensor, contract: Contract) -> Tensor:
    """B x classes, twice -> the mean Kullback-Leibler divergence: cross-entropy less entropy."""
    learning = task_of(contract).learning
    beliefs = learning.beliefs(source_logits, contract)
    entropy = learning.loss(source_logits, beliefs, contract)
    return learning.loss(logits, beliefs, contract) - entropy


def observe(model: Model, pictures: Sequence[Pixels], device: torch.device) -> Tensors:
    """Run a model over framed images. Features are kept only if there are no logits to compare."""
    step = max(1, _PIXELS_A_BATCH // math.prod(model.contract.size))
    kept = ("embedding", "logits" if model.head_trained else "features")
    seen = []
    model.module.to(device)
    with torch.no_grad(), mixed_precision(device), fast_attention(model.module, device):
        for first in range(0, len(pictures), step):
            batch = as_batch(pictures[first : first + step], model.contract).to(device)
            outputs = compared_outputs(model, batch)
            seen.append({name: outputs[name].clone() for name in kept})
    model.module.cpu()
    return {name: torch.cat([each[name] for each in seen]).cpu() for name in kept}


def agreement(ours: Tensors, source: Tensors, contract: Contract) -> Agreement:
    embedding = functional.cosine_similarity(ours["embedding"], source["embedding"]).mean().item()
    if "logits" not in source:
        maps = on_common_grid(ours["features"], source["features"])
        patches = functional.cosine_similarity(*maps).mean().item()
        return Agreement(labels=None, divergence=None, embedding=embedding, patches=patches)
    decide = task_of(contract).decision.decide
    answers = (decide(side["logits"].numpy(), contract) for side in (ours, source))
    return Agreement(
        labels=fmean(map(np.array_equal, *answers)),
        divergence=divergence(ours["logits"], source["logits"], contract).item(),
        embedding=embedding,
        patches=None,
    )
