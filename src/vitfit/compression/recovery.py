"""Teaching a reduced model to answer as the whole one did. It needs no labels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vitfit.adaptation.views import random_view
from vitfit.compression.reduced import Reduced
from vitfit.compression.teachers import TeacherEnsemble
from vitfit.training.examples import Examples
from vitfit.training.loop import Objective
from vitfit.training.rates import peak_rate
from vitfit.training.sampling import Batch

_VECTOR_RATE, _MATRIX_RATE = 7.0, 0.15
"""As multiples of the rate for fine-tuning: few images can settle norms and biases, and no more."""
_ANSWER_WEIGHT = 0.3
_BLENDED = 0.5


class RecoveryObjective(Objective):
    def __init__(self, student: Reduced, teacher: TeacherEnsemble, examples: Examples) -> None:
        super().__init__()
        self.student, self.teacher, self.examples = student, teacher, examples

    def parameter_groups(self) -> list[dict[str, Any]]:
        rate = peak_rate(self.student.model)
        vectors: list[Tensor] = []
        others: list[Tensor] = []
        for name, parameter in self.student.named_parameters():
            # LayerScale's gains can be as small as one step at the vectors' rate.
            (vectors if parameter.ndim == 1 and "gamma" not in name else others).append(parameter)
        return [
            {"params": vectors, "lr": rate * _VECTOR_RATE},
            {"params": others, "lr": rate * _MATRIX_RATE},
        ]

    def forward(self, batch: Batch) -> Tensor:
        views = [
            random_view(self.examples, index, [self.examples.contract], random, _BLENDED)[0]
            for index, random in zip(batch.indices, batch.generators, strict=True)
        ]
        inputs = torch.stack(views).to(self.device)
        with torch.no_grad():
            taught_logits, taught_embedding = self.teacher(inputs)
        outputs = self.student(inputs)
        logits, embedding = outputs["logits"], outputs["embedding"]
        beliefs = taught_logits.softmax(dim=1)
        answers = functional.kl_div(logits.float().log_softmax(1), beliefs, reduction="batchmean")
        # The divergence is blind to most of what a confident teacher knows; squared errors are not.
        errors = _relative_error(logits.float(), taught_logits)
        if self.student.model.head == "plain":
            errors = errors + _relative_error(embedding.float(), taught_embedding)
        return _ANSWER_WEIGHT * answers + errors / 2


def _relative_error(student: Tensor, teacher: Tensor) -> Tensor:
    errors = (student - teacher).var(dim=1, correction=0).mean()
    return errors / (teacher.var(dim=1, correction=0).mean() + 1e-6)
