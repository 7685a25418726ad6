"""From whatever names a model to a `Model`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import ValidationError

from vitfit import bundle
from vitfit.bundle import Bundle, Fate, Manifest, Step
from vitfit.contract import Contract
from vitfit.errors import InputError
from vitfit.geometry import Size, grid_of
from vitfit.models.architecture import Tensors
from vitfit.models.assembly import assemble, default_order, narrow_types, structure_of
from vitfit.models.bare_weights import Description, read_bare
from vitfit.models.checkpoint import Checkpoint
from vitfit.models.files import (
    Folder,
    LocalFolder,
    folder_weights,
    only_weights,
    read_json,
    read_weights,
)
from vitfit.models.hub import HubFolder
from vitfit.models.key_table import to_timm
from vitfit.models.model import Model
from vitfit.models.position_embedding import PositionEmbedding
from vitfit.models.source import check_source, names_a_repository
from vitfit.models.timm_format import architecture_in, read_timm
from vitfit.models.transformers_format.keys import MAE_DECODER
from vitfit.models.transformers_format.processor import PROCESSOR_FILE
from vitfit.models.transformers_format.reading import read_transformers, vision_config
from vitfit.progress import log
from vitfit.runtime import PYTORCH, RUNTIMES, ReadFile

_REWRITTEN = {bundle.CONFIG} | {
    name for each in RUNTIMES for name in (each.file, each.reference_file, each.familiarity_file)
} - {PYTORCH.familiarity_file}


def load_model(model: str | Path | Bundle | Model, description: Description | None = None) -> Model:
    """Load a bundle, a hub model, a checkpoint folder or a weights file.

    A normalisation in the `description` is used only where the checkpoint states none.
    """
    description = description or Description()
    if isinstance(model, str | Path) and Path(model).name == bundle.WEIGHTS:
        # Only the manifest says whether the head is trained, or the channels are BGR.
        model = Path(model).parent if bundle.is_bundle(Path(model).parent) else model
    if isinstance(model, str | Path) and not bundle.is_bundle(model):
        with _faults_of(str(model)):
            return model_from(*_read(str(model), description))
    if description.arch or description.size or description.labels:
        raise InputError("a bundle describes itself: leave out --arch, --from-size, --from-labels")
    if isinstance(model, Model):
        return model
    return _from_bundle(model if isinstance(model, Bundle) else bundle.open_bundle(model))


def model_from(checkpoint: Checkpoint, source: str, revision: str | None = None) -> Model:
    checkpoint = checkpoint.tidied()
    architecture, tensors = checkpoint.architecture, checkpoint.tensors
    head: bundle.HeadKind = "plain" if checkpoint.labels else "none"
    module = assemble(architecture, tensors, head, source)
    channels = architecture.args["in_chans"]
    fields = checkpoint.preprocessing | structure_of(module)
    fields |= {key: [*fields[key]] * channels for key in ("mean", "std") if len(fields[key]) == 1}
    contract = Contract(
        **fields,
        channels=channels,
        channel_order=default_order(channels),
        labels=tuple(checkpoint.labels),
    )
    model = Model(module, architecture, contract, head, head == "plain")
    fates: dict[str, Fate] = dict.fromkeys(checkpoint.left_out, "dropped")
    fates.update(dict.fromkeys(tensors, "copied"))
    step = Step(
        action="load",
        source=source,
        revision=revision,
        new_grid=contract.grid,
        new_patch=contract.patch,
        position_revision=model.position_revision,
        tensors=fates,
    )
    model = replace(model, history=(step,), stored_as=narrow_types(tensors))
    size = checkpoint.run_at or contract.size
    return model if size == contract.size else _run_at(model, size)


def _run_at(model: Model, size: Size) -> Model:
    """The model as transformers runs it on what its processor gives it."""
    contract, tensors = model.contract, model.tensors()
    assert contract.grid and contract.patch
    finest = PositionEmbedding(tensors["pos_embed"], contract.grid, contract.prefix)
    table = finest.resized(grid_of(size, contract.patch), "transformers")
    return model.rebuilt(
        "resize",
        tensors | {"pos_embed": table},
        {"pos_embed": "resampled"},
        details={"reason": "the size that its image processor gives"},
        architecture=model.architecture.with_args(img_size=size),
        contract=contract.changed(convention="transformers"),
        finest_positions=finest,
    )


def mae_decoder(source: str | Path) -> tuple[dict[str, Any], Tensors] | None:
    """The config and decoder of a transformers MAE checkpoint; None if `source` has no decoder.

    The tensors are named as in MAE's own code: `mask_token`, `decoder_embed`, `decoder_pos_embed`,
    `decoder_blocks` (timm blocks), `decoder_norm` and `decoder_pred`.
    """
    if not Path(source).is_dir() and not names_a_repository(str(source)):
        return None
    folder = _folder(str(source))
    config = _config(folder)
    if not config or config.get("model_type") != "vit_mae":
        return None
    decoder, _ = to_timm(folder_weights(folder, str(source)), MAE_DECODER)
    return (config, decoder) if decoder else None


def _read(source: str, description: Description) -> tuple[Checkpoint, str, str | None]:
    path, arch = Path(source), description.arch
    file = path if path.is_file() else None
    folder = LocalFolder(path.parent) if file else _folder(source)
    if arch and "/" in arch and not arch.startswith("timm/"):
        # Someone's own weights for a model that is described elsewhere.
        file, folder = file or only_weights(path), _folder(arch)
    elif (arch or not _config(folder)) and path.exists():
        file = file or only_weights(path)
        return read_bare(file, description), source, bundle.checksum(file)
    config = _config(folder)
    if not config:
        raise InputError(f"{arch or source} has no config.json of timm or transformers")
    if "model_type" in config and "architecture" not in config:
        vision_config(config, source)  # Refuse it before the download.
    tensors = read_weights(file) if file else folder_weights(folder, source)
    checkpoint = _described(config, folder, tensors, description, source)
    return checkpoint, source, bundle.checksum(file) if file else folder.revision


def _described(
    config: dict[str, Any], folder: Folder, tensors: Tensors, description: Description, source: str
) -> Checkpoint:
    if "architecture" in config:
        checkpoint = read_timm(config, tensors)
    else:
        file = None if "pretrained_cfg" in config else folder.fetch(PROCESSOR_FILE)
        checkpoint = read_transformers(config, read_json(file) if file else {}, tensors, source)
        if not file and "pretrained_cfg" not in config:
            stated = checkpoint.preprocessing | description.preprocessing()
            checkpoint = replace(checkpoint, preprocessing=stated)
            if not (description.mean and description.std):
                log.warning(
                    "%s has no %s, so the usual normalisation of its kind is used (mean %s, "
                    "std %s): pass --mean and --std if it was trained with another",
                    *(source, PROCESSOR_FILE, stated["mean"], stated["std"]),
                )
    return checkpoint.restated(description.size, description.labels)


def _config(folder: Folder) -> dict[str, Any] | None:
    file = folder.fetch(bundle.CONFIG)
    config = read_json(file) if file else {}
    return config if config.keys() & {"architecture", "model_type"} else None


def _folder(source: str) -> Folder:
    check_source(source)
    return LocalFolder(Path(source)) if Path(source).exists() else HubFolder(source)


@contextmanager
def _faults_of(source: str) -> Iterator[None]:
    """Turn a config that lacks a setting, or has one of the wrong kind, into one line."""
    try:
        yield
    except InputError:
        raise
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"the settings of {source} do not agree: {reason}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the config of {source} cannot be understood ({error!r})") from error


def model_in_files(read: ReadFile, manifest: Manifest, name: str) -> Model:
    """The model in a bundle's weights and config, without its attachments."""
    architecture = architecture_in(json.loads(read(bundle.CONFIG)))
    tensors = safetensors.torch.load(read(bundle.WEIGHTS))
    return Model(
        assemble(architecture, tensors, manifest.head, name),
        architecture,
        manifest.contract,
        manifest.head,
        manifest.head_trained,
        manifest.history,
        stored_as=narrow_types(tensors),
    )


def _from_bundle(source: Bundle) -> Model:
    kept = [name for name in source.manifest.checksums if name not in _REWRITTEN]
    model = model_in_files(source.read, source.manifest, str(source.path))
    return replace(model, attachments={name: source.read(name) for name in kept})
