"""A model at another size or patch, by rules that need no images."""

import math
from typing import Literal, get_args

import torch
from pydantic import JsonValue
from timm.layers import resample_patch_embed

from vitfit.adaptation.kernel import narrowed
from vitfit.adaptation.methods import ResizeMethod, best_method, library_method
from vitfit.adaptation.temperature import sharpened_evenly
from vitfit.adaptation.windows import offset_tables, windowed
from vitfit.bundle import Fate
from vitfit.contract import Contract, Crop
from vitfit.errors import InputError
from vitfit.geometry import Grid, SizeLike, grid_of, parse_size
from vitfit.models.architecture import Tensors
from vitfit.models.families import KERNEL
from vitfit.models.model import Model
from vitfit.models.position_embedding import PositionEmbedding
from vitfit.runtimes.pytorch.session import TorchSession
from vitfit.runtimes.reference_output import BEFORE, ReferenceOutput

Method = Literal["auto", "timm", "transformers", "torchvision"]

MAX_TOKENS = 16_384
MAX_PIXELS = 4096 * 4096


def resize(
    model: Model,
    size: SizeLike,
    *,
    patch: SizeLike | None = None,
    method: Method = "auto",
    crop: Crop | None = None,
) -> Model:
    """A named `method` gives that library's result; "auto" gives the best rule known here."""
    if method not in get_args(Method):
        raise InputError(f"{method!r} is not a method: use {', '.join(get_args(Method))}")
    contract = resized_contract(model.contract, size, patch, crop)
    chosen = best_method(model, contract) if method == "auto" else library_method(method)
    return resize_with(chosen, model, contract)


def resized_contract(
    old: Contract, size: SizeLike, patch: SizeLike | None = None, crop: Crop | None = None
) -> Contract:
    """The contract that was asked for, or the reason why there can be none."""
    size = parse_size(size)
    if crop is not None and crop not in get_args(Crop):
        raise InputError(f"{crop!r} is not a crop policy: use {', '.join(get_args(Crop))}")
    if patch is not None and old.patch is None:
        raise InputError("a convolutional model has no patches: leave out --patch")
    new_patch = old.patch if patch is None else parse_size(patch)
    grid = new_patch and grid_of(size, new_patch)
    if math.prod(size) > MAX_PIXELS:
        raise InputError(f"size {size} is over the limit of {MAX_PIXELS} pixels: use a smaller one")
    if grid and old.positions != "windows" and grid.cells > MAX_TOKENS:
        raise InputError(
            f"size {size} makes {grid.cells} patches, over the limit of {MAX_TOKENS}: "
            "use a smaller size or a larger --patch"
        )
    framing = {"crop": crop, "crop_fraction": 1.0} if crop not in (None, old.crop) else {}
    return old.changed(size=size, patch=new_patch, grid=grid, **framing)


def resize_with(method: ResizeMethod, model: Model, contract: Contract) -> Model:
    """`model` under a contract from `resized_contract`."""
    old, architecture, tensors = model.contract, model.architecture, model.tensors()
    resampled: Tensors = {}
    adapted: Tensors = {}
    details: dict[str, JsonValue] = {"size": f"{old.size} to {contract.size}"}
    if not (old.grid and contract.grid and contract.patch):
        _check_runs(model, contract)
    else:
        architecture = architecture.with_args(img_size=contract.size, patch_size=contract.patch)
        if contract.patch != old.patch:
            resampled[KERNEL] = resample_patch_embed(tensors[KERNEL], list(contract.patch))
        if contract.grid != old.grid or model.finest_positions:
            if old.positions == "windows":
                architecture = windowed(model, architecture, contract.grid, method)
            resampled |= offset_tables(model.encoder, architecture.skeleton(), method)
            resampled |= _position_embedding(method, model, contract.grid)
            gain = _attention_gain(old, contract.grid) if method.temperature else 1.0
            adapted = {} if gain == 1 else sharpened_evenly(model.encoder, tensors, gain)
            details |= {"convention": method.convention, "attention_gain": round(gain, 4)}
            if method.narrow_kernel:
                adapted[KERNEL] = narrowed((tensors | resampled)[KERNEL], old.grid, contract.grid)
            contract = contract.changed(convention=method.convention)
    fates: dict[str, Fate] = dict.fromkeys(resampled, "resampled")
    fates |= dict.fromkeys(adapted, "adapted")
    # Worked out in float32, then rounded to the type in which each tensor is stored.
    changed = {n: t.to(model.stored_as.get(n, t.dtype)) for n, t in (resampled | adapted).items()}
    before = ReferenceOutput.of(TorchSession(model, "cpu"))
    return model.rebuilt(
        "resize",
        tensors | changed,
        fates,
        details=details,
        architecture=architecture,
        contract=contract,
        attachments=model.attachments | {BEFORE: before.encoded()},
        finest_positions=None,
    )


def _position_embedding(method: ResizeMethod, model: Model, grid: Grid) -> Tensors:
    old, rows = model.contract, model.tensors().get("pos_embed")
    if rows is None or old.grid is None:
        return {}
    table, finest = PositionEmbedding(rows, old.grid, old.prefix), model.finest_positions
    if finest and torch.equal(finest.resized(old.grid, "transformers"), rows):
        table = finest
    redrawn = table.redrawn(grid) if method.redraw else None
    return {"pos_embed": table.resized(grid, method.convention) if redrawn is None else redrawn}


def _attention_gain(old: Contract, grid: Grid) -> float:
    assert old.grid
    before, after = (max(old.prefix.count + each.cells, 2) for each in (old.grid, grid))
    return math.log(after, before)


def _check_runs(model: Model, contract: Contract) -> None:
    try:
        with torch.no_grad():
            model.module(torch.zeros(1, contract.channels, *contract.size))
    except RuntimeError as error:
        name = model.architecture.name
        raise InputError(f"{name} cannot run at {contract.size}: use a larger size") from error
