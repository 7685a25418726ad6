"""Self-distillation: training a changed model to give its source's outputs. It needs no labels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from vitfit.adaptation.adjustments import Adjustments
from vitfit.adaptation.agreement import compared_outputs, divergence, on_common_grid
from vitfit.adaptation.methods import growth
from vitfit.adaptation.views import random_view
from vitfit.bundle import Fate
from vitfit.contract import Contract
from vitfit.images.preprocess import Pixels
from vitfit.models.architecture import Tensors
from vitfit.models.model import Model, Reader
from vitfit.training.examples import Examples
from vitfit.training.loop import Objective
from vitfit.training.sampling import Batch

_SOFTENING = 2.0


class Student(nn.Module):
    """What a kind of self-distillation chooses: the model, which weights learn, and the loss."""

    contracts: Sequence[Contract]
    """The student's, then the teacher's if that reads another size."""
    blended: float
    """The share of views that are a blend of two images."""
    parameter_groups: Callable[[], list[dict[str, Any]]]
    loss: Callable[[Tensors, Tensors], Tensor]
    """From the student's outputs and the teacher's."""


class SelfDistillation(Objective):
    def __init__(
        self, student: Student, teacher: nn.Module, images: Sequence[Pixels] | Examples
    ) -> None:
        super().__init__()
        self.student, self.teacher, self._images = student, teacher, images

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.student.parameter_groups()

    def forward(self, batch: Batch) -> Tensor:
        student = self.student
        views = [
            random_view(self._images, index, student.contracts, random, student.blended)
            for index, random in zip(batch.indices, batch.generators, strict=True)
        ]
        inputs = [torch.stack(side).to(self.device) for side in zip(*views, strict=True)]
        with torch.no_grad():
            target = self.teacher(inputs[-1])
        return student.loss(student(inputs[0]), target)


def reader_of(model: Model) -> Reader:
    return Reader(model.module, partial(compared_outputs, model))


class ResizedStudent(Student):
    """Only the adjustments learn. The model itself stays as it is."""

    blended = 0.8

    def __init__(self, model: Model, source: Contract) -> None:
        super().__init__()
        self.model, self.reader, self.contracts = model, reader_of(model), (model.contract, source)
        # A finer grid can reproduce the teacher's patches, which is signal enough to train norms
        # and biases on. A coarser one could match only their averages, and that harms its labels.
        finer = growth(source, model.contract) >= 1
        self._match_patches = finer or not model.head_trained
        self.adjustments = Adjustments(model, shift_vectors=finer)
        self.parameter_groups = self.adjustments.parameter_groups

    def forward(self, batch: Tensor) -> Any:
        prefix = "module.encoder." if self.model.head == "patch" else "module."
        with torch.autocast(batch.device.type, enabled=False):
            tensors = {prefix + name: tensor for name, tensor in self._adjusted().items()}
        return functional_call(self.reader, tensors, batch, tie_weights=False)

    def loss(self, ours: Tensors, target: Tensors) -> Tensor:
        loss = _cosine_distance(ours["embedding"], target["embedding"])
        if self._match_patches:
            loss = loss + _cosine_distance(*on_common_grid(ours["features"], target["features"]))
        if "logits" in target:
            softened = ours["logits"] / _SOFTENING, target["logits"] / _SOFTENING
            loss = loss + 0.6 * divergence(*softened, self.model.contract)
        return loss

    @torch.no_grad()
    def result(self) -> Model:
        """The model with the adjustments folded in."""
        adjusted = self._adjusted()
        fates: dict[str, Fate] = dict.fromkeys(adjusted, "trained")
        return self.model.rebuilt("distil", self.model.tensors() | adjusted, fates)

    def _adjusted(self) -> Tensors:
        return self.adjustments.forward(dict(self.model.encoder.named_parameters()))


def _cosine_distance(ours: Tensor, theirs: Tensor) -> Tensor:
    return torch.mean(1 - functional.cosine_similarity(ours, theirs))
