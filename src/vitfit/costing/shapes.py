"""A model's shape from its config and the header of its weights, with no tensor read."""

import json
import re
from collections.abc import Mapping, Sequence
from math import isqrt, prod
from pathlib import Path
from typing import Any

from vitfit.costing.arithmetic import EncoderStage, Shape
from vitfit.errors import InputError
from vitfit.geometry import Size, parse_size

TensorShapes = Mapping[str, Sequence[int]]

_MAX_HEADER_BYTES = 100_000_000
_BIASES = "blocks.0.attn.relative_position_bias_table"
# These name their tensors as a plain ViT does, and attend in other ways.
_LOOKALIKES = re.compile(r"cait|xcit|tnt|mvit|samvit|\w*hiera")
# Weights do not show how many heads share them. timm's are 64 wide, except in these widths.
_TIMM_HEADS = {1152: 16, 1280: 16, 1408: 16, 1664: 16, 1792: 16, 4096: 32}
_PREFIX_TOKENS = {
    "vit": 1,
    "vit_mae": 1,
    "deit": 2,
    "beit": 1,
    "dinov2": 1,
    "dinov2_with_registers": 1,
    "dinov3_vit": 1,
    "clip_vision_model": 1,
    "siglip_vision_model": 0,
}
# transformers leaves out of a saved config whatever equals its default.
_DEFAULTS = {
    "image_size": 224,
    "patch_size": 16,
    "num_channels": 3,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
}


class NoPatches(InputError):
    def __init__(self, kind: str) -> None:
        super().__init__(
            f"{kind} is not a plain ViT or Swin, which are the models that cost counts"
        )


def read_tensor_shapes(file: Path) -> TensorShapes:
    """Read a safetensors header. The library would import NumPy, and double the start-up."""
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        header = json.loads(stream.read(min(length, _MAX_HEADER_BYTES)))
    return {name: entry["shape"] for name, entry in header.items() if name != "__metadata__"}


