"""What a transformer of a given shape does for one image."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from vitfit.geometry import Grid, Size, grid_of

FLOAT_BYTES = 4


@dataclass(frozen=True, kw_only=True)
class EncoderStage:
    """Blocks of one width. A plain ViT is a single stage."""

    blocks: int
    width: int
    heads: int
    mlp_weights: int
    """The entries of one block's MLP matrices, which is its multiplications for each token."""
    window: Size | None = None
    """Swin attends within windows of this many tokens, and halves the grid between stages."""


@dataclass(frozen=True, kw_only=True)
class Shape:
    size: Size
    patch: Size
    stages: tuple[EncoderStage, ...]
    channels: int = 3
    prefix_tokens: int = 0
    pads_small_maps: bool = False
    """Whether a map smaller than the window is padded to it, rather than the window cut down."""
    output_weights: int = 0
    """Of matrices after the blocks that are used once an image: a head or a projection."""
    token_output_weights: int = 0
    """Of those that are used once a token: a patch head, or attention pooling's keys and values."""


VIT_BASE = Shape(
    size=Size(224, 224),
    patch=Size(16, 16),
    prefix_tokens=1,
    stages=(EncoderStage(blocks=12, width=768, heads=12, mlp_weights=2 * 768 * 3072),),
    output_weights=768 * 1000,
)


class Work(NamedTuple):
    pixels: int
    tokens: int
    """Entering the first block."""
    attention_pairs: int
    """Scored by one head of the first block."""
    flops: int
    """Two for each multiplication in a matrix product, as PyTorch counts them."""
    attention_flops: int
    """The part of `flops` that scores pairs and mixes values."""
    attention_bytes: int
    """The float32 scores of all heads of the block that has most, if they are written out."""


def work(shape: Shape, size: Size) -> Work:
    grid = first_grid = grid_of(size, shape.patch)
    pixels = size.height * size.width
    linear = pixels * shape.channels * shape.stages[0].width + shape.output_weights
    attention = scores = 0
    for index, stage in enumerate(shape.stages):
        if index:
            grid = Grid(ceil(grid.rows / 2), ceil(grid.columns / 2))
            linear += grid.cells * 4 * shape.stages[index - 1].width * stage.width
        tokens = grid.cells + shape.prefix_tokens
        queries, keys = _attending(shape, stage, grid)
        linear += stage.blocks * (queries * 4 * stage.width**2 + tokens * stage.mlp_weights)
        attention += stage.blocks * 2 * queries * keys * stage.width
        scores = max(scores, stage.heads * queries * keys)
    linear += tokens * shape.token_output_weights
    queries, keys = _attending(shape, shape.stages[0], first_grid)
    return Work(
        pixels=pixels,
        tokens=first_grid.cells + shape.prefix_tokens,
        attention_pairs=queries * keys,
        flops=2 * (linear + attention),
        attention_flops=2 * attention,
        attention_bytes=FLOAT_BYTES * scores,
    )


def _attending(shape: Shape, stage: EncoderStage, grid: Grid) -> tuple[int, int]:
    """How many tokens attend, with those that pad the windows, and how many each of them sees."""
    if stage.window is None:
        return grid.cells + shape.prefix_tokens, grid.cells + shape.prefix_tokens
    window = Grid(*(stage.window if shape.pads_small_maps else map(min, grid, stage.window)))
    windows = ceil(grid.rows / window.rows) * ceil(grid.columns / window.columns)
    return windows * window.cells, window.cells
