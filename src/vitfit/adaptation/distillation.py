"""Teaching a resized model to give what its source gives, on unlabelled images."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from vitfit.adaptation.adjustments import Adjustments
from vitfit.adaptation.agreement import Traits, divergences, on_common_grid, traits
from vitfit.adaptation.recipes import growth
from vitfit.adaptation.views import random_view
from vitfit.bundle import Fate
from vitfit.images.preprocess import Pixels
from vitfit.models.architecture import Tensors
from vitfit.models.model import Model
from vitfit.training.loop import Objective
from vitfit.training.sampling import Batch

_SOFTENING = 2.0


class _Reader(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.module, self.model = model.module, model

    def forward(self, batch: Tensor) -> Traits:
        return traits(self.model, batch)


class SelfDistillation(Objective):
    """Only the adjustments learn; both models stay as they are."""

    def __init__(self, student: Model, teacher: Model, canvases: Sequence[Pixels]) -> None:
        super().__init__()
        self.student, self.teacher = _Reader(student), _Reader(teacher)
        self._canvases = canvases
        self._prefix = "module.encoder." if student.head == "patch" else "module."
        # A finer grid can reproduce the teacher's patches, which is signal enough to train norms
        # and biases on. A coarser one could match only their averages, and that harms its labels.
        finer = growth(teacher.contract, student.contract) >= 1
        self._match_patches = finer or not student.head_trained
        self.adjustments = Adjustments(student, shift_vectors=finer)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.adjustments.parameter_groups()

    def forward(self, batch: Batch) -> Tensor:
        contracts = (self.student.model.contract, self.teacher.model.contract)
        views = [
            random_view(self._canvases, index, contracts, random)
            for index, random in zip(batch.indices, batch.generators, strict=True)
        ]
        ours, theirs = (torch.stack(side).to(self.device) for side in zip(*views, strict=True))
        with torch.no_grad():
            target = self.teacher(theirs)
        tensors = {self._prefix + name: tensor for name, tensor in self._adjusted().items()}
        return self.loss(functional_call(self.student, tensors, ours, tie_weights=False), target)

    def loss(self, ours: Traits, target: Traits) -> Tensor:
        loss = _cosine_distance(ours.embedding, target.embedding)
        if self._match_patches:
            loss = loss + _cosine_distance(*on_common_grid(ours.patches, target.patches))
        if ours.logits is not None and target.logits is not None:
            softened = divergences(ours.logits / _SOFTENING, target.logits / _SOFTENING)
            loss = loss + 0.6 * softened.mean()
        return loss

    def result(self) -> Model:
        """The student with the adjustments folded in."""
        with torch.no_grad():
            adjusted = self._adjusted()
        student = self.student.model
        fates: dict[str, Fate] = dict.fromkeys(adjusted, "trained")
        return student.rebuilt("distil", student.tensors() | adjusted, fates)

    def _adjusted(self) -> Tensors:
        weights = dict(self.student.model.encoder.named_parameters())
        with torch.autocast(self.device.type, enabled=False):
            adjusted: Tensors = self.adjustments(weights)
        return adjusted


def _cosine_distance(ours: Tensor, theirs: Tensor) -> Tensor:
    return torch.mean(1 - functional.cosine_similarity(ours, theirs))
