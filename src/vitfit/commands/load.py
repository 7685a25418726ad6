"""`load`: any model, as torch modules."""

from typing import TYPE_CHECKING, Unpack

from vitfit import options
from vitfit.workflows.described import BareWeights, load_described

if TYPE_CHECKING:
    from vitfit.models.model import Model


@options.command
def load(model: options.Model, **described: Unpack[BareWeights]) -> "Model":
    """Load a bundle, a Hugging Face id or a checkpoint. The keywords describe bare weights."""
    return load_described(model, described)
