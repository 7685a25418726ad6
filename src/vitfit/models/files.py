"""Finding and reading a checkpoint's files, without running anything that is in them."""

import argparse
import json
import pickle
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import safetensors.torch
import torch

from vitfit.errors import InputError
from vitfit.models.architecture import Tensors
from vitfit.models.source import WEIGHT_SUFFIXES

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_CONTAINERS = ("state_dict", "model_state_dict", "model", "module")
_WRAPPERS = ("module.", "_orig_mod.", "model.")


class Folder(Protocol):
    """A local folder or a hub repository."""

    revision: str | None

    def cached(self, name: str) -> Path | None:
        """The file, if it is at hand without a download."""

    def fetch(self, name: str) -> Path | None:
        """The file, if it exists."""


class LocalFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.revision: str | None = None

    def cached(self, name: str) -> Path | None:
        return self.path / name if (self.path / name).is_file() else None

    fetch = cached


def read_json(file: Path) -> dict[str, Any]:
    try:
        document = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file} is not JSON ({error}): get the model again") from error
    if not isinstance(document, dict):
        raise InputError(f"{file} does not describe a model: get the model again")
    return document


def folder_weights(folder: Folder, source: str) -> Tensors:
    """Read a folder's weights, whether they are one file or shards."""
    places = (find(name) for find in (folder.cached, folder.fetch) for name in WEIGHT_FILES)
    file = next(filter(None, places), None)
    if file is None:
        raise InputError(f"{source} has no {' or '.join(WEIGHT_FILES[::2])}: name the weights file")
    if file.suffix != ".json":
        return read_weights(file)
    tensors: Tensors = {}
    for name in sorted(set(read_json(file)["weight_map"].values())):
        shard = folder.fetch(name) if Path(name).name == name else None
        if shard is None:
            raise InputError(f"{source} lacks {name}, one of its shards: get the model again")
        tensors |= read_weights(shard)
    return tensors


def only_weights(folder: Path) -> Path:
    """The one weights file in a folder."""
    files = sorted(file for file in folder.glob("*") if file.suffix in WEIGHT_SUFFIXES)
    if len(files) != 1:
        raise InputError(
            f"{folder} is not a bundle, has no config.json of timm or transformers, and holds "
            f"{len(files)} weights files: name a model's folder or its weights file"
        )
    return files[0]


def read_weights(file: Path) -> Tensors:
    """Read tensors, from inside a training checkpoint and its wrappers if need be."""
    content = _load(file)
    while isinstance(content, Mapping) and (
        inner := next((key for key in _CONTAINERS if isinstance(content.get(key), Mapping)), None)
    ):
        content = content[inner]
    if not (
        content and isinstance(content, Mapping) and all(map(torch.is_tensor, content.values()))
    ):
        raise InputError(f"{file} holds no state dict: save it with torch.save(model.state_dict())")
    tensors = dict(content)
    while wrapper := next((w for w in _WRAPPERS if all(n.startswith(w) for n in tensors)), None):
        tensors = {name.removeprefix(wrapper): tensor for name, tensor in tensors.items()}
    return tensors


def _load(file: Path) -> Any:
    try:
        if file.suffix == ".safetensors":
            return safetensors.torch.load_file(file)
        # Training scripts often keep their parsed arguments, which are inert, beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{file} holds something other than weights, and reading that could run code: "
            "save it again with torch.save(model.state_dict())"
        ) from error
    except (
        safetensors.SafetensorError,
        RuntimeError,
        EOFError,
        LookupError,
        ValueError,
        struct.error,
    ) as error:
        raise InputError(f"{file} is damaged, or is not a weights file: get it again") from error
