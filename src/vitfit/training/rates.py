"""A learning rate for each layer: lower ones hold general features, and move less."""

import math
import statistics
from typing import Any

from torch import nn

from vitfit.models.model import Model
from vitfit.models.surgery import head_names

_STEP_SHARE = 1.8e-3
_HEAD_RATE = 1e-3
_LOWEST_SHARE = 0.6
_WEIGHT_DECAY = 0.05
_BATCH_NORM_BOOST = 3.5
"""Batch norm undoes most of what a step does to a layer's output, so it needs a higher rate."""


def peak_rate(model: Model) -> float:
    """The top block's rate, which comes to 1e-4 for ViT-Ti.

    Adam moves every weight by about the rate, whatever its size, and checkpoints differ fourfold in
    that: DINOv2 is ruined by the rate that suits a supervised ViT. So the rate is a share of the
    usual weight. It also falls with the width, as more weights then move each output.
    """
    spreads: list[float] = [
        p.detach().std().item() for p in model.encoder.parameters() if p.ndim > 1
    ]
    return _STEP_SHARE * statistics.median(spreads) * _narrowness(model)


def _narrowness(model: Model) -> float:
    return math.sqrt(192 / max(model.encoder.num_features, 192))


def layered_groups(
    model: Model, frozen_blocks: int = 0, scale: float = 1.0
) -> list[dict[str, Any]]:
    """AdamW groups for the head and all above the first `frozen_blocks`."""
    if any(isinstance(layer, nn.BatchNorm2d) for layer in model.module.modules()):
        scale *= _BATCH_NORM_BOOST
    peak, narrowness = scale * peak_rate(model), _narrowness(model)
    heads = tuple(f"{name}." for name in head_names(model))
    block_of = {id(p): at for at, block in enumerate(model.blocks) for p in block.parameters()}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    # Parameters come in the order of use, so what is in no block joins the one before it.
    level = 0
    for name, parameter in model.module.named_parameters():
        level = block_of.get(id(parameter), level)
        if name.startswith(heads):
            groups.setdefault((scale * _HEAD_RATE * narrowness, 0.0), []).append(parameter)
        elif level >= frozen_blocks:
            rate = peak * _LOWEST_SHARE ** (1 - (level + 1) / model.depth)
            decay = _WEIGHT_DECAY if name.endswith("weight") and parameter.ndim > 1 else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
    return [{"params": ps, "lr": lr, "weight_decay": decay} for (lr, decay), ps in groups.items()]
