"""Changes to a model's head, depth and prefix tokens."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from timm.layers import Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from vitfit.bundle import Fate, HeadKind
from vitfit.errors import InputError
from vitfit.models.architecture import Architecture, mlp_ratio
from vitfit.models.assembly import PATCH_HEAD, TEMPERATURE
from vitfit.models.families import Encoder, activation_of, classifier_names, family_of
from vitfit.models.model import Model


def head_names(model: Model) -> list[str]:
    """The layers that have a row for each class."""
    return [PATCH_HEAD] if model.head == "patch" else classifier_names(model.encoder)


def with_head(model: Model, kind: HeadKind, labels: Sequence[str] = ()) -> Model:
    """The encoder under a new, untrained head, or under none."""
    labels = () if kind == "none" else tuple(labels)
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f"class {repeated[0]!r} is named twice: give each class once")
    old_head = (TEMPERATURE, *(f"{name}." for name in head_names(model)))
    tensors = {name: t for name, t in model.tensors().items() if not name.startswith(old_head)}
    architecture = model.architecture.with_args(num_classes=len(labels) if kind == "plain" else 0)
    if kind != "plain":
        architecture = architecture.changed(joined_pooling=False)
    fates: dict[str, Fate] = {}
    if kind == "patch" and (argument := family_of(model.encoder).norm_after_pooling):
        # Nothing is pooled, so attention pooling goes, and a norm after it moves onto the patches.
        architecture = architecture.with_args(**{argument: False})
        if getattr(model.encoder, "attn_pool", None) is not None:
            architecture = architecture.with_args(global_pool="avg")
        moved = {n.removeprefix("fc_"): t for n, t in tensors.items() if n.startswith("fc_norm.")}
        kept = {n: t for n, t in tensors.items() if not n.startswith(("attn_pool.", "fc_norm."))}
        tensors = moved | kept
    encoder = architecture.skeleton()
    if kind == "patch":
        shapes = {PATCH_HEAD: (len(labels), encoder.num_features)}
        tensors[TEMPERATURE], fates[TEMPERATURE] = torch.ones(()), "initialised"
    else:
        layers = classifier_names(encoder) if labels else []
        if not all(hasattr(encoder.get_submodule(name), "weight") for name in layers):
            raise InputError(
                f"{architecture.name}'s classifier is not one layer, so it cannot be replaced: "
                "train it with --head patch"
            )
        shapes = {name: encoder.get_submodule(name).weight.shape for name in layers}
    generator = torch.Generator().manual_seed(0)
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = 0.002 * torch.randn(shape, generator=generator)
        tensors[f"{name}.bias"] = torch.zeros(len(labels))
        fates[f"{name}.weight"] = fates[f"{name}.bias"] = "initialised"
    return model.rebuilt(
        "new head",
        tensors,
        fates,
        details={"head": kind, "classes": len(labels)},
        architecture=architecture,
        contract=model.contract.changed(labels=labels, thresholds={}, priors=(), normal=None),
        head=kind,
        head_trained=False,
    )


def fold_calibration(model: Model, temperature: float, shifts: Tensor) -> None:
    """Change the head in place, so that calibration costs nothing at run time."""
    tensors = model.tensors()
    if model.head == "patch":
        tensors[TEMPERATURE].mul_(temperature)
        tensors[f"{PATCH_HEAD}.bias"].add_(shifts * tensors[TEMPERATURE])
        return
    for name in head_names(model):
        tensors[f"{name}.weight"] /= temperature
        tensors[f"{name}.bias"].div_(temperature).add_(shifts)


def shortened(model: Model, blocks: int) -> Model:
    """The first `blocks` blocks; the whole model, unless it `can_shorten`."""
    if blocks < 1:
        raise InputError(f"cannot keep {blocks} blocks: keep at least one")
    if blocks >= model.depth or not model.can_shorten:
        return model.copy()
    cut = tuple(f"blocks.{index}." for index in range(blocks, model.depth))
    tensors = {name: t for name, t in model.tensors().items() if not name.startswith(cut)}
    if "rope.freqs" in tensors:  # Learned rotary frequencies, 2 x blocks x heads x pairs.
        tensors["rope.freqs"] = tensors["rope.freqs"][:, :blocks]
    return model.rebuilt(
        "shorten",
        tensors,
        {},
        details={"blocks": blocks, "of": model.depth},
        architecture=model.architecture.with_args(depth=blocks),
        head_trained=False,
    )


def with_distillation_token(model: Model) -> Model:
    """A distilled DeiT whose second token and head start as copies of the first."""
    prefix, encoder = model.contract.prefix, model.encoder
    if prefix.distillation_tokens:
        return model.copy()
    args = plain_vit_args(encoder)
    from_class_token = (
        encoder.global_pool == "token" and encoder.attn_pool is None if args else False
    )
    if not args or not from_class_token or prefix.count != 1 or model.head == "patch":
        raise InputError(
            f"{model.architecture.name} cannot take a distillation token: that needs a plain ViT "
            "that answers from its class token, without registers"
        )
    tensors = model.tensors()
    table = tensors["pos_embed"]
    class_row = table[:, :1] if prefix.position_rows else torch.zeros_like(table[:, :1])
    copies = {"dist_token": tensors["cls_token"]}
    copies |= {n.replace("head", "head_dist"): t for n, t in tensors.items() if n[:5] == "head."}
    table = torch.cat([class_row, class_row, table[:, prefix.position_rows :]], dim=1)
    fates: dict[str, Fate] = dict.fromkeys(copies, "initialised")
    architecture = Architecture(
        name="deit_base_distilled_patch16_224", norm_eps=encoder.blocks[0].norm1.eps
    )
    return model.rebuilt(
        "distillation token",
        {**tensors, **copies, "pos_embed": table},
        {**fates, "pos_embed": "adapted"},
        architecture=architecture.with_args(**args),
    )


def plain_vit_args(encoder: Encoder) -> dict[str, Any] | None:
    """The constructor arguments of a ViT with absolute positions and ordinary blocks, else None."""
    block = getattr(encoder, "blocks", [None])[0]
    if type(block) is not Block or type(block.mlp) is not Mlp or encoder.pos_embed is None:
        return None
    activation = activation_of(block)
    extras = (block.attn.q_norm, block.attn.norm, block.mlp.norm, encoder.fc_norm)
    if not activation or any(type(extra) is not nn.Identity for extra in extras):
        return None
    return {
        "img_size": encoder.patch_embed.img_size,
        "patch_size": encoder.patch_embed.patch_size,
        "in_chans": encoder.in_chans,
        "num_classes": encoder.num_classes,
        "embed_dim": encoder.embed_dim,
        "depth": len(encoder.blocks),
        "num_heads": block.attn.num_heads,
        "mlp_ratio": mlp_ratio(block.mlp.fc1.out_features, encoder.embed_dim),
        "qkv_bias": block.attn.qkv.bias is not None,
        "init_values": None if type(block.ls1) is nn.Identity else 1.0,
        "pre_norm": type(encoder.norm_pre) is not nn.Identity,
        "act_layer": activation,
    }
