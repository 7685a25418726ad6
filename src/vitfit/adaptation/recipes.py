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
    """Draw a sine-cosine table afresh."""
    temperature: bool = False
    scale_windows: bool = False
    narrow_kernel: bool = False
    """Where the image shrinks, shrink the patch kernel's pattern part of the way with it."""


def library_recipe(library: Convention) -> ResizeMethod:
    return ResizeMethod(library, scale_windows=library == "timm")


def best_recipe(model: Model, new: Contract) -> ResizeMethod:
    """The rule for when there are no images to measure on."""
    old = model.contract
    if old.positions == "sincos":
        return ResizeMethod("transformers", redraw=True)
    if old.positions == "windows" and growth(old, new) > _MOST_WINDOW_GROWTH:
        return ResizeMethod("timm")
    if old.positions != "learned":
        return library_recipe("timm")
    if "dinov2" in model.architecture.name:
        # It was trained on crops of several sizes, with its table resized in this way.
        return ResizeMethod("transformers")
    return ResizeMethod("torchvision", temperature=True)


def alternatives(model: Model, new: Contract) -> dict[str, ResizeMethod]:
    """Recipes that help some models and harm others, so that only images can choose them."""
    best, old = best_recipe(model, new), model.contract
    assert old.grid and new.grid
    recipes = {}
    if old.positions == "sincos":
        recipes["table resized"] = ResizeMethod("torchvision", temperature=True)
    elif old.positions == "windows":
        recipes["windows kept"] = library_recipe("transformers")
    elif not best.temperature and growth(old, new) != 1:
        recipes["attention temperature"] = replace(best, temperature=True)
    if growth(old, new) < 1:
        recipes["narrower kernel"] = replace(best, narrow_kernel=True)
    return recipes


def growth(old: Contract, new: Contract) -> float:
    """How many patches there are now for each that there was."""
    return new.grid.cells / old.grid.cells if old.grid and new.grid else 1.0
