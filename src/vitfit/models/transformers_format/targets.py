"""Which transformers model can hold one of ours, and with what config."""

from dataclasses import dataclass, field

import torch
from timm.layers import GluMlp

from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.models.architecture import Tensors
from vitfit.models.families import activation_of
from vitfit.models.key_table import Renaming, within
from vitfit.models.model import Model
from vitfit.models.transformers_format.dialects import ACTIVATIONS, Config


@dataclass(frozen=True)
class Target:
    kind: str
    model_class: str
    config: Config
    tensors: Tensors
    """Under timm's names."""
    first_rules: tuple[Renaming, ...] = ()
    """Where the kind has two spellings, the one that this config uses."""
    extra_tensors: Tensors = field(default_factory=dict)
    """What transformers expects and the model does not have, under transformers' names."""


def cannot_hold(reason: str, mend: str = "use --to timm or --to onnx") -> InputError:
    return InputError(f"transformers cannot hold this model, as {reason}: {mend}")


def target_for(model: Model) -> Target:
    encoder, tensors = model.encoder, model.tensors()
    family = type(encoder).__name__
    if family == "Eva" and "dinov3" in model.architecture.name:
        return _dinov3(model, tensors)
    if family in (others := {"Beit": _beit, "SwinTransformer": _swin, "ResNet": _resnet}):
        return others[family](model, tensors)
    if not family.startswith("VisionTransformer") or "pos_embed" not in tensors:
        raise cannot_hold(f"it has no model like {model.architecture.name}")
    if "norm_pre.weight" in tensors or "attn_pool.latent" in tensors:
        return _tower(model, tensors)
    scaled_backbone = "blocks.0.ls1.gamma" in tensors and model.head == "none"
    only_dinov2 = "reg_token" in tensors or model.architecture.joined_pooling or _gated(model)
    if only_dinov2 or (scaled_backbone and _is_square(model)):
        return _dinov2(model, tensors)
    return _vit(model, tensors)


def _vit(model: Model, tensors: Tensors) -> Target:
    if model.encoder.global_pool != "token":
        raise cannot_hold("its ViT answers from the class token, and this model pools its patches")
    # Its ViT has no layer scale, which is the same as scaling the layer before.
    for name in [name for name in tensors if name.endswith(".gamma")]:
        layer = name.replace("ls1.gamma", "attn.proj").replace("ls2.gamma", "mlp.fc2")
        scale = tensors.pop(name)
        tensors[f"{layer}.weight"] = tensors[f"{layer}.weight"] * scale[:, None]
        tensors[f"{layer}.bias"] = tensors[f"{layer}.bias"] * scale
    _give_prefix_rows(model, tensors, model.contract.prefix.count)
    config, width = _config(model), model.encoder.embed_dim
    kind, name = ("deit", "DeiT") if "dist_token" in tensors else ("vit", "ViT")
    if model.head == "plain":
        suffix = "WithTeacher" if kind == "deit" else ""
        return Target(kind, f"{name}ForImageClassification{suffix}", config, tensors)
    # A pooler that hands on the class token as it is.
    pooler = {"pooler.dense.weight": torch.eye(width), "pooler.dense.bias": torch.zeros(width)}
    return Target(kind, f"{name}Model", config | {"pooler_act": "linear"}, tensors, (), pooler)