def timm_shape(config: dict[str, Any], tensors: TensorShapes) -> Shape:
    """The shape of a timm checkpoint or a bundle, whose config only names the architecture."""
    name, args = config["architecture"], config.get("model_args") or {}
    swin = f"layers.0.{_BIASES}" in tensors
    plain = "blocks.0.attn.proj.weight" in tensors and not _LOOKALIKES.match(name)
    hybrid = any(key.startswith("patch_embed.backbone.") for key in tensors)
    if "patch_embed.proj.weight" not in tensors or hybrid or not (swin or plain):
        raise NoPatches(name)
    _, channels, *patch = tensors["patch_embed.proj.weight"]
    stems = [f"layers.{index}." for index in range(_count(tensors, "layers"))] if swin else [""]
    stages = []
    for index, stem in enumerate(stems):
        width = tensors[f"{stem}blocks.0.attn.proj.weight"][0]
        biases = tensors.get(stem + _BIASES)
        usual = width // 64 if "dinov3" in name and width == 1280 else _TIMM_HEADS.get(width)
        stages.append(
            EncoderStage(
                blocks=_count(tensors, f"{stem}blocks"),
                width=width,
                heads=biases[1] if biases else args.get("num_heads", usual or max(width // 64, 1)),
                mlp_weights=_weights(tensors, f"{stem}blocks.0.mlp."),
                window=_window(args.get("window_size"), tensors, index) if swin else None,
            )
        )
    prefixes = (tensors.get(f"{kind}_token") for kind in ("cls", "dist", "reg"))
    pooling = _weights(tensors, "attn_pool.kv.")
    return Shape(
        size=Size(*config.get("pretrained_cfg", config)["input_size"][1:]),
        patch=Size(*patch),
        channels=channels,
        stages=tuple(stages),
        prefix_tokens=sum(shape[1] for shape in prefixes if shape),
        pads_small_maps=args.get("always_partition", False),
        output_weights=_weights(tensors, "head") + _weights(tensors, "attn_pool.") - pooling,
        token_output_weights=_weights(tensors, "patch_head.") + pooling,
    )


def _window(stated: Any, tensors: TensorShapes, stage: int) -> Size:
    """A Swin stage's window. A config states a side, a pair of sides, or either for each stage."""
    if stated is None:
        # A table that is smaller than the first stage's was only cut down to its map.
        offsets = max(tensors[f"layers.{index}.{_BIASES}"][0] for index in (0, stage))
        return parse_size((isqrt(offsets) + 1) // 2)
    by_stage = isinstance(stated, list) and (len(stated) != 2 or isinstance(stated[0], list))
    return parse_size(stated[stage] if by_stage else stated)


def _count(tensors: TensorShapes, stem: str) -> int:
    """How many numbered children `stem` has."""
    return len({found[1] for name in tensors if (found := re.match(rf"{stem}\.(\d+)\.", name))})


def _weights(tensors: TensorShapes, stem: str) -> int:
    """The entries of the matrices whose names begin with `stem`."""
    return sum(
        prod(shape) for name, shape in tensors.items() if name.startswith(stem) and len(shape) == 2
    )


def transformers_shape(whole: dict[str, Any]) -> Shape:
    """The shape of a transformers checkpoint; of its vision tower, for CLIP and SigLIP."""
    kind, config = whole["model_type"], whole
    if kind in ("clip", "siglip"):
        kind, config = f"{kind}_vision_model", whole.get("vision_config") or {}
    config = _DEFAULTS | ({"patch_size": 32} if kind == "clip_vision_model" else {}) | config
    if kind == "swin":
        stages = _swin_stages(config)
    elif kind in _PREFIX_TOKENS:
        stages = (_plain_stage(kind, config),)
    else:
        raise NoPatches(kind)
    last = stages[-1]
    classifies = any("Classification" in name for name in whole.get("architectures") or ())
    pools = kind == "siglip_vision_model" and config.get("vision_use_head", True)
    return Shape(
        size=parse_size(config["image_size"]),
        patch=parse_size(config["patch_size"]),
        channels=config["num_channels"],
        stages=stages,
        prefix_tokens=_PREFIX_TOKENS.get(kind, 0) + config.get("num_register_tokens", 0),
        output_weights=classifies * last.width * len(whole.get("id2label", ()))
        + pools * (2 * last.width**2 + last.mlp_weights),
        token_output_weights=pools * 2 * last.width**2,
    )


def processor_size(stated: dict[str, Any]) -> Size:
    """The size that an image processor hands to its model."""
    cropped = stated.get("do_center_crop", True) and stated.get("crop_size")
    size = cropped or stated.get("size")
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    return parse_size(size or _DEFAULTS["image_size"])


def _plain_stage(kind: str, config: dict[str, Any]) -> EncoderStage:
    width = config["hidden_size"]
    dinov2 = kind.startswith("dinov2")
    hidden = int(width * config["mlp_ratio"]) if dinov2 else config["intermediate_size"]
    if config.get("use_swiglu_ffn"):
        hidden = (hidden * 2 // 3 + 7) // 8 * 8
    gated = config.get("use_swiglu_ffn") or config.get("use_gated_mlp")
    return EncoderStage(
        blocks=config["num_hidden_layers"],
        width=width,
        heads=config["num_attention_heads"],
        mlp_weights=(3 if gated else 2) * width * hidden,
    )


def _swin_stages(config: dict[str, Any]) -> tuple[EncoderStage, ...]:
    widths = (config["embed_dim"] * 2**index for index in range(len(config["depths"])))
    return tuple(
        EncoderStage(
            blocks=blocks,
            width=width,
            heads=heads,
            mlp_weights=2 * width * int(width * config["mlp_ratio"]),
            window=parse_size(config["window_size"]),
        )
        for width, blocks, heads in zip(widths, config["depths"], config["num_heads"], strict=True)
    )
