"""Which changes to an image keep its label, as far as a frozen model can tell."""

import numpy as np

from vitfit.measure.metrics import balanced_accuracy
from vitfit.models.model import Model
from vitfit.training.augment import Augmentation, toned
from vitfit.training.examples import Change, Examples
from vitfit.training.team import Team

CLEAR_LEAD = 25.0
"""In points over chance. A share of a smaller lead is within the noise of a few images."""
_VETTED: dict[str, Change] = {
    "mirror": lambda pixels: pixels[:, ::-1],
    "upend": lambda pixels: pixels[::-1],
    "tone": lambda pixels: toned(pixels, 0.8, 1.2),
}
_IMAGES = 48


def safe_augmentation(model: Model, validation: Examples, team: Team) -> Augmentation:
    """Leave out a change that undoes the model: the label depends on it.

    That is a mirror for left and right arrows, or tone for under- and overexposure.
    """
    few = validation.sample(_IMAGES)

    def lead_over_chance(change: Change) -> float:
        answers = few.logits(model.module, team, change).argmax(axis=1)
        return balanced_accuracy(few.truth, answers) - 100 / len(np.unique(few.truth))

    lead = lead_over_chance(lambda pixels: pixels)
    if lead < CLEAR_LEAD:
        return Augmentation()
    return Augmentation(**{name: lead_over_chance(c) > 0.6 * lead for name, c in _VETTED.items()})
