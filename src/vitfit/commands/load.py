"""`load`: any model, as torch modules."""

from typing import TYPE_CHECKING, Unpack

from vitfit import options
from vitfit.errors import InputError
from vitfit.workflows.checks import check_model
from vitfit.workflows.described import BareWeights, description_of

if TYPE_CHECKING:
    from vitfit.models.model import Model


@options.command
def load(model: options.Model, **described: Unpack[BareWeights]) -> "Model":
    """Load a bundle, a Hugging Face id or a checkpoint. The keywords describe bare weights."""
    check_model(model)
    description = description_of(described)
    from vitfit.models.loading import load_model

    loaded = load_model(model, description)
    if description.other_than(loaded.contract):
        raise InputError(
            f"{model} states its own normalisation: leave out --mean and --std, or give them to "
            "vitfit transfer, which folds them into the weights"
        )
    return loaded
