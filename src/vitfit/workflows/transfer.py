"""The part of `transfer` that needs torch: the resize and repair, and advice on the result."""

from collections.abc import Sequence
from pathlib import Path

from vitfit.adaptation.repair import check, repair
from vitfit.adaptation.resize import Method, resize
from vitfit.contract import Contract, Crop
from vitfit.geometry import Size, SizeLike
from vitfit.images.framing import cut_off, orientation_note
from vitfit.models.model import Model
from vitfit.runtime import Device

_MUCH_OF_THE_IMAGE = 0.3
_FEW_PATCHES = 0.6


def adapt(
    source: Model,
    size: SizeLike,
    paths: Sequence[Path] = (),
    *,
    patch: SizeLike | None = None,
    method: Method = "auto",
    crop: Crop | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    device: Device = "auto",
) -> Model:
    """Resize a model in memory and, given images, repair it. A named method is only measured."""
    resized = resize(source, size, patch=patch, method=method, crop=crop)
    if not paths:
        return resized
    if method != "auto":
        return check(source, resized, paths, seed=seed, device=device)
    return repair(source, resized, paths, steps=steps, seconds=seconds, seed=seed, device=device)


def advice(source: Model, result: Model, sizes: Sequence[Size], *, crop_chosen: bool) -> list[str]:
    old, new = source.contract, result.contract
    notes = []
    if not sizes and (old.size, old.patch) != (new.size, new.patch):
        notes.append(
            "The result is unchecked: pass --images, with a few hundred unlabelled images, to "
            "measure what the resize cost and to repair it."
        )
    if sizes and (turned := orientation_note(sizes, new.size)):
        notes.append(f"The {turned}.")
    hidden = cut_off(sizes or [old.size], new)
    if hidden > _MUCH_OF_THE_IMAGE and not crop_chosen:
        shown = "your images" if sizes else f"an image shaped like {old.size}"
        notes.append(
            f"The source's centre crop cuts off {hidden:.0%} of {shown}: --crop stretch or "
            "--crop pad keeps the whole frame."
        )
    if better := _better_patch(old, new):
        notes.append(
            f"--patch {better} would keep more of the source's {old.grid} grid, and with it more "
            "accuracy, at nearer the source's cost."
        )
    if result.head != "none" and not result.head_trained:
        notes.append("The head is not trained for its classes: run vitfit train before predicting.")
    return notes


def _better_patch(old: Contract, new: Contract) -> int | None:
    """The patch that divides the new size and gives the grid nearest the old, if that shrank."""
    if (
        not (old.grid and new.grid and new.patch)
        or new.patch != old.patch
        or old.positions == "windows"
    ):
        return None
    if new.grid.cells >= _FEW_PATCHES * old.grid.cells:
        return None
    area, cells = new.size.height * new.size.width, old.grid.cells
    fitting = [p for p in range(1, min(new.patch)) if not any(side % p for side in new.size)]
    best = min(fitting, key=lambda p: abs(area / p**2 - cells), default=None)
    return best if best and abs(area / best**2 - cells) < cells - new.grid.cells else None
