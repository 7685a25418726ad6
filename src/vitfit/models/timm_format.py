"""timm's config.json, in and out."""

import json
from typing import Any

from timm.data import ImageNetInfo, infer_imagenet_subset

from vitfit.bundle import HeadKind
from vitfit.contract import Contract
from vitfit.geometry import Size
from vitfit.models.architecture import Architecture, Tensors
from vitfit.models.checkpoint import Checkpoint
from vitfit.models.families import CONVOLUTIONAL, family_of

_CROP_MODES = {"center": "center", "stretch": "squash", "pad": "border", "locate": "squash"}
_CLIP_WIDTHS = (512, 640, 768, 1024, 1152, 1280)


def timm_config(
    architecture: Architecture, contract: Contract, head: HeadKind, **settings: object
) -> bytes:
    """A config.json that `timm.create_model("local-dir:...")` reads."""
    config = {
        "architecture": architecture.name,
        "num_classes": architecture.args["num_classes"],
        "model_args": architecture.args,
        "pretrained_cfg": pretrained_cfg(contract) | settings,
        "vitfit": architecture.model_dump(exclude={"name", "args"}, exclude_defaults=True),
        "label_names": contract.labels if head == "plain" else [],
    }
    return json.dumps(config, indent=1).encode()


def pretrained_cfg(contract: Contract) -> dict[str, Any]:
    return {
        "input_size": [contract.channels, *contract.size],
        "fixed_input_size": contract.grid is not None,
        "interpolation": contract.resample,
        "crop_mode": _CROP_MODES[contract.crop],
        "crop_pct": contract.crop_fraction if contract.crop == "center" else 1.0,
        "mean": contract.mean,
        "std": contract.std,
    }


def architecture_in(config: dict[str, Any]) -> Architecture:
    args, extras = config.get("model_args") or {}, config.get("vitfit", {})
    return Architecture(name=config["architecture"], args=args, **extras)


def read_timm(config: dict[str, Any], tensors: Tensors) -> Checkpoint:
    # Early hub entries kept these settings at the top level.
    settings = config.get("pretrained_cfg", config)
    architecture, preprocessing = architecture_in(config), read_preprocessing(settings)
    classes = config.get("num_classes", settings.get("num_classes", 1000))
    defaults = {"num_classes": classes, "in_chans": settings["input_size"][0]}
    architecture = architecture.with_args(**defaults | architecture.args)
    architecture = sized(architecture, preprocessing["size"])
    names = config.get("label_names", settings.get("label_names", config.get("labels")))
    return Checkpoint(architecture, tensors, preprocessing, labels_of(architecture, names))


def read_preprocessing(settings: dict[str, Any]) -> dict[str, Any]:
    """timm's `pretrained_cfg` as fields of the contract."""
    mode, fraction = settings.get("crop_mode", "center"), min(settings.get("crop_pct", 0.875), 1)
    # The middle of a squashed image is taken for the middle of the image, as it is for a square.
    whole = "pad" if mode == "border" else "stretch" if mode == "squash" and fraction == 1 else None
    return {
        "size": Size(*settings["input_size"][1:]),
        "mean": settings["mean"],
        "std": settings["std"],
        "resample": settings.get("interpolation", "bicubic"),
        "crop": whole or "center",
        "crop_fraction": 1.0 if whole else fraction,
    }


def sized(architecture: Architecture, size: Size) -> Architecture:
    """The architecture fixed at `size`, unless it states one, so that no pass resizes positions."""
    encoder = architecture.skeleton()
    if family_of(encoder) is CONVOLUTIONAL:
        return architecture
    args: dict[str, Any] = {"img_size": architecture.args.get("img_size", size)}
    if getattr(encoder, "dynamic_img_size", False):
        args["dynamic_img_size"] = False
    if "strict_img_size" in architecture.args:
        args["strict_img_size"] = True
    return architecture.with_args(**args)


def labels_of(architecture: Architecture, names: list[str] | dict[str, str] | None) -> list[str]:
    """The names that a config gives; else ImageNet's, for a head of its size; else numbers."""
    classes = architecture.args["num_classes"]
    if isinstance(names, dict):
        return [names.get(str(index), str(index)) for index in range(classes)]
    if names is not None:
        return names
    # timm keeps the projection of a CLIP tower where a classifier would be.
    if "clip" in architecture.name and classes in _CLIP_WIDTHS:
        return []
    if subset := infer_imagenet_subset({"num_classes": classes}):
        return list(ImageNetInfo(subset).label_descriptions())
    return [str(index) for index in range(classes)]
