"""The objective of DeiT (arXiv 2012.12877): half from the labels, half from a teacher's answers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vitfit.images.preprocess import Pixels, normalise
from vitfit.models.model import Model
from vitfit.training.labels import LabelObjective


class TeacherObjective(LabelObjective):
    """The teacher sees the very image that the student sees, augmentation included.

    A student with a distillation token learns the teacher's answer there and the label at its
    class token. Any other student learns both with its one head.
    """

    def __init__(self, teacher: Model, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.teacher, self.teaching = teacher.module, teacher.contract
        self.classes = [self.teaching.labels.index(label) for label in self.model.contract.labels]

    def loss(self, pixels: Pixels, targets: Tensor, offsets: Tensor) -> Tensor:
        inputs = self.examples.inputs(list(pixels), self.device)
        encoder = self.model.encoder
        if self.model.head == "plain" and self.model.contract.prefix.distillation_tokens:
            tokens = encoder.forward_features(inputs)
            from_labels, from_teacher = encoder.head(tokens[:, 0]), encoder.head_dist(tokens[:, 1])
        else:
            from_labels = from_teacher = self.network(inputs)
        answers = self._answers(pixels, offsets)
        return (
            functional.cross_entropy(from_labels.float() + offsets, targets)
            + functional.cross_entropy(from_teacher.float() + offsets, answers)
        ) / 2

    @torch.no_grad()
    def _answers(self, pixels: Pixels, offsets: Tensor) -> Tensor:
        inputs = torch.from_numpy(normalise(pixels, self.teaching)).to(self.device)
        if self.teaching.size != self.model.contract.size:
            inputs = functional.interpolate(
                inputs, self.teaching.size, mode="bilinear", antialias=True
            )
        answers: Tensor = (self.teacher(inputs)[:, self.classes] + offsets).argmax(dim=1)
        return answers
