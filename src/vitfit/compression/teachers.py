"""The teacher that a faster model learns from and is compared with.

Usually that is the unoptimised model. But a model that was enlarged and not trained again is noisy
at its new size, and a student gains nothing by copying noise. The mean of that model and itself at
the grid that it was trained on is nearer to the truth than either.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from vitfit.adaptation.resize import resize
from vitfit.images.framing import size_on_grid
from vitfit.models.model import Model

_ENLARGED = 1.5


def at_trained_grid(model: Model) -> Model | None:
    """`model` with about as many patches as it learned with, if it has many more."""
    learned = [step for step in model.history if step.action in ("load", "train", "pretrain")]
    trained, contract = learned[-1].new_grid if learned else None, model.contract
    if not (trained and contract.grid and contract.patch):
        return None
    if contract.grid.cells < _ENLARGED * trained.cells:
        return None
    area, aspect = trained.cells * math.prod(contract.patch), contract.size[1] / contract.size[0]
    return resize(model, size_on_grid(area, aspect, contract.patch))


class TeacherEnsemble(nn.Module):
    """The mean logits and embedding of some models, each shown the batch at its own size."""

    def __init__(self, *models: Model) -> None:
        super().__init__()
        self.models, self.networks = models, nn.ModuleList(model.module for model in models)

    def forward(self, batch: Tensor) -> dict[str, Tensor]:
        outputs = []
        for model in self.models:
            size, shown = model.contract.size, batch
            if size != tuple(batch.shape[2:]):
                shown = functional.interpolate(batch, size, mode="bicubic", antialias=True)
            outputs.append(model.read(shown))
        return {
            name: torch.stack([each[name].float() for each in outputs]).mean(dim=0)
            for name in ("logits", "embedding")
        }
