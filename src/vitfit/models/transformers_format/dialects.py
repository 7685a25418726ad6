"""Each kind of transformers model: its table of names, and the timm model that computes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vitfit.errors import InputError
from vitfit.models.architecture import Architecture, Tensors, mlp_ratio
from vitfit.models.families import KERNEL
from vitfit.models.key_table import Renaming
from vitfit.models.transformers_format import keys

Config = dict[str, Any]

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "quick_gelu": "quick_gelu",
    "relu": "relu",
    "silu": "silu",
}


@dataclass(frozen=True)
class Dialect:
    base: str
    """The prefix of the encoder's tensors in a model that has a head."""
    rules: tuple[Renaming, ...]
    architecture: Callable[[Config, Tensors], Architecture]
    """Given the tensors under timm's names. A config may leave out whatever is at its default."""
    processor: str
    """The image processor that transformers pairs with this kind of model."""


def _shape(name: str, config: Config, tensors: Tensors, eps: float) -> Architecture:
    width, channels, *patch = tensors[KERNEL].shape
    return Architecture(name=name, norm_eps=config.get("layer_norm_eps", eps)).with_args(
        img_size=config.get("image_size", 224),
        patch_size=patch,
        in_chans=channels,
        embed_dim=width,
        depth=config.get("num_hidden_layers", 12),
        num_heads=config.get("num_attention_heads", 12),
        mlp_ratio=mlp_ratio(len(tensors["blocks.0.mlp.fc1.weight"]), width),
    )


def _transformer(
    name: str, config: Config, tensors: Tensors, eps: float = 1e-12, activation: str = "gelu"
) -> Architecture:
    activation = config.get("hidden_act", activation)
    if activation not in ACTIVATIONS:
        raise InputError(f"the activation {activation!r} is not supported")
    return _shape(name, config, tensors, eps).with_args(
        qkv_bias=config.get("qkv_bias", True), act_layer=ACTIVATIONS[activation]
    )


def _require(config: Config, **settings: Any) -> None:
    for key, value in settings.items():
        if config.get(key, value) != value:
            raise InputError(f"{key} = {config[key]!r} is not supported for {config['model_type']}")


def _vit(config: Config, tensors: Tensors) -> Architecture:
    distilled = "dist_token" in tensors
    name = "deit_base_distilled_patch16_224" if distilled else "vit_base_patch16_224"
    return _transformer(name, config, tensors)


def _dinov2(config: Config, tensors: Tensors) -> Architecture:
    if config.get("use_swiglu_ffn"):
        architecture = _shape("vit_giant_patch14_dinov2", config, tensors, 1e-6)
    else:
        architecture = _transformer("vit_base_patch14_dinov2", config, tensors, 1e-6)
    if "reg_token" in tensors:
        registers = tensors["reg_token"].shape[1]
        architecture = architecture.with_args(reg_tokens=registers, no_embed_class=True)
    return architecture.changed(joined_pooling="head.weight" in tensors)


def _clip(config: Config, tensors: Tensors) -> Architecture:
    return _transformer("vit_base_patch16_clip_224", config, tensors, 1e-5, "quick_gelu")


def _siglip(config: Config, tensors: Tensors) -> Architecture:
    name = "vit_base_patch16_siglip_224"
    architecture = _transformer(name, config, tensors, 1e-6, "gelu_pytorch_tanh")
    if "attn_pool.latent" in tensors:
        return architecture
    return architecture.with_args(global_pool="avg", fc_norm=False)


def _beit(config: Config, tensors: Tensors) -> Architecture:
    _require(config, hidden_act="gelu")
    return _shape("beit_base_patch16_224", config, tensors, 1e-12).with_args(
        use_abs_pos_emb="pos_embed" in tensors,
        use_rel_pos_bias=config.get("use_relative_position_bias", False),
        use_shared_rel_pos_bias=config.get("use_shared_relative_position_bias", False),
        init_values=1.0 if "blocks.0.gamma_1" in tensors else None,
        global_pool="avg" if "fc_norm.weight" in tensors else "token",
    )


def _dinov3(config: Config, tensors: Tensors) -> Architecture:
    gated = config.get("use_gated_mlp", False)
    _require(config, hidden_act="silu" if gated else "gelu", key_bias=False)
    width, hidden = tensors["blocks.0.mlp.fc2.weight"].shape
    return _shape("vit_base_patch16_dinov3", config, tensors, 1e-5).with_args(
        num_heads=config.get("num_attention_heads", 6),
        mlp_ratio=mlp_ratio(hidden, width),
        swiglu_mlp=gated,
        qkv_bias="blocks.0.attn.q_bias" in tensors,
        num_reg_tokens=config.get("num_register_tokens", 0),
        rope_temperature=config.get("rope_theta", 100.0),
        global_pool="token",
        dynamic_img_size=False,
    )


def _swin(config: Config, tensors: Tensors) -> Architecture:
    _require(config, hidden_act="gelu", use_absolute_embeddings=False, layer_norm_eps=1e-5)
    width, channels, *patch = tensors[KERNEL].shape
    return Architecture(
        name="swin_tiny_patch4_window7_224", window_padding="transformers"
    ).with_args(
        img_size=config.get("image_size", 224),
        patch_size=patch,
        in_chans=channels,
        embed_dim=width,
        depths=config.get("depths", [2, 2, 6, 2]),
        num_heads=config.get("num_heads", [3, 6, 12, 24]),
        window_size=config.get("window_size", 7),
        mlp_ratio=config.get("mlp_ratio", 4.0),
        qkv_bias=config.get("qkv_bias", True),
    )


def _resnet(config: Config, tensors: Tensors) -> Architecture:
    _require(
        config, hidden_act="relu", downsample_in_first_stage=False, downsample_in_bottleneck=False
    )
    name, expansion = ("resnet18", 1) if config.get("layer_type") == "basic" else ("resnet50", 4)
    return Architecture(name=name).with_args(
        in_chans=tensors["conv1.weight"].shape[1],
        layers=config["depths"],
        channels=[width // expansion for width in config["hidden_sizes"]],
    )


DIALECTS = {
    "vit": Dialect("vit", keys.VIT, _vit, "ViT"),
    "vit_mae": Dialect("vit", keys.VIT, _vit, "ViT"),
    "deit": Dialect("deit", keys.DEIT, _vit, "DeiT"),
    "dinov2": Dialect("dinov2", keys.DINOV2, _dinov2, "Bit"),
    "dinov2_with_registers": Dialect("dinov2_with_registers", keys.DINOV2, _dinov2, "Bit"),
    "dinov3_vit": Dialect("dinov3_vit", keys.DINOV3, _dinov3, "DINOv3ViT"),
    "clip_vision_model": Dialect("vision_model", keys.CLIP, _clip, "CLIP"),
    "siglip_vision_model": Dialect("vision_model", keys.SIGLIP, _siglip, "Siglip"),
    "beit": Dialect("beit", keys.BEIT, _beit, "Beit"),
    "swin": Dialect("swin", keys.SWIN, _swin, "ViT"),
    "resnet": Dialect("resnet", keys.RESNET, _resnet, "ConvNext"),
}
