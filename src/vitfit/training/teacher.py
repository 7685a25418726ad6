"""The objective of DeiT (arXiv 2012.12877): half from the labels, half from a teacher's answers."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vitfit.models.model import Model
from vitfit.training.labels import LabelObjective


class TeacherObjective(LabelObjective):
    """The teacher sees the very image that the student sees, augmentation included.

    A student with a distillation token learns the teacher's answer there and the label at its
    class token. Any other student learns both with its one head.
    """

    def __init__(self, teacher: Model, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.teacher = teacher.module
        self.contracts.append(teacher.contract)
        self.classes = [teacher.contract.labels.index(name) for name in self.model.contract.labels]

    def loss(self, beliefs: Tensor, offsets: Tensor, *inputs: Tensor) -> Tensor:
        encoder = self.model.encoder
        loss = partial(self.task.learning.loss, contract=self.examples.contract)
        if self.model.head == "plain" and self.model.contract.prefix.distillation_tokens:
            tokens = encoder.forward_features(inputs[0])
            from_labels, from_teacher = encoder.head(tokens[:, 0]), encoder.head_dist(tokens[:, 1])
        else:
            from_labels = from_teacher = self.network(inputs[0])
        answers = self._answers(inputs[1], offsets)
        return (loss(from_labels + offsets, beliefs) + loss(from_teacher + offsets, answers)) / 2

    @torch.no_grad()
    def _answers(self, inputs: Tensor, offsets: Tensor) -> Tensor:
        if (size := self.contracts[1].size) != self.model.contract.size:
            inputs = functional.interpolate(inputs, size, mode="bilinear", antialias=True)
        logits = self.teacher(inputs)[:, self.classes] + offsets
        return self.task.learning.hard_beliefs(logits, self.examples.contract)
