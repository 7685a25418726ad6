"""Encoding only some of an image's patches."""

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from vitfit.models.families import Encoder


def can_skip_patches(encoder: Encoder) -> bool:
    """An absolute position embedding travels with its token. Other kinds need the whole grid."""
    return isinstance(encoder, VisionTransformer)


def encode_visible(encoder: Encoder, batch: Tensor, visible: Tensor) -> Tensor:
    """B x C x H x W and B x V patch numbers -> B x (prefix + V) x D, after the last norm."""
    tokens, prefix = encoder._pos_embed(encoder.patch_embed(batch)), encoder.num_prefix_tokens
    patches = tokens[:, prefix:].take_along_dim(visible[..., None], dim=1)
    tokens = encoder.norm_pre(torch.cat([tokens[:, :prefix], patches], dim=1))
    encoded: Tensor = encoder.norm(encoder.blocks(tokens))
    return encoded
