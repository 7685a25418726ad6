"""What a training leaves in a model's history and attachments."""

from typing import Any, Literal

from vitfit.bundle import Fate, Step
from vitfit.data.leaks.duplicates import TRAINED_ON, Fingerprints
from vitfit.models.model import Model


def training_step(
    action: Literal["train", "pretrain"],
    before: Model,
    after: Model,
    details: dict[str, Any],
    also: tuple[str, ...] = (),
) -> Step:
    """A tensor counts as trained if it changed, or if its name starts with one of `also`."""
    old, grid, patch = before.tensors(), after.contract.grid, after.contract.patch
    fates: dict[str, Fate] = {
        name: "trained" if name.startswith(also) or not tensor.equal(old[name]) else "copied"
        for name, tensor in after.tensors().items()
    }
    return Step(action=action, new_grid=grid, new_patch=patch, tensors=fates, details=details)


def having_seen(model: Model, seen: Fingerprints) -> dict[str, bytes]:
    """The model's attachments, with these images added to those that it has learned from."""
    if earlier := model.attachments.get(TRAINED_ON):
        seen = Fingerprints.from_bytes(earlier) + seen
    return {**model.attachments, TRAINED_ON: seen.distinct().to_bytes()}


def learned_validation(model: Model) -> bool:
    """Whether a training went on to learn its validation images, which then flatter the model."""
    return any(step.details.get("learned_validation") for step in model.history)
