"""Self-distillation for a model that merges tokens or has lost blocks."""

from typing import Any

from torch import Tensor

from vitfit.adaptation.agreement import divergence
from vitfit.adaptation.distillation import Student
from vitfit.compression.reduced import Reduced
from vitfit.models.architecture import Tensors
from vitfit.training.rates import peak_rate

_VECTOR_RATE, _MATRIX_RATE = 7.0, 0.15
"""Multiples of the fine-tuning rate. A few images can train norms and biases, but not matrices."""
_ANSWER_WEIGHT = 0.3


class ReducedStudent(Student):
    """Every weight learns, in place."""

    blended = 0.5

    def __init__(self, reduced: Reduced) -> None:
        super().__init__()
        self.reduced, self.model, self.contracts = reduced, reduced.model, [reduced.model.contract]

    def parameter_groups(self) -> list[dict[str, Any]]:
        rate = peak_rate(self.model)
        vectors: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in self.named_parameters():
            # LayerScale's gains can be as small as one step at the vectors' rate.
            (vectors if parameter.ndim == 1 and "gamma" not in name else others).append(parameter)
        return [
            {"params": vectors, "lr": rate * _VECTOR_RATE},
            {"params": others, "lr": rate * _MATRIX_RATE},
        ]

    def forward(self, batch: Tensor) -> Tensors:
        return self.reduced.forward(batch)

    def loss(self, ours: Tensors, target: Tensors) -> Tensor:
        answers = divergence(ours["logits"], target["logits"], self.model.contract)
        # The divergence ignores a confident teacher's small logits, so squared errors are added.
        errors = _relative_error(ours["logits"], target["logits"])
        if self.model.head == "plain":
            errors = errors + _relative_error(ours["embedding"], target["embedding"])
        return _ANSWER_WEIGHT * answers + errors / 2


def _relative_error(student: Tensor, teacher: Tensor) -> Tensor:
    errors = (student.float() - teacher).var(dim=1, correction=0).mean()
    return errors / (teacher.var(dim=1, correction=0).mean() + 1e-6)
