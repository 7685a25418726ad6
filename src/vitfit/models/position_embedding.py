"""An absolute position embedding, resized from one grid to another."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vitfit.contract import Convention, Prefix
from vitfit.geometry import Grid
from vitfit.models.sincos import sincos_axis, sincos_table


@dataclass(frozen=True)
class PositionEmbedding:
    rows: Tensor
    """1 x (prefix rows + cells) x D, the cells row by row."""
    grid: Grid
    prefix: Prefix

    def resized(self, grid: Grid, convention: Convention) -> Tensor:
        """The rows for `grid`. Those of the prefix tokens are set aside and come back untouched."""
        if grid == self.grid:
            return self.rows
        kept, cells = self.rows.tensor_split([self.prefix.position_rows], dim=1)
        # Each library calls its own resize "bicubic". transformers antialiases for one model only,
        # which is DINOv2 with registers.
        smoothed = convention == "timm" or (
            convention == "transformers" and self.prefix.register_tokens > 0
        )
        picture = functional.interpolate(
            cells.unflatten(1, self.grid).permute(0, 3, 1, 2),
            size=grid,
            mode="bicubic",
            antialias=smoothed,
            align_corners=convention == "torchvision",
        )
        return torch.cat([kept, picture.flatten(2).transpose(1, 2)], dim=1)

    def redrawn(self, grid: Grid) -> Tensor | None:
        """A sine-cosine embedding computed afresh for `grid`; None for any other kind."""
        kept, cells = self.rows.tensor_split([self.prefix.position_rows], dim=1)
        first = sincos_axis(cells[0], self.grid)
        if first is None:
            return None
        return torch.cat([kept, sincos_table(grid, cells.shape[2], first)[None]], dim=1)
