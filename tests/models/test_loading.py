"""Checkpoints as people have them, and every way in which one can be unusable."""

import json
import pickle
from argparse import Namespace

import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers as hf

import vitfit
from tests.checkpoints import (
    assert_close,
    batch_of,
    randomised,
    save_transformers,
    transformers_answer,
)
from vitfit import InputError
from vitfit.adaptation.resize import resize
from vitfit.models.surgery import with_head

ARCH = "test_vit"
STATED = {"arch": ARCH, "from_size": "32x48", "mean": "0.5", "std": "0.2, 0.3, 0.4"}


@pytest.fixture(scope="module")
def own_model():
    return randomised(timm.create_model(ARCH, img_size=(32, 48), num_classes=2, depth=6))


@pytest.mark.parametrize("container", [None, "state_dict", "model"])
def test_someones_own_weights(own_model, container, tmp_path):
    tensors = {f"module.{name}": tensor for name, tensor in own_model.state_dict().items()}
    saved = {container: tensors, "epoch": 3, "args": Namespace(lr=1)} if container else tensors
    torch.save(saved, tmp_path / "model.pth")
    (tmp_path / "names.txt").write_bytes("\ufeffcat, tabby\r\ndog\r\n".encode())
    model = vitfit.load(tmp_path / "model.pth", **STATED, from_labels=str(tmp_path / "names.txt"))
    assert_close(model.module(batch_of((32, 48))), own_model(batch_of((32, 48))))
    assert model.contract.labels == ("cat, tabby", "dog")
    assert (model.contract.grid, model.contract.mean) == ((2, 3), (0.5,) * 3)


def test_mean_and_std_describe_bare_weights_and_renormalise_any_other(own_model, tmp_path):
    torch.save(own_model.state_dict(), tmp_path / "model.pth")
    grey = vitfit.transfer(tmp_path / "model.pth", tmp_path / "a", channels=1, **STATED).bundle
    assert grey.contract.std == (0.3,)
    again = vitfit.transfer(grey.path / "model.safetensors", tmp_path / "b", std=0.6).bundle
    batch = batch_of((32, 48), channels=1)
    assert_close(vitfit.load(again.path).module(batch / 2), vitfit.load(grey.path).module(batch))
    assert again.manifest.history[: len(grey.manifest.history)] == grey.manifest.history
    with pytest.raises(InputError, match="states its own normalisation"):
        vitfit.load(grey.path, std=0.6)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"arch": None}, "pass --arch"),
        ({"arch": "vit_teeny"}, "unknown"),
        ({"arch": "resnet18"}, "check --arch"),
        ({"arch": "mixer_s32_224"}, "mixer_s32_224 .* is not supported"),
        ({"from_size": None}, "pass --from-size"),
        ({"from_size": "48x48"}, "wrong shape: pos_embed"),
        ({"from_size": "33x48"}, "32 or 48"),
        ({"mean": None}, "pass --mean and --std"),
        ({"mean": "0.5,0.5"}, "3 values"),
        ({"std": "58,57,57"}, "divide"),
        ({"from_labels": "a,b,c"}, "names 3 classes"),
    ],
)
def test_nothing_about_bare_weights_is_guessed(own_model, change, words, tmp_path):
    safetensors.torch.save_file(own_model.state_dict(), tmp_path / "own.safetensors")
    with pytest.raises(InputError, match=words):
        vitfit.load(tmp_path / "own.safetensors", **STATED | change)


def test_a_published_torchvision_file_brings_its_preprocessing_and_labels(tmp_path):
    theirs = torchvision.models.resnet18().eval()
    torch.save(theirs.state_dict(), tmp_path / "resnet18-f37072fd.pth")
    model = vitfit.load(tmp_path / "resnet18-f37072fd.pth")
    assert (model.contract.crop_fraction, model.contract.labels[1]) == (0.875, "goldfish")
    assert len(set(model.contract.labels)) == 1000
    assert_close(model.module(batch_of((40, 64))), theirs(batch_of((40, 64))))


@pytest.mark.parametrize("name", ["vit", "dinov2 swiglu", "beit", "swin", "dinov3"])
def test_a_state_dict_from_transformers_with_its_config_elsewhere(name, tmp_path):
    theirs = save_transformers(name, tmp_path / "base")
    torch.save(theirs.state_dict(), tmp_path / "model.pth")
    model = vitfit.load(tmp_path / "model.pth", arch=str(tmp_path / "base"))
    batch = batch_of((32, 32))
    assert_close(model.module(batch), transformers_answer(theirs, batch))


class _Payload:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return open, (str(self.file), "w")


def test_a_pickle_runs_no_code_and_damage_is_named(tmp_path):
    torch.save({"weight": _Payload(tmp_path / "ran")}, tmp_path / "bad.pth")
    with pytest.raises(InputError, match="could run code"):
        vitfit.load(tmp_path / "bad.pth", **STATED)
    assert not (tmp_path / "ran").exists()
    contents = (b"", b"version https://git-lfs", b"PK\x03\x04 cut", pickle.dumps([1], protocol=2))
    for content in contents:
        for name in ("bad.pth", "bad.safetensors"):
            (tmp_path / name).write_bytes(content)
            with pytest.raises(InputError, match=name):
                vitfit.load(tmp_path / name, **STATED)


def test_a_missing_or_unused_tensor_is_named(tmp_path):
    save_transformers("vit", tmp_path)
    tensors = safetensors.torch.load_file(tmp_path / "model.safetensors")
    tensors["vit.adapter.weight"] = tensors.pop("vit.layernorm.weight")
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"missing: norm.weight; unused: adapter.weight"):
        vitfit.load(tmp_path)


def test_a_classifier_of_several_layers_is_not_replaced(tmp_path):
    torch.save(timm.create_model("repvit_m0_9", num_classes=0).state_dict(), tmp_path / "m.pth")
    model = vitfit.load(tmp_path / "m.pth", **STATED | {"arch": "repvit_m0_9"})
    with pytest.raises(InputError, match="--head patch"):
        with_head(model, "plain", ["a", "b"])
    assert with_head(model, "patch", ["a", "b"]).module(batch_of((32, 48))).shape[1] == 2


def test_an_unknown_family_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "levit", "auto_map": {}}))
    with pytest.raises(InputError, match="'levit' model, which is not supported"):
        vitfit.load(tmp_path)


def test_dinov2_runs_at_its_processors_size_and_resizes_from_its_own_table(tmp_path):
    theirs = save_transformers("dinov2", tmp_path, image_size=24)
    settings = {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}}
    hf.BitImageProcessor(**settings, image_mean=[0.1, 0.2, 0.3]).save_pretrained(tmp_path)
    model = vitfit.load(tmp_path)
    assert (model.contract.grid, model.contract.crop_fraction) == ((2, 2), 0.8)
    assert model.contract.mean == (0.1, 0.2, 0.3)
    for each in (model, resize(model, 24), resize(model, (40, 16))):
        batch = batch_of(each.contract.size)
        assert_close(each.module(batch), transformers_answer(theirs, batch))
