"""What a MODEL argument names. This needs no torch, so a typing mistake is refused at once."""

import re
from pathlib import Path

from vitfit.bundle import is_bundle
from vitfit.errors import InputError

WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")


def check_source(model: str | Path) -> None:
    """Refuse what is neither a path nor a Hugging Face id."""
    name = str(model)
    if is_bundle(name) or Path(name).exists() or names_a_repository(name):
        return
    hint = "give a bundle, a checkpoint or a Hugging Face id, such as timm/resnet18.a1_in1k"
    if re.fullmatch(r"\w+_patch\d+\w*(\.\w+)?", name) and Path(name).suffix not in WEIGHT_SUFFIXES:
        hint = f"for timm's weights write timm/{name if '.' in name else name + '.TAG'}"
    raise InputError(f"there is no file or folder {name}: {hint}")


def names_a_repository(name: str) -> bool:
    """runs/model.pth has the form of a hub id too."""
    if name.count("/") != 1 or Path(name).suffix in WEIGHT_SUFFIXES:
        return False
    from vitfit.models.hub import is_hub_id

    return is_hub_id(name)
