"""Fixed sine-cosine position embeddings, as MAE uses them (arXiv 2111.06377)."""

from typing import Literal

import torch
from torch import Tensor

from vitfit.geometry import Grid

FirstAxis = Literal["columns", "rows"]


def sincos_table(grid: Grid, width: int, first: FirstAxis = "columns") -> Tensor:
    """cells x width. Half of the channels encode the `first` axis: its sines, then its cosines."""
    quarter = width // 4
    frequencies = 10000 ** -(torch.arange(quarter, dtype=torch.float64) / quarter)
    cells = torch.arange(grid.cells)
    rows, columns = cells // grid.columns, cells % grid.columns
    axes = (columns, rows) if first == "columns" else (rows, columns)
    angles = [axis[:, None] * frequencies for axis in axes]
    return torch.cat([wave for a in angles for wave in (a.sin(), a.cos())], dim=1).float()


def sincos_axis(table: Tensor, grid: Grid) -> FirstAxis | None:
    """The axis order of a cells x width table, or None if it is not a sine-cosine table."""
    width = table.shape[1]
    orders: tuple[FirstAxis, ...] = () if width % 4 else ("columns", "rows")
    for first in orders:
        # Loose enough for a table that was stored in bfloat16.
        if torch.allclose(table.float().cpu(), sincos_table(grid, width, first), atol=4e-3):
            return first
    return None
