"""`load`: any model, as torch modules."""

from pathlib import Path
from typing import TYPE_CHECKING

from vitfit.errors import InputError
from vitfit.geometry import SizeLike
from vitfit.workflows.checks import check_model
from vitfit.workflows.described import Names, Numbers, description_of

if TYPE_CHECKING:
    from vitfit.models.model import Model


def load(
    model: str | Path,
    *,
    arch: str | None = None,
    from_size: SizeLike | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    from_labels: Names | None = None,
) -> "Model":
    """Load a bundle, a Hugging Face id or a checkpoint. The keywords describe bare weights."""
    check_model(model)
    description = description_of(arch, from_size, mean, std, from_labels)
    from vitfit.models.loading import load_model

    loaded = load_model(model, description)
    if description.other_than(loaded.contract):
        raise InputError(
            f"{model} states its own normalisation: leave out --mean and --std, or give them to "
            "vitfit transfer, which folds them into the weights"
        )
    return loaded
