"""Relative position biases, and the windows that they span: Swin's, or all of BEiT's grid."""

import warnings

import torch
from timm.layers import resize_rel_pos_bias_table
from torch import Tensor
from torch.nn import functional

from vitfit.adaptation.methods import ResizeMethod
from vitfit.geometry import Grid
from vitfit.models.architecture import Architecture, Tensors
from vitfit.models.families import Encoder, family_of
from vitfit.models.model import Model


def windowed(
    model: Model, architecture: Architecture, grid: Grid, method: ResizeMethod
) -> Architecture:
    """A Swin's architecture with its windows laid out for `grid`."""
    if method.scale_windows:
        old_grid = model.encoder.patch_embed.grid_size
        windows = [
            [
                max(1, side * new // old)
                for side, new, old in zip(window, grid, old_grid, strict=True)
            ]
            for window in model.encoder._ref_window_sizes
        ]
        architecture = architecture.with_args(window_size=windows)
    # torchvision pads a small map up to the window; the others cut the window down to the map.
    architecture = architecture.with_args(always_partition=method.convention == "torchvision")
    return architecture.changed(window_padding=method.convention)


def offset_tables(encoder: Encoder, skeleton: Encoder, method: ResizeMethod) -> Tensors:
    """The biases of each of `encoder`'s windows that has another shape in `skeleton`."""
    keeps_windows = family_of(encoder).positions(encoder) == "windows" and not method.scale_windows
    tables = {}
    for name, table in encoder.state_dict().items():
        owner, _, part = name.rpartition(".")
        if part == "relative_position_bias_table":
            old, new = (
                Grid(*each.get_submodule(owner).window_size) for each in (encoder, skeleton)
            )
            if old != new and keeps_windows and new.rows <= old.rows and new.columns <= old.columns:
                tables[name] = _trimmed(table, old, new)
            elif old != new:
                tables[name] = _resized(table, old, new, method)
    return tables


def _offsets(window: Grid) -> Grid:
    return Grid(2 * window.rows - 1, 2 * window.columns - 1)


def _trimmed(table: Tensor, old: Grid, new: Grid) -> Tensor:
    """offsets x heads: the rows of the offsets that still occur in the smaller window."""
    kept = torch.unflatten(table, 0, _offsets(old))[
        old.rows - new.rows :, old.columns - new.columns :
    ]
    return kept[: _offsets(new).rows, : _offsets(new).columns].flatten(0, 1)


def _resized(table: Tensor, old: Grid, new: Grid, method: ResizeMethod) -> Tensor:
    """(offsets + any rows for the class token) x heads."""
    offsets, class_rows = table.tensor_split([_offsets(old).cells])
    if method.convention == "timm":
        shape = (_offsets(new).cells + len(class_rows), table.shape[1])
        with warnings.catch_warnings(action="ignore"):  # torch's remarks on timm's indexing.
            resized: Tensor = resize_rel_pos_bias_table(table, new, shape, old_window_size=old)
        return resized
    picture = offsets.T.unflatten(1, _offsets(old))[None]
    picture = functional.interpolate(picture, _offsets(new), mode="bilinear")
    return torch.cat([picture[0].flatten(1).T, class_rows])
