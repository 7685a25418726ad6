"""An image as the views that an encoder reads, and each view's vectors."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from vitfit.contract import Contract
from vitfit.costing.tiling import Tiling
from vitfit.errors import InputError
from vitfit.geometry import Grid, Size
from vitfit.images.headers import Source, read_size
from vitfit.images.preprocess import Pixels, load_pixels

MAX_TILES = 1024


@dataclass(frozen=True)
class TiledImage:
    size: Size
    """Of the upright image."""
    tiles: Grid
    pixels: Pixels
    """V x H x W x C: the overview, then the tiles row by row."""


def read_views(path: Source, contract: Contract, tiling: Tiling) -> TiledImage:
    """The overview is framed as the contract says. The tiles share the whole image equally."""
    size = read_size(path)
    tiles = tiling.tiles(size)
    if tiles.cells > MAX_TILES:
        raise InputError(f"{path!s} makes {tiles.cells:,} tiles, over {MAX_TILES:,}: raise --tile")
    views = [load_pixels(path, contract)]
    if tiles.cells:
        height, width = contract.size
        canvas = Size(tiles.rows * height, tiles.columns * width)
        whole = load_pixels(path, stretched(contract, canvas))
        views += [
            tile for row in np.vsplit(whole, tiles.rows) for tile in np.hsplit(row, tiles.columns)
        ]
    return TiledImage(size, tiles, np.stack(views))


def stretched(contract: Contract, size: Size) -> Contract:
    """The contract's channels and filter, for reading all of an image at any `size`."""
    return contract.changed(size=size, patch=None, grid=None, crop="stretch")


def pool_patches(features: Tensor, pool: int) -> Tensor:
    """B x D x rows x columns -> B x N x D: the mean of each `pool` x `pool` group, row by row.

    A group that overhangs an odd grid is the mean of the patches that it has.
    """
    return functional.avg_pool2d(features, pool, ceil_mode=True).flatten(2).transpose(1, 2)
