"""Which changes to an image keep its label, as far as a frozen model can tell."""

from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor, nn

from vitfit.measure.metrics import balanced_accuracy
from vitfit.training.augment import Augmentation, toned
from vitfit.training.examples import Change, Examples
from vitfit.training.recipe import Augment
from vitfit.training.team import Team

CLEAR_LEAD = 25.0
"""In points over chance. A share of a smaller lead is within the noise of a few images."""
_VETTED: dict[str, Change] = {
    "mirror": lambda pixels: pixels[:, ::-1],
    "upend": lambda pixels: pixels[::-1],
    "tone": lambda pixels: toned(pixels, 0.8, 1.2),
}
_IMAGES = 48


class AugmentationPolicy(nn.Module):
    """The changes that training may make. One policy serves all the stages of a training.

    Its findings are buffers, so the objective's checkpoint holds them.
    """

    allowed: Tensor

    def __init__(self, mode: Augment, classes: int) -> None:
        super().__init__()
        self.mode, self.classes = mode, classes
        self.register_buffer("allowed", torch.zeros(5, dtype=torch.bool))

    @property
    def light(self) -> Augmentation:
        return Augmentation(*self.allowed.tolist())

    def record(self) -> str | dict[str, float]:
        """What was used, for the bundle's history."""
        return "heavy" if self.mode == "heavy" else asdict(self.light)

    def vet(self, network: nn.Module, validation: Examples, team: Team) -> None:
        """Leave out a change that undoes the model: the label depends on it."""
        if self.mode != "auto":
            return
        few = validation.sample(_IMAGES)

        def lead_over_chance(change: Change) -> float:
            answers = few.logits(network, team, change).argmax(axis=1)
            return balanced_accuracy(few.truth, answers) - 100 / len(np.unique(few.truth))

        self.allowed[:] = True
        if (lead := lead_over_chance(lambda pixels: pixels)) >= CLEAR_LEAD:
            for index, change in enumerate(_VETTED.values()):
                self.allowed[index] = bool(lead_over_chance(change) > 0.6 * lead)
