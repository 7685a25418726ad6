"""Tiny random models, for every package's tests."""

import torch

from vitfit.bundle import Step, open_bundle, staged_bundle
from vitfit.geometry import parse_size
from vitfit.models.architecture import Architecture
from vitfit.models.checkpoint import Checkpoint
from vitfit.models.loading import model_from
from vitfit.models.surgery import with_head
from vitfit.runtime import ONNX
from vitfit.runtimes.saving import save_bundle

LABELS = ("clean", "hole", "stain")


def random_tensors(module, seed=0):
    """Weights that are large enough for every tensor, and the image, to move the outputs."""
    generator = torch.Generator().manual_seed(seed)
    tensors = {}
    for name, slot in module.state_dict().items():
        noise = torch.randn(slot.shape, generator=generator)
        if not slot.is_floating_point():
            tensors[name] = torch.zeros(slot.shape, dtype=slot.dtype) if slot.is_meta else slot
        elif slot.ndim > 1 and name.endswith("weight"):
            tensors[name] = noise / slot[0].numel() ** 0.5
        elif slot.ndim == 1 and not name.endswith(("bias", "mean")):
            tensors[name] = 1 + 0.1 * noise
        else:
            tensors[name] = (0.1 if slot.ndim == 1 else 0.5) * noise
    return tensors


def tiny_model(
    size=(32, 48),
    patch=8,
    labels=LABELS,
    head="plain",
    seed=0,
    name="vit_tiny_patch16_224",
    **args,
):
    """A two-block ViT whose head is marked as trained. `args` go to timm, as in depth=4."""
    size, labels = parse_size(size), () if head == "none" else tuple(labels)
    shape = {"img_size": size, "patch_size": patch, "embed_dim": 32, "depth": 2, "num_heads": 2}
    architecture = Architecture(name=name).with_args(
        **{**shape, "in_chans": 3, "num_classes": len(labels), **args}
    )
    channels = architecture.args["in_chans"]
    preprocessing = {"size": size, "mean": (0.5,) * channels, "std": (0.25,) * channels}
    tensors = random_tensors(architecture.skeleton(), seed)
    model = model_from(Checkpoint(architecture, tensors, preprocessing, labels), "tiny")
    if head != "patch":
        return model
    model = with_head(model, "patch", labels)
    evidence = model.module.patch_head.evidence
    evidence.load_state_dict(random_tensors(evidence, seed))
    return model.recorded(Step(action="train"), head_trained=True)


def tiny_bundle(path, *args, graph=False, **kwargs):
    """Save `tiny_model(...)` at `path`, with a float serving graph if asked."""
    model = tiny_model(*args, **kwargs)
    with staged_bundle(path, overwrite=False) as folder:
        save_bundle(model, folder, ONNX.build(model) if graph else None)
    return open_bundle(path).path
