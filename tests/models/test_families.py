"""Each family against its own library, at its own size and on a rectangle."""

from copy import deepcopy

import pytest
import timm
import torch
import torchvision

import vitfit
from tests.checkpoints import (
    TIMM,
    TRANSFORMERS,
    assert_close,
    batch_of,
    randomised,
    save_timm,
    save_transformers,
    transformers_answer,
)
from vitfit.adaptation.resize import resize
from vitfit.bundle import staged_bundle
from vitfit.models.architecture import Architecture
from vitfit.models.checkpoint import Checkpoint
from vitfit.models.loading import load_model, mae_decoder, model_from
from vitfit.models.surgery import shortened, with_head
from vitfit.models.torchvision_format import from_torchvision
from vitfit.runtimes.saving import save_bundle

RECTANGLE = (56, 40)
HALVES = {"mean": [0.5], "std": [0.5]}


def through_a_bundle(model, path):
    with staged_bundle(path, overwrite=False) as folder:
        save_bundle(model, folder)
    return load_model(path)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers_family(name, tmp_path):
    # Its Swin remembers the first size that it sees, hence the copy below.
    theirs = save_transformers(name, tmp_path)
    ours = load_model(tmp_path)
    batch = batch_of((32, 32))
    assert_close(ours.module(batch), transformers_answer(deepcopy(theirs), batch))

    size = (72, 40) if name == "swin" else RECTANGLE
    resized = through_a_bundle(resize(ours, size, method="transformers"), tmp_path / "bundle")
    resizes_unasked = name.startswith(("dinov", "resnet", "beit"))
    options = {} if resizes_unasked else {"interpolate_pos_encoding": True}
    batch = batch_of(size)
    assert_close(resized.module(batch), transformers_answer(theirs, batch, **options))


@pytest.mark.parametrize("name", TIMM)
def test_timm_family(name, tmp_path):
    theirs = save_timm(name, tmp_path)
    ours = load_model(tmp_path)
    batch = batch_of((32, 32))
    assert_close(ours.module(batch), theirs(batch))

    resized = through_a_bundle(resize(ours, RECTANGLE, method="timm"), tmp_path / "bundle")
    if ours.contract.grid:
        theirs.set_input_size(img_size=RECTANGLE)
    batch = batch_of(RECTANGLE)
    assert_close(resized.module(batch), theirs(batch))
    reloaded = timm.create_model(f"local-dir:{tmp_path / 'bundle'}", pretrained=True).eval()
    assert_close(reloaded(batch), theirs(batch))


@pytest.mark.parametrize("name", TIMM)
def test_every_family_reads_and_learns_under_each_head(name, tmp_path):
    save_timm(name, tmp_path)
    source = shortened(resize(load_model(tmp_path), (64, 32)), 1)
    batch = batch_of((64, 32))
    for kind in ("plain", "patch", "none"):
        model = with_head(source, kind, "ab")
        logits, embedding, heatmap = map(model.read(batch).get, ("logits", "embedding", "heatmap"))
        features = model.features(batch)
        assert features.shape[2] == 2 * features.shape[3]
        assert_close(embedding if kind == "none" else logits, model.module(batch), 1e-5)
        if kind == "patch":
            assert heatmap.shape == (2, 2, *features.shape[2:])
        elif heatmap is not None:
            assert_close(heatmap.mean(dim=(2, 3)), logits, 1e-5)
        model.module(batch).sum().backward()
        assert next(model.blocks[-1].parameters()).grad is not None
    last, first = model.features(batch, layers=[-1, 0])
    assert_close(last, features, 1e-5)
    assert torch.equal(first, model.features(batch, layers=0))


@pytest.mark.parametrize("size", [(32, 32), (72, 40), (16, 56)])
def test_torchvision_swin(size):
    shape = {"embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "num_classes": 3}
    theirs = torchvision.models.SwinTransformer([4, 4], window_size=[4, 4], **shape)
    architecture = Architecture(name="swin_tiny_patch4_window7_224")
    architecture = architecture.with_args(img_size=32, in_chans=3, window_size=4, **shape)
    architecture, tensors = from_torchvision(architecture, randomised(theirs).state_dict())
    ours = model_from(Checkpoint(architecture, tensors, HALVES, "abc"), "swin")
    batch = batch_of(size)
    assert_close(resize(ours, size, method="torchvision").module(batch), theirs(batch))


def test_torchvision_vit():
    def build(side):
        return torchvision.models.VisionTransformer(side, 8, 2, 2, 32, 128, num_classes=3).eval()

    small, large = randomised(build(32)), build(56)
    architecture = Architecture(name="vit_base_patch16_224").with_args(
        img_size=32, patch_size=8, in_chans=3, embed_dim=32, depth=2, num_heads=2, num_classes=3
    )
    architecture, tensors = from_torchvision(architecture, small.state_dict())
    ours = model_from(Checkpoint(architecture, tensors, HALVES, "abc"), "vit")
    interpolate = torchvision.models.vision_transformer.interpolate_embeddings
    large.load_state_dict(interpolate(56, 8, small.state_dict()))
    batch = batch_of((56, 56))
    assert_close(resize(ours, 56, method="torchvision").module(batch), large(batch))


def test_mae_decoder_is_dropped_by_name_and_stays_reachable(tmp_path):
    from transformers import ViTMAEConfig, ViTMAEForPreTraining

    settings = TRANSFORMERS["mae"][2] | {"decoder_num_hidden_layers": 1, "decoder_hidden_size": 16}
    ViTMAEForPreTraining(ViTMAEConfig(**settings)).save_pretrained(tmp_path)
    model = vitfit.load(tmp_path)
    dropped = [name for name, fate in model.history[0].tensors.items() if fate == "dropped"]
    _, decoder = mae_decoder(tmp_path)
    assert decoder["decoder_blocks.0.attn.qkv.weight"].shape == (48, 16)
    assert len(decoder) == len(dropped) - 4  # Query, key and value are joined.
    assert mae_decoder("runs/model.pth") is None
