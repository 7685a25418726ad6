"""What a training leaves in a model's history and attachments."""

from vitfit.bundle import Fate
from vitfit.data.leaks.duplicates import TRAINED_ON, Fingerprints
from vitfit.models.model import Model


def trained_fates(before: Model, after: Model, also: tuple[str, ...] = ()) -> dict[str, Fate]:
    """A tensor was trained if it changed, or if its name starts with one of `also`."""
    old = before.tensors()
    return {
        name: "trained" if name.startswith(also) or not tensor.equal(old[name]) else "copied"
        for name, tensor in after.tensors().items()
    }


def having_seen(model: Model, seen: Fingerprints) -> dict[str, bytes]:
    """The model's attachments, with these images added to those that it has learned from."""
    if earlier := model.attachments.get(TRAINED_ON):
        seen = Fingerprints.from_bytes(earlier) + seen
    return {**model.attachments, TRAINED_ON: seen.distinct().to_bytes()}
