"""How closely a model follows its source, on images that it did not learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vitfit.adaptation.views import as_batch
from vitfit.contract import Record
from vitfit.images.preprocess import Pixels
from vitfit.models.families import patch_map
from vitfit.models.model import Model
from vitfit.training.speed import fast_attention, mixed_precision

_PIXELS_A_BATCH = 8 * 224 * 224


class Traits(NamedTuple):
    """What a model makes of a batch."""

    logits: Tensor | None
    """None unless the head is trained."""
    embedding: Tensor
    patches: Tensor
    """B x D x rows x columns."""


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


def traits(model: Model, batch: Tensor) -> Traits:
    output = model.encoder.forward_features(batch)
    outputs = model.conclude(output)
    trained = outputs["logits"].float() if model.head_trained else None
    patches = patch_map(model.encoder, output).permute(0, 3, 1, 2)
    return Traits(trained, outputs["embedding"].float(), patches.float())


def on_common_grid(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor]:
    """Two feature maps of the same frame, each averaged down to the coarser along each axis."""
    grid = min(ours.shape[2], theirs.shape[2]), min(ours.shape[3], theirs.shape[3])
    return functional.adaptive_avg_pool2d(ours, grid), functional.adaptive_avg_pool2d(theirs, grid)


def divergences(logits: Tensor, source_logits: Tensor) -> Tensor:
    """B x classes, twice -> B."""
    ours, theirs = logits.log_softmax(dim=1), source_logits.log_softmax(dim=1)
    return functional.kl_div(ours, theirs, reduction="none", log_target=True).sum(dim=1)


def observe(model: Model, pictures: Sequence[Pixels], device: torch.device) -> Traits:
    """Run a model over framed images. Patches are kept only where they will be compared."""
    size = model.contract.size
    step = max(1, _PIXELS_A_BATCH // (size.height * size.width))
    seen = []
    model.module.to(device)
    with torch.no_grad(), mixed_precision(device), fast_attention(model.module, device):
        for first in range(0, len(pictures), step):
            batch = as_batch(pictures[first : first + step], model.contract).to(device)
            logits, embedding, patches = traits(model, batch)
            kept = patches if logits is None else patches[:0]
            seen.append((logits, embedding.clone(), kept.clone()))
    model.module.cpu()
    all_logits, embeddings, maps = zip(*seen, strict=True)
    joined = torch.cat(all_logits).cpu() if all_logits[0] is not None else None
    return Traits(joined, torch.cat(embeddings).cpu(), torch.cat(maps).cpu())


def agreement(ours: Traits, source: Traits) -> Agreement:
    embedding = functional.cosine_similarity(ours.embedding, source.embedding).mean().item()
    if ours.logits is None or source.logits is None:
        patches = functional.cosine_similarity(*on_common_grid(ours.patches, source.patches))
        return Agreement(
            labels=None, divergence=None, embedding=embedding, patches=patches.mean().item()
        )
    return Agreement(
        labels=(ours.logits.argmax(dim=1) == source.logits.argmax(dim=1)).double().mean().item(),
        divergence=divergences(ours.logits, source.logits).mean().item(),
        embedding=embedding,
        patches=None,
    )
