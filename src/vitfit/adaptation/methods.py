"""The choices in a resize: each library's, and the best known for each kind of model."""

from dataclasses import dataclass, replace

from vitfit.contract import Contract, Convention
from vitfit.models.model import Model

# Attention in a window that grows with the image costs the square of its area.
_MOST_WINDOW_GROWTH = 4


@dataclass(frozen=True)
class ResizeMethod:
    convention: Convention
    redraw: bool = False
    """Draw a sine-cosine position embedding afresh."""
    temperature: bool = False
    scale_windows: bool = False
    narrow_kernel: bool = False
    """If the image shrinks, make the patch kernel respond to somewhat finer texture."""


def library_method(library: Convention) -> ResizeMethod:
    return ResizeMethod(library, scale_windows=library == "timm")


def best_method(model: Model, new: Contract) -> ResizeMethod:
    """The rule for when there are no images to measure on."""
    old = model.contract
    if old.positions == "sincos":
        return ResizeMethod("transformers", redraw=True)
    if old.positions == "windows" and growth(old, new) > _MOST_WINDOW_GROWTH:
        return ResizeMethod("timm")
    if old.positions != "learned":
        return library_method("timm")
    if "dinov2" in model.architecture.name:
        # It was trained on crops of several sizes, with its position embedding resized in this way.
        return ResizeMethod("transformers")
    return ResizeMethod("torchvision", temperature=True)


def alternatives(model: Model, new: Contract) -> dict[str, ResizeMethod]:
    """Methods that help some models and harm others, so that only images can choose them."""
    best, old = best_method(model, new), model.contract
    assert old.grid and new.grid
    methods = {}
    if old.positions == "sincos":
        methods["table resized"] = ResizeMethod("torchvision", temperature=True)
    elif old.positions == "windows":
        methods["windows kept"] = library_method("transformers")
    elif not best.temperature and growth(old, new) != 1:
        methods["attention temperature"] = replace(best, temperature=True)
    if growth(old, new) < 1:
        methods["narrower kernel"] = replace(best, narrow_kernel=True)
    return methods


def growth(old: Contract, new: Contract) -> float:
    """The number of patches under `new`, over the number under `old`."""
    return new.grid.cells / old.grid.cells if old.grid and new.grid else 1.0
