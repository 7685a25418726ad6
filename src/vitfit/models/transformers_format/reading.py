"""A transformers checkpoint as a timm model."""

import re

import torch

from vitfit.errors import InputError
from vitfit.models.architecture import Tensors
from vitfit.models.checkpoint import Checkpoint
from vitfit.models.families import SUPPORTED
from vitfit.models.key_table import to_timm
from vitfit.models.timm_format import read_preprocessing
from vitfit.models.transformers_format.dialects import DIALECTS, Config
from vitfit.models.transformers_format.processor import read_processor
from vitfit.task import MULTILABEL

_OTHER_PARTS = re.compile(
    r"(decoder|lm_head|text_model|text_projection|pooler\.dense)\..*|logit_(scale|bias)"
)

SEVERAL_LABELS = "multi_label_classification"


def vision_config(config: Config, source: str) -> Config:
    """The config of the image model, which is one of two towers in CLIP and SigLIP."""
    kind = config["model_type"]
    if kind in ("clip", "siglip"):
        return {**config.get("vision_config", {}), "model_type": f"{kind}_vision_model"}
    if kind not in DIALECTS:
        raise InputError(f"{source} is a {kind!r} model, which is not supported: use {SUPPORTED}")
    return config


def read_transformers(
    config: Config, processor: Config, tensors: Tensors, source: str
) -> Checkpoint:
    vision = vision_config(config, source)
    dialect = DIALECTS[vision["model_type"]]
    unprefixed = {name.removeprefix(f"{dialect.base}."): t for name, t in tensors.items()}
    ours, rest = to_timm(unprefixed, dialect.rules)
    left_out = [name for name in rest if _OTHER_PARTS.fullmatch(name)]
    if "classifier.weight" in unprefixed and vision["model_type"] == "siglip_vision_model":
        # Its classifier reads the mean of the patches, and never runs the attention pooling.
        left_out += [name for name in ours if name.startswith("attn_pool.")]
    ours = {name: t for name, t in (ours | rest).items() if name not in left_out}
    _complete(ours)
    try:
        architecture = dialect.architecture(vision, ours)
    except KeyError as error:
        raise InputError(f"{source} lacks {error} (as timm names it): get it again") from error

    head = next((ours[n] for n in ("head.weight", "head.fc.weight", "fc.weight") if n in ours), ())
    names = {} if "visual_projection.weight" in tensors else config.get("id2label") or {}
    classes = 0 if "visual_projection.weight" in tensors else len(head)
    labels = [names.get(str(index), f"LABEL_{index}") for index in range(classes)]
    if "pretrained_cfg" in config:
        preprocessing = read_preprocessing(config["pretrained_cfg"])
    else:
        preprocessing = read_processor(processor, dialect.processor, architecture.args["in_chans"])
    if labels and config.get("problem_type") == SEVERAL_LABELS:
        preprocessing["task"] = MULTILABEL
    resizes_itself = processor and vision["model_type"].startswith("dinov2")
    run_at = preprocessing["size"] if resizes_itself else None
    architecture = architecture.with_args(num_classes=len(head))
    return Checkpoint(architecture, ours, preprocessing, labels, left_out, run_at)


def _complete(tensors: Tensors) -> None:
    """Add, in place, what timm's model has and transformers' does without."""
    if "head.weight" in tensors:
        weight = tensors["head.weight"]
        tensors.setdefault("head.bias", weight.new_zeros(len(weight)))
        if "dist_token" in tensors and "head_dist.weight" not in tensors:
            # timm averages two heads, so one that reads only the class token counts twice.
            for part in ("weight", "bias"):
                tensors[f"head_dist.{part}"] = torch.zeros_like(tensors[f"head.{part}"])
                tensors[f"head.{part}"] = 2 * tensors[f"head.{part}"]
    if "reg_token" in tensors and tensors["reg_token"].numel() == 0:
        del tensors["reg_token"]
