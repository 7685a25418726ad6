"""Finding a model's shape without torch, and without downloading its weights."""

import json
from dataclasses import replace
from pathlib import Path

from vitfit.costing.arithmetic import Shape
from vitfit.costing.shapes import (
    TensorShapes,
    processor_size,
    read_tensor_shapes,
    timm_shape,
    transformers_shape,
)
from vitfit.errors import InputError

_CONFIG, _PROCESSOR, _WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
_MEND = "make it a bundle with vitfit transfer, and cost that"


def read_shape(model: str | Path, *, download: bool = True) -> Shape:
    """The shape of a bundle, a checkpoint's folder or weights file, or a Hugging Face id."""
    path = Path(model)

    def beside(name: str) -> Path | None:
        if not path.exists():
            return _cached(str(model), name) or (_fetched(str(model), name) if download else None)
        file = (path if path.is_dir() else path.parent) / name
        return file if file.is_file() else None

    config_file = beside(_CONFIG)
    if config_file is None:
        raise InputError(f"{model} has no {_CONFIG} to give its shape: {_MEND}")
    weights = path if path.is_file() else config_file.with_name(_WEIGHTS)
    try:
        config = json.loads(config_file.read_bytes())
        if "architecture" not in config:
            shape = transformers_shape(config)
            # DINOv2's config states its largest table, and it runs at its processor's size.
            resizes = config["model_type"].startswith("dinov2") and "pretrained_cfg" not in config
            if resizes and (processor := beside(_PROCESSOR)):
                return replace(shape, size=processor_size(json.loads(processor.read_bytes())))
            return shape
        if weights.is_file() and weights.suffix == ".safetensors":
            return timm_shape(config, read_tensor_shapes(weights))
        if path.exists() or not download:
            raise InputError(f"{model} has no {_WEIGHTS} to give its shape: {_MEND}")
        return timm_shape(config, _remote_shapes(str(model), config_file.parent.name))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{model} is damaged, or is no timm or transformers model ({error!r}): get it again"
        ) from error


def _fetched(repository: str, name: str) -> Path | None:
    from vitfit.models.hub import HubFolder
    from vitfit.models.source import check_source

    check_source(repository)
    return HubFolder(repository).fetch(name)


def _cached(repository: str, name: str) -> Path | None:
    """Follow the cache's documented layout: the library's own look-up imports an HTTP client."""
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    if not (folder / "refs" / "main").is_file():
        return None
    file = folder / "snapshots" / (folder / "refs" / "main").read_text().strip() / name
    return file if file.is_file() else None


def _remote_shapes(repository: str, revision: str) -> TensorShapes:
    import httpx2
    from huggingface_hub import errors, parse_safetensors_file_metadata

    try:
        header = parse_safetensors_file_metadata(repository, _WEIGHTS, revision=revision)
    except (httpx2.HTTPError, errors.OfflineModeIsEnabled, errors.SafetensorsParsingError) as error:
        raise InputError(
            f"the header of {repository}'s {_WEIGHTS} could not be fetched: check the network, "
            f"or {_MEND}"
        ) from error
    return {name: tensor.shape for name, tensor in header.tensors.items()}
