"""A weights file with no config beside it. What neither it nor its user states is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm

from vitfit.contract import Contract
from vitfit.errors import InputError
from vitfit.geometry import Size, grid_of
from vitfit.models.architecture import Architecture, Tensors
from vitfit.models.checkpoint import Checkpoint
from vitfit.models.families import CONVOLUTIONAL, classifier_names, family_of, projection_name
from vitfit.models.files import read_weights
from vitfit.models.timm_format import labels_of, read_preprocessing, sized
from vitfit.models.torchvision_format import TIMM_NAMES, from_torchvision, published_as
from vitfit.progress import log


@dataclass(frozen=True)
class Description:
    """What the user says of a checkpoint."""

    arch: str | None = None
    size: Size | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    labels: Sequence[str] | None = None

    def preprocessing(self) -> dict[str, Any]:
        stated = {"size": self.size, "mean": self.mean, "std": self.std}
        return {key: value for key, value in stated.items() if value}

    def other_than(self, contract: Contract) -> dict[str, Sequence[float]]:
        """The mean and std that were given, where they are not the contract's."""
        pairs = {"mean": (self.mean, contract.mean), "std": (self.std, contract.std)}
        return {
            key: given
            for key, (given, own) in pairs.items()
            if given and own not in (tuple(given), tuple(given) * len(own))
        }


def read_bare(file: Path, description: Description) -> Checkpoint:
    published, stated, published_labels = published_as(file) or (None, {}, None)
    arch = description.arch or published
    if not arch:
        raise InputError(
            f"{file} does not say which model it is: pass --arch, such as vit_small_patch16_224, "
            "with --from-size, --mean and --std"
        )
    name, _, tag = TIMM_NAMES.get(arch, arch).removeprefix("timm/").partition(".")
    if not timm.is_model(name) or (
        tag and f"{name}.{tag}" not in timm.list_pretrained(f"{name}.*")
    ):
        raise InputError(
            f"--arch {arch} is unknown: give a timm name, a Hugging Face id or one of "
            + ", ".join(TIMM_NAMES)
        )
    defaults = timm.get_pretrained_cfg(f"{name}.{tag}" if tag else name).to_dict()
    preprocessing = (read_preprocessing(defaults) if tag else stated) | description.preprocessing()
    if not {"mean", "std"} <= preprocessing.keys():
        raise InputError(
            f"{file} does not say how its images were normalised: pass --mean and --std, such as "
            "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
        )
    architecture, tensors = from_torchvision(Architecture(name=name), read_weights(file))
    if "register_tokens" in tensors:  # DINOv2's own name for them.
        tensors["reg_token"] = tensors.pop("register_tokens")
    architecture = _shaped(architecture, tensors, file)
    if "size" not in preprocessing:
        preprocessing["size"] = _usual_size(
            architecture, Size(*defaults["input_size"][1:]), tensors
        )
    architecture = sized(architecture, preprocessing["size"])
    if patch := architecture.args.get("patch_size"):
        grid_of(preprocessing["size"], Size(*patch))

    classes = architecture.args["num_classes"]
    labels = description.labels or published_labels
    if labels is None and tag and classes == defaults["num_classes"]:
        labels = labels_of(architecture, defaults.get("label_names"))
    if labels is None:
        labels = [str(index) for index in range(classes)]
        if labels:
            log.warning(
                "%s does not name its classes, so they are numbered: see --from-labels", file
            )
    elif description.labels and len(labels) != classes:
        raise InputError(f"--from-labels names {len(labels)} classes, but {file} has {classes}")
    decoder = [key for key in tensors if key.startswith("decoder_")]
    tensors = {key: tensor for key, tensor in tensors.items() if key not in decoder}
    return Checkpoint(architecture, tensors, preprocessing, labels, decoder)


def _shaped(architecture: Architecture, tensors: Tensors, file: Path) -> Architecture:
    """The architecture with the channels, patch and classes that the tensors show."""
    encoder = architecture.with_args(num_classes=1).skeleton()
    projection = f"{projection_name(encoder)}.weight"
    if projection not in tensors:
        raise InputError(
            f"{file} has no {projection}, so it is not a {architecture.name} (its first tensor is "
            f"{next(iter(tensors))}): check --arch"
        )
    _, channels, *patch = tensors[projection].shape
    head = tensors.get(f"{classifier_names(encoder)[0]}.weight", ())
    architecture = architecture.with_args(in_chans=channels, num_classes=len(head))
    if family_of(encoder) is CONVOLUTIONAL:
        return architecture
    if "fc_norm.weight" in tensors and "norm.weight" not in tensors:
        architecture = architecture.with_args(global_pool="avg")
    return architecture.with_args(patch_size=patch)


def _usual_size(architecture: Architecture, size: Size, tensors: Tensors) -> Size:
    """The size that the architecture names, provided that the position embeddings agree."""
    for name, slot in sized(architecture, size).skeleton().state_dict().items():
        positional = name == "pos_embed" or "relative_position" in name
        if positional and name in tensors and tensors[name].shape != slot.shape:
            raise InputError(
                f"{name} does not fit {architecture.name} at {size}, and its length does "
                "not tell rows from columns: pass --from-size HEIGHTxWIDTH"
            )
    log.info("Taking the weights to be for %s, as --arch says: see --from-size", size.spelled())
    return size
