"""The float weights and their architecture, as timm reads them."""

import safetensors.torch

from vitfit.bundle import CONFIG, WEIGHTS
from vitfit.models.model import Model
from vitfit.models.timm_format import timm_config


def build(model: Model) -> dict[str, bytes]:
    return {
        WEIGHTS: safetensors.torch.save(model.stored_tensors()),
        CONFIG: timm_config(model.architecture, model.contract, model.head),
    }
