"""A ViT that does less work: tokens merge, and the last block skips those that are not read."""

from collections.abc import Mapping

import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from vitfit.compression.guide import Guides
from vitfit.compression.merging import match, merge, seniority, taken
from vitfit.geometry import Grid
from vitfit.models.model import Model

Schedule = Mapping[int, int]
"""The number of patch tokens left after each block that merges."""

_FEWEST_TOKENS = 8
_LARGEST_PULL = 5.0
_LARGEST_LOG_WEIGHT = 8.0


def can_reduce(model: Model) -> bool:
    """Relative, rotary and windowed attention need each token's place, which merging loses.

    So do the regions of a model of windows.
    """
    encoder = model.encoder
    return (
        model.head != "none"
        and not model.contract.windows
        and isinstance(encoder, VisionTransformer)
        and all(type(b) is Block and type(b.attn) is Attention for b in encoder.blocks)
        and all(getattr(block.attn, "gate", None) is None for block in encoder.blocks)
    )


def merging_blocks(model: Model) -> range:
    return range(0, model.depth - 1, 2)


def schedule(model: Model, share: float) -> Schedule:
    """Keep `share` of the tokens at each merge, but more at the first.

    After one block, tokens do not yet show well which of them matter.
    """
    tokens, plan = model.encoder.patch_embed.num_patches, {}
    for block in merging_blocks(model):
        left = max(round(tokens * (share if block else share ** (2 / 3))), _FEWEST_TOKENS)
        if left < tokens:
            plan[block] = tokens = left
    return plan


class Reduced(nn.Module):
    """`model`'s own weights under a schedule. With an empty one it gives `model`'s answers."""

    order: Tensor
    homes: Tensor

    def __init__(self, model: Model, plan: Schedule, guides: Guides) -> None:
        super().__init__()
        self.model, self.network, self.plan = model, model.module, plan
        encoder = model.encoder
        self.prefix: int = encoder.num_prefix_tokens
        pooled = getattr(encoder, "attn_pool", None) is not None or encoder.global_pool != "token"
        self.reads_patches = model.head == "patch" or pooled
        for block in plan:
            self.register_buffer(f"guide_{block}", guides[block], persistent=False)
        order = seniority(Grid(*encoder.patch_embed.grid_size))
        self.register_buffer("order", order, persistent=False)
        self.register_buffer("homes", order.argsort(), persistent=False)

    def forward(self, batch: Tensor) -> dict[str, Tensor]:
        """As `Model.read`."""
        encoder, prefix = self.model.encoder, self.prefix
        tokens = encoder.norm_pre(encoder._pos_embed(self._embed(batch)))
        if self.plan:
            tokens = torch.cat([tokens[:, :prefix], tokens[:, prefix:][:, self.order]], dim=1)
        sizes: Tensor | None = None
        homes = self.homes.expand(batch.shape[0], -1)
        for index, block in enumerate(encoder.blocks):
            last = index == self.model.depth - 1 and not self.reads_patches
            tokens = _attend(block, tokens, sizes, prefix, prefix if last else None)
            tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
            if index in self.plan:
                with torch.autocast(batch.device.type, enabled=False):
                    patches, sizes, places = self._merge(index, tokens[:, prefix:].float(), sizes)
                tokens = torch.cat([tokens[:, :prefix], patches], dim=1)
                homes = places.gather(1, homes)
        tokens = encoder.norm(tokens)
        if self.plan and self.reads_patches:
            # Each patch takes the token that it was merged into, so any head reads a whole grid.
            tokens = torch.cat([tokens[:, :prefix], taken(tokens, homes + prefix)], dim=1)
        return self.model.conclude(tokens)

    def _embed(self, batch: Tensor) -> Tensor:
        """The patch convolution as a matrix product, which has an int8 kernel."""
        embedding = self.model.encoder.patch_embed
        (rows, columns), (height, width) = embedding.grid_size, embedding.patch_size
        channels = self.model.contract.channels
        cut = batch.reshape(-1, channels, rows, height, columns, width).permute(0, 2, 4, 1, 3, 5)
        patches = cut.reshape(-1, rows * columns, channels * height * width)
        weight, bias = embedding.proj.weight.reshape(-1, int(patches.shape[2])), embedding.proj.bias
        tokens: Tensor = embedding.norm(functional.linear(patches, weight, bias))
        return tokens

    def _merge(
        self, block: int, patches: Tensor, sizes: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The merged patches, their sizes, and the place to which each old one went."""
        sizes = torch.ones_like(patches[..., 0]) if sizes is None else sizes
        guide, keep = self.get_buffer(f"guide_{block}"), self.plan[block]
        with torch.no_grad():
            reading = functional.layer_norm(patches, (int(guide.shape[0]),)) @ guide
            weights = reading[..., 0].clamp(-_LARGEST_LOG_WEIGHT, _LARGEST_LOG_WEIGHT).exp()
            matching = match(reading[..., 1:], weights * sizes, keep)
        return *merge(patches, sizes, matching), matching.places()


def _attend(
    block: Block, tokens: Tensor, sizes: Tensor | None, prefix: int, queries: int | None
) -> Tensor:
    """A block's first half: for all tokens, or for the first `queries` alone."""
    layer = block.attn
    # Plain numbers, so that tracing leaves no arithmetic on shapes in the graph.
    count, heads, width = int(tokens.shape[1]), layer.num_heads, layer.head_dim
    projected = layer.qkv(block.norm1(tokens)).split(heads * width, dim=2)
    query, key, value = (t.reshape(-1, count, heads, width).transpose(1, 2) for t in projected)
    if queries:
        count, query, tokens = queries, query[:, :, :queries], tokens[:, :queries]
    scores = layer.q_norm(query) @ layer.k_norm(key).transpose(2, 3) * layer.scale
    if sizes is not None:
        # A merged token receives attention in proportion to its size, up to a limit. A ViT uses
        # some blank token as an attention sink, and a large sink would take nearly all of it.
        pull = sizes.clamp(max=_LARGEST_PULL * sizes.mean(dim=1, keepdim=True)).log()
        scores = scores + functional.pad(pull, (prefix, 0))[:, None, None].to(scores.dtype)
    attended = (scores.softmax(dim=-1) @ value).transpose(1, 2).reshape(-1, count, heads * width)
    updated: Tensor = tokens + block.ls1(layer.proj(layer.norm(attended)))
    return updated
