"""Augmenting labelled images with only those transforms that vetting has shown harmless."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from vitfit.images.preprocess import Pixels
from vitfit.runtime import Floats
from vitfit.training.augment import Transform, drawn_transforms, transformed, uniform_strengths
from vitfit.training.distributed import Distributed
from vitfit.training.examples import Examples
from vitfit.training.invariance import PASSES_EACH, vet
from vitfit.training.loop import Plan, Run
from vitfit.training.recipe import Augment
from vitfit.training.sampling import Batch

CLEAR_LEAD = 25.0
"""In points over chance. Below this lead, losing a part of it cannot be told from noise."""
_PASSES_PER_TRAINED_IMAGE = 0.45
"""The most that vetting may cost. Training on an image costs about 3.2 forward passes."""
_ROUNDS = 5
_VETTED_SHARE = 0.7
"""The part of a stage over which the rounds are spread. A later finding would change little."""
_IMAGES_A_CLASS = 6
_FEWEST_IMAGES, _MOST_IMAGES = 16, 1000
_UNCHANGED_SHARE = 0.15
"""The share of images left unchanged. They teach any distinction that a transform erases."""
_LEFT_OUT = -1e4


class AugmentationPolicy(nn.Module):
    """The transforms that training may use. One policy serves all the stages of a training.

    It starts with none, since a model learns a distinction only while the transforms that erase it
    are withheld. Its findings are buffers, so the objective's checkpoint holds them.
    """

    harmless: Tensor
    """Classes x classes: the flags of the transforms that keep the two classes apart."""
    rivalry: Tensor
    """Classes x classes: how often a row's image is set against each class, or against itself."""
    due: Tensor

    def __init__(self, mode: Augment, classes: int) -> None:
        super().__init__()
        self.mode, self.classes = mode, classes
        self.register_buffer("harmless", torch.zeros(classes, classes, dtype=torch.uint8))
        self.register_buffer("rivalry", torch.eye(classes))
        self.register_buffer("due", torch.zeros(()))

    def record(self) -> str | dict[str, float]:
        """For the history: the share of the pairs of classes that each transform was used for."""
        if self.mode == "heavy":
            return "heavy"
        pairs = self.classes * (self.classes - 1)
        return {
            str(each.name).lower(): int((self.harmless & int(each)).count_nonzero()) / pairs
            for each in Transform
        }

    def vet_if_due(
        self,
        network: nn.Module,
        validation: Examples,
        distributed: Distributed,
        plan: Plan,
        run: Run,
    ) -> bool:
        """Vet the transforms again if that is due and the stage can afford it. True if it did."""
        if not run.steps:
            self.due.zero_()  # The first step shows how many the clock will allow.
            return False
        if self.mode != "auto" or run.fraction < self.due:
            return False
        # `rate` is the forward passes that vetting may spend for each unit of `run.fraction`.
        rate = _PASSES_PER_TRAINED_IMAGE * plan.batch_size * run.steps / run.fraction
        rate /= _VETTED_SHARE
        affordable = rate * (_VETTED_SHARE - run.fraction) / PASSES_EACH
        wanted = max(
            rate * _VETTED_SHARE / _ROUNDS / PASSES_EACH, _IMAGES_A_CLASS * self.classes, 24
        )
        wanted = min(wanted, len(validation), _MOST_IMAGES)
        # Findings are never replaced by ones that rest on far fewer images.
        if affordable < (0.8 * wanted if self.harmless.any() else min(wanted, _FEWEST_IMAGES)):
            return False
        harmless, confusion, passes = vet(
            network, validation, int(min(wanted, affordable)), distributed
        )
        rivalry = (confusion + 1e-6) * (1 - np.eye(self.classes))
        rivalry *= (1 - _UNCHANGED_SHARE) / rivalry.sum(axis=1, keepdims=True)
        self.rivalry.copy_(torch.from_numpy(rivalry + _UNCHANGED_SHARE * np.eye(self.classes)))
        self.harmless.copy_(torch.from_numpy(harmless))
        self.due.fill_(run.fraction + max(passes / rate, _VETTED_SHARE / _ROUNDS))
        return True

    def views(self, examples: Examples, batch: Batch) -> Iterator[tuple[Pixels, Floats]]:
        """Each image as it is to be learned, and the offsets that its loss adds to the logits.

        An image is set against one rival class, most often one that it is confused with, and gets
        only transforms that are harmless to that pair. Every class that those are not shown
        harmless against is left out of its softmax: a mirrored left arrow says only "not a circle".

        Some classes are then transformed more often than others. Each logit is offset by the log of
        its class's chance of getting these transforms, so that being transformed is no shortcut
        (logit adjustment, arXiv 2007.07314).
        """
        harmless, rivalry = self.harmless.cpu().numpy(), self.rivalry.cpu().numpy()
        for index, random in zip(batch.indices, batch.generators, strict=True):
            label, choices = examples.truth[index], harmless & int(drawn_transforms(random))
            rival = random.choice(self.classes, p=rivalry[label] / rivalry[label].sum())
            used = choices[label, rival]
            chances = rivalry.sum(axis=1, where=choices == used)
            compared = ((harmless[label] & used) == used) | (np.arange(self.classes) == label)
            offsets = np.full(self.classes, _LEFT_OUT, np.float32)
            np.log(chances, out=offsets, where=compared & (chances > 0))
            strengths = uniform_strengths(random)
            yield transformed(examples[index], Transform(int(used)), strengths), offsets