def _dinov2(model: Model, tensors: Tensors) -> Target:
    _require_square(model, "DINOv2")
    prefix, width, gated = model.contract.prefix, model.encoder.embed_dim, _gated(model)
    if prefix.position_rows > 1:
        table = tensors["pos_embed"]
        tensors["reg_token"] = tensors["reg_token"] + table[:, 1 : prefix.position_rows]
        tensors["pos_embed"] = torch.cat([table[:, :1], table[:, prefix.position_rows :]], dim=1)
    _give_prefix_rows(model, tensors, 1)
    for block in range(model.depth):
        for layer in ("ls1", "ls2"):
            tensors.setdefault(f"blocks.{block}.{layer}.gamma", torch.ones(width))
    if model.head == "plain" and not model.architecture.joined_pooling:
        weight = tensors["head.weight"]
        tensors["head.weight"] = torch.cat([weight, torch.zeros_like(weight)], dim=1)
    hidden = tensors["blocks.0.mlp.fc2.weight"].shape[1]
    ratio = round(hidden / width * (1.5 if gated else 1))
    if hidden != ((int(width * ratio * 2 / 3) + 7) // 8 * 8 if gated else width * ratio):
        raise cannot_hold(f"its DINOv2 cannot have {hidden} hidden units")
    config = _config(model) | {"mlp_ratio": ratio, "use_swiglu_ffn": gated}
    kind, name = "dinov2", "Dinov2"
    if prefix.register_tokens:
        kind, name = "dinov2_with_registers", "Dinov2WithRegisters"
        config["num_register_tokens"] = prefix.register_tokens
    swiglu = (
        (Renaming("fc1.*", "weights_in.*"), Renaming("fc2.*", "weights_out.*")) if gated else ()
    )
    rules = within("blocks.#.mlp.", "encoder.layer.#.mlp.", *swiglu)
    mask = {"embeddings.mask_token": torch.zeros(1, width)}
    return Target(kind, _class_name(model, name), config, tensors, rules, mask)


def _tower(model: Model, tensors: Tensors) -> Target:
    name = "CLIP" if "norm_pre.weight" in tensors else "Siglip"
    if model.head == "plain":
        raise cannot_hold(f"its {name} classifier reads the mean of the patches, unlike this one")
    _require_square(model, name)
    config, model_class = _config(model), f"{name}VisionModel"
    if "head.weight" in tensors:
        config["projection_dim"], model_class = (
            len(tensors["head.weight"]),
            f"{model_class}WithProjection",
        )
        del tensors["head.bias"]
    return Target(f"{name.lower()}_vision_model", model_class, config, tensors)


def _beit(model: Model, tensors: Tensors) -> Target:
    if model.contract.positions == "relative":
        _require_square(model, "BEiT")
    config = _config(model) | {
        "use_absolute_position_embeddings": "pos_embed" in tensors,
        "use_relative_position_bias": "blocks.0.attn.relative_position_bias_table" in tensors,
        "use_shared_relative_position_bias": model.encoder.rel_pos_bias is not None,
        "layer_scale_init_value": 1.0 if "blocks.0.gamma_1" in tensors else 0.0,
        "use_mean_pooling": model.encoder.global_pool == "avg",
    }
    return Target("beit", _class_name(model, "Beit"), config, tensors)


def _dinov3(model: Model, tensors: Tensors) -> Target:
    if model.head == "plain":
        raise cannot_hold("it has no DINOv3 classifier")
    gated, biased = _gated(model), "blocks.0.attn.q_bias" in tensors
    width = model.encoder.embed_dim
    for name in [name for name in tensors if ".fc1_g." in name]:
        halves = tensors.pop(name), tensors.pop(name.replace("fc1_g", "fc1_x"))
        tensors[name.replace("fc1_g", "fc1")] = torch.cat(halves)
    tensors.setdefault("reg_token", torch.zeros(1, 0, width))
    config = _config(model) | {
        "use_gated_mlp": gated,
        "query_bias": biased,
        "value_bias": biased,
        "num_register_tokens": model.contract.prefix.register_tokens,
        "rope_theta": model.encoder.rope.temperature,
    }
    rules = () if gated else (Renaming("blocks.#.mlp.fc1.*", "layer.#.mlp.up_proj.*"),)
    mask = {"embeddings.mask_token": torch.zeros(1, 1, width)}
    return Target("dinov3_vit", "DINOv3ViTModel", config, tensors, rules, mask)


def _swin(model: Model, tensors: Tensors) -> Target:
    encoder = model.encoder
    blocks = [stage.blocks[0] for stage in encoder.layers]
    sides = {side for block in blocks for side in block.window_size}
    if len(sides) > 1:
        raise cannot_hold(
            f"its Swin has one square window for all stages, and this has sides {sorted(sides)}",
            "use --to onnx, or transfer with --method transformers to a size that fits the window",
        )
    config = _input(model) | {
        "embed_dim": encoder.embed_dim,
        "depths": [len(stage.blocks) for stage in encoder.layers],
        "num_heads": [block.attn.num_heads for block in blocks],
        "window_size": sides.pop(),
        "mlp_ratio": float(blocks[0].mlp_ratio),
        "qkv_bias": blocks[0].attn.qkv.bias is not None,
    }
    return Target("swin", _class_name(model, "Swin"), config, tensors)


def _resnet(model: Model, tensors: Tensors) -> Target:
    config = {
        "num_channels": model.contract.channels,
        "layer_type": "bottleneck" if "layer1.0.conv3.weight" in tensors else "basic",
        "depths": [len(list(stage.children())) for stage in model.blocks[1:]],
        "hidden_sizes": [info["num_chs"] for info in model.encoder.feature_info[1:]],
    }
    return Target("resnet", _class_name(model, "ResNet"), config, tensors)


def _input(model: Model) -> Config:
    def spelled(size: Size) -> int | list[int]:
        return size.height if size.height == size.width else list(size)

    assert model.contract.patch
    return {
        "image_size": spelled(model.contract.size),
        "patch_size": spelled(model.contract.patch),
        "num_channels": model.contract.channels,
    }


def _config(model: Model) -> Config:
    block = model.encoder.blocks[0]
    names = {ours: theirs for theirs, ours in reversed(ACTIVATIONS.items())}
    return _input(model) | {
        "hidden_size": model.encoder.embed_dim,
        "num_hidden_layers": model.depth,
        "num_attention_heads": block.attn.num_heads,
        "intermediate_size": block.mlp.fc2.in_features,
        "hidden_act": names.get(activation_of(block) or "", "unknown"),
        "layer_norm_eps": block.norm1.eps,
        "qkv_bias": block.attn.qkv.bias is not None,
    }


def _class_name(model: Model, name: str) -> str:
    return f"{name}ForImageClassification" if model.head == "plain" else f"{name}Model"


def _gated(model: Model) -> bool:
    mlp = model.encoder.blocks[0].mlp
    return isinstance(mlp, GluMlp) or hasattr(mlp, "fc1_g")


def _is_square(model: Model) -> bool:
    return all(isinstance(side, int) for side in _input(model).values())


def _require_square(model: Model, name: str) -> None:
    if not _is_square(model):
        raise cannot_hold(
            f"its {name} takes every position embedding for a square one, and this grid is "
            f"{model.contract.grid}",
            "use --to timm or --to onnx, or transfer to a square size",
        )


def _give_prefix_rows(model: Model, tensors: Tensors, rows: int) -> None:
    """Put rows of zeros before a table that has none for its prefix tokens."""
    if not model.contract.prefix.position_rows:
        table = tensors["pos_embed"]
        tensors["pos_embed"] = torch.cat([table.new_zeros(1, rows, table.shape[2]), table], dim=1)
