"""A folder that transformers loads by itself."""

import json
from pathlib import Path

import safetensors.torch

from vitfit import bundle
from vitfit.errors import InputError
from vitfit.models.equivalence import same_outputs
from vitfit.models.key_table import from_timm
from vitfit.models.loading import model_from
from vitfit.models.model import Model
from vitfit.models.timm_format import pretrained_cfg
from vitfit.models.transformers_format.dialects import DIALECTS
from vitfit.models.transformers_format.processor import PROCESSOR_FILE, processor_config
from vitfit.models.transformers_format.reading import SEVERAL_LABELS, read_transformers
from vitfit.models.transformers_format.targets import cannot_hold, target_for
from vitfit.progress import log
from vitfit.task import MULTILABEL

_OUTSIDE_THE_BASE = ("classifier", "cls_classifier", "distillation_classifier", "visual_projection")


def write_transformers(model: Model, folder: Path) -> None:
    target, contract = target_for(model), model.contract
    dialect = DIALECTS[target.kind]
    tensors, unplaced = from_timm(target.tensors, (*target.first_rules, *dialect.rules))
    if unplaced:
        raise cannot_hold(f"its {target.kind} model has no place for {next(iter(unplaced))}")
    tensors |= target.extra_tensors
    if any(name.startswith(_OUTSIDE_THE_BASE) for name in tensors):
        tensors = {
            name if name.startswith(_OUTSIDE_THE_BASE) else f"{dialect.base}.{name}": tensor
            for name, tensor in tensors.items()
        }
    config = {"model_type": target.kind, "architectures": [target.model_class], **target.config}
    if contract.labels:
        config["id2label"] = {str(index): label for index, label in enumerate(contract.labels)}
        config["label2id"] = {label: index for index, label in enumerate(contract.labels)}
    if contract.task == MULTILABEL:
        config["problem_type"] = SEVERAL_LABELS
    processor = processor_config(contract)
    if contract.crop != "stretch":
        # Its own processors cannot pad, or crop to a rectangle, as the contract does, and may put
        # a square crop one pixel off. For a config with this entry it wraps timm's transform.
        config |= {
            "pretrained_cfg": pretrained_cfg(contract),
            "image_processor_type": "TimmWrapperImageProcessor",
        }
        log.warning(
            "to match --crop %s exactly, AutoImageProcessor will need timm installed; a model "
            "made with --crop stretch does without it",
            contract.crop,
        )
    try:
        checkpoint = read_transformers(config, processor or {}, tensors, "the export")
        reloaded = model_from(checkpoint, "the export")
    except InputError as error:
        raise cannot_hold(f"its {target.kind} model is built differently") from error
    if not same_outputs(model.module, reloaded.module, contract):
        raise cannot_hold(f"its {target.kind} model would give other answers")
    safetensors.torch.save_file(tensors, folder / bundle.WEIGHTS, metadata={"format": "pt"})
    for name, content in ((bundle.CONFIG, config), (PROCESSOR_FILE, processor)):
        if content:
            (folder / name).write_text(json.dumps(content, indent=1), encoding="utf-8")
