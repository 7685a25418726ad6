"""State dicts of torchvision's ViT, Swin and ResNet models."""

from pathlib import Path
from typing import Any

from torchvision.models import get_model_weights

from vitfit.geometry import Size
from vitfit.models.architecture import Architecture, Tensors
from vitfit.models.checkpoint import crop_fraction
from vitfit.models.key_table import Renaming, to_timm, within

TIMM_NAMES = {
    "vit_b_16": "vit_base_patch16_224",
    "vit_b_32": "vit_base_patch32_224",
    "vit_l_16": "vit_large_patch16_224",
    "vit_l_32": "vit_large_patch32_224",
    "vit_h_14": "vit_huge_patch14_224",
    "swin_t": "swin_tiny_patch4_window7_224",
    "swin_s": "swin_small_patch4_window7_224",
    "swin_b": "swin_base_patch4_window7_224",
    **{f"resnet{depth}": f"resnet{depth}" for depth in (18, 34, 50, 101, 152)},
}

_MLP = (Renaming("mlp.fc1.*", "mlp.0.*"), Renaming("mlp.fc2.*", "mlp.3.*"))
_VIT = (
    Renaming("cls_token", "class_token"),
    Renaming("pos_embed", "encoder.pos_embedding"),
    Renaming("patch_embed.proj.*", "conv_proj.*"),
    *within(
        "blocks.#.",
        "encoder.layers.encoder_layer_#.",
        Renaming("norm#.*", "ln_#.*"),
        Renaming("attn.qkv.*", "self_attention.in_proj_*"),
        Renaming("attn.proj.*", "self_attention.out_proj.*"),
        *_MLP,
        Renaming("mlp.fc#.*", "mlp.linear_#.*"),  # As the published files spell them.
    ),
    Renaming("norm.*", "encoder.ln.*"),
    Renaming("head.*", "heads.head.*"),
    Renaming("head.*", "heads.*"),
)
_SWIN_BLOCK = (
    Renaming("norm#.*", "norm#.*"),
    Renaming("attn.*", "attn.*"),
    Renaming("attn.*.*", "attn.*.*"),
    *_MLP,
)
_SWIN = (
    Renaming("patch_embed.proj.*", "features.0.0.*"),
    Renaming("patch_embed.norm.*", "features.0.2.*"),
    *(
        rule
        for stage in range(4)
        for rule in within(
            f"layers.{stage}.blocks.#.", f"features.{2 * stage + 1}.#.", *_SWIN_BLOCK
        )
    ),
    *(
        Renaming(f"layers.{stage}.downsample.*.*", f"features.{2 * stage}.*.*")
        for stage in (1, 2, 3)
    ),
    Renaming("head.fc.*", "head.*"),
)


def from_torchvision(architecture: Architecture, tensors: Tensors) -> tuple[Architecture, Tensors]:
    """The tensors under timm's names, if they are under torchvision's; ResNets share theirs."""
    if "class_token" in tensors:
        renamed, rest = to_timm(tensors, _VIT)
        return architecture, renamed | rest
    if "features.0.2.weight" in tensors:
        renamed, rest = to_timm(tensors, _SWIN)
        architecture = architecture.with_args(always_partition=True)
        return architecture.changed(window_padding="torchvision"), renamed | rest
    return architecture, tensors


def published_as(file: Path) -> tuple[str, dict[str, Any], list[str]] | None:
    """The model, preprocessing and labels of a file that has kept the name torchvision gave it."""
    for name in TIMM_NAMES:
        for weights in get_model_weights(name) if file.name.startswith(name) else ():
            if weights.url.endswith(f"/{file.name}"):
                transform = weights.transforms()
                (kept,), (scaled,) = transform.crop_size, transform.resize_size
                preprocessing = {
                    "size": Size(kept, kept),
                    "mean": transform.mean,
                    "std": transform.std,
                    "resample": transform.interpolation.value,
                    "crop": "center",
                    "crop_fraction": crop_fraction(kept, scaled),
                }
                return name, preprocessing, weights.meta["categories"]
    return None
