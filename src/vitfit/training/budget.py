"""Sharing a training's time among its stages."""

import math
from dataclasses import dataclass

from vitfit.data.splits import Splits
from vitfit.deadline import Deadline
from vitfit.training.recipe import Recipe

FINAL = "all objects"
_EPOCHS = 20
_UPPER_SHARE, _FINAL_SHARE = 0.1, 0.2
_FEWEST_FINAL_STEPS = 20
STEP_COST = 3.2
"""The cost of training on one image, in forward passes."""


def least_seconds(seconds_each: float, splits: Splits) -> float:
    """The time for a linear probe on a few images a class, and a pass over the validation data."""
    return 4 + seconds_each * (6 * _fewest_images(splits) + len(splits.validation) / 2)


def _fewest_images(splits: Splits) -> int:
    return max(4 * len(splits.train.classes), 16)


@dataclass(frozen=True)
class Budget:
    deadline: Deadline
    recipe: Recipe
    splits: Splits
    seconds_each: float
    """The time of one image's forward pass."""
    has_final_stage: bool = False
    """Whether a last stage learns the validation images too."""

    def images(self, share: float, most: int) -> int:
        """How many images can be read once in that share of the time left."""
        affordable = share * self.deadline.left / self.seconds_each
        return int(max(min(affordable, most), _fewest_images(self.splits)))

    def batch_size(self) -> int:
        """Small batches buy more steps from a short budget."""
        if self.recipe.batch_size or self.recipe.steps:
            return self.recipe.batch_size or 8
        images = self.images(1 / STEP_COST, most=_EPOCHS * len(self.splits.train))
        return 4 if images < 4000 else 8 if images < 50_000 else 32

    def limits(self, stage: str, batch_size: int, reserved: int) -> tuple[int, float | None]:
        """A stage's steps and seconds, which leave time to read `reserved` images afterwards."""
        recipe = self.recipe
        total = recipe.steps or max(_EPOCHS * len(self.splits.train) // batch_size, 100)
        early = round(total * _UPPER_SHARE) if recipe.unfreeze == "all" else 0
        final = round(total * _FINAL_SHARE) if self.has_final_stage else 0
        final = final if final >= _FEWEST_FINAL_STEPS else 0
        if stage == FINAL:
            steps, share = final, 1.0
        elif stage == recipe.unfreeze:
            steps, share = total - early - final, 1 - final / (total - early)
        else:
            steps, share = early, _UPPER_SHARE
        if math.isinf(self.deadline.left):
            return steps, None
        step = STEP_COST * self.seconds_each * batch_size
        seconds = share * (self.deadline.left - 1.1 * self.seconds_each * reserved - 2 * step - 1)
        return steps if seconds > 5 * step else 0, seconds
