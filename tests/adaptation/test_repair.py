import numpy as np
import pytest
import torch
from PIL import Image

import vitfit
from tests.checkpoints import assert_close, batch_of, save_timm
from tests.tiny import tiny_bundle, tiny_model
from vitfit.adaptation.adjustments import Adjustments
from vitfit.adaptation.distillation import ResizedStudent
from vitfit.adaptation.kernel import narrowed
from vitfit.adaptation.repair import DISTILLED, PLAIN, findings_of, repair
from vitfit.adaptation.resize import resize
from vitfit.geometry import Grid


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for index in range(48):
        blobs = Image.fromarray(random.integers(0, 256, (2, 3, 3), np.uint8))
        blobs.resize((60, 40), Image.Resampling.BICUBIC).save(folder / f"{index}.png")
    return sorted(folder.iterdir())


@pytest.mark.parametrize("head", ["plain", "patch", "none"])
def test_repair_brings_a_model_closer_and_leaves_an_ordinary_checkpoint(head, photos):
    source = tiny_model(head=head)
    before = source.module(batch_of((32, 48)))
    resized = resize(source, (16, 24))
    repaired = repair(source, resized, photos, steps=40)
    findings = findings_of(repaired)
    assert findings.chosen.startswith(DISTILLED)
    assert (findings.held_out, findings.learned_from) == (16, 32)
    assert findings.after.distance < 0.9 * findings.before.distance
    assert (findings.after.patches is not None) == (head == "none")
    shapes = [{n: t.shape for n, t in each.tensors().items()} for each in (repaired, resized)]
    assert shapes[0] == shapes[1]
    assert torch.equal(source.module(batch_of((32, 48))), before)
    assert torch.equal(repaired.tensors()["pos_embed"][0, 0], source.tensors()["pos_embed"][0, 0])


def test_the_same_seed_gives_the_same_weights(photos):
    source = tiny_model()
    first, second = (repair(source, resize(source, 24), photos, steps=8) for _ in range(2))
    assert findings_of(first) == findings_of(second)
    assert all(map(torch.equal, first.tensors().values(), second.tensors().values()))


def test_nothing_worse_than_the_plain_resize_comes_back(photos, monkeypatch):
    loss = ResizedStudent.loss
    monkeypatch.setattr(ResizedStudent, "loss", lambda *sides: -loss(*sides))
    source = tiny_model()
    spoiled = resize(source, (48, 64))
    spoiled.tensors()["norm.weight"].neg_()
    repaired = repair(source, spoiled, photos, steps=20)
    findings = findings_of(repaired)
    assert findings.candidates[DISTILLED].distance > findings.before.distance
    assert findings.chosen == PLAIN
    plain = resize(source, (48, 64), method="timm")
    assert all(map(torch.equal, repaired.tensors().values(), plain.tensors().values()))


@pytest.mark.parametrize(
    "name", ["deit distilled", "siglip", "beit", "eva02 unfused", "dinov3", "swin"]
)
def test_every_family_can_be_repaired(name, photos, tmp_path):
    save_timm(name, tmp_path)
    source = vitfit.load(tmp_path)
    resized = resize(source, (24, 40))
    for tensor_name, tensor in Adjustments(resized, shift_vectors=True)(resized.tensors()).items():
        assert torch.equal(tensor, resized.tensors()[tensor_name])
    candidates = findings_of(repair(source, resized, photos, steps=2)).candidates
    assert [*candidates.values()].count(candidates[DISTILLED]) == 1


def test_a_narrowed_kernel_keeps_flat_colour_and_leaves_a_growing_axis_alone():
    kernel = batch_of((8, 12))
    result = narrowed(kernel, Grid(4, 4), Grid(2, 8))
    assert_close(result.sum(dim=2), kernel.sum(dim=2))
    assert result[:, :, 0].norm() < kernel[:, :, 0].norm() / 2


def test_transfer_prints_agreement_before_and_after(cli, photos, tmp_path):
    source, folder = tiny_bundle(tmp_path / "a"), photos[0].parent
    arguments = ("transfer", source, "-o", tmp_path / "b", "--size", "16x24", "--overwrite")
    shown = cli(*arguments, "--images", folder, "--steps", 4, "--channels", 1, "--labels", "x,y")
    assert shown.status == 0
    for words in (PLAIN, "same label", "chosen", "16 high x 24 wide", "--patch 4", "not trained"):
        assert words in shown.out
    assert "unchecked" not in shown.out
    assert "unchecked" in cli(*arguments).out
    stored = cli("inspect", tmp_path / "b", "--verify", "--json").json["fixed_image"]
    assert (stored["before"]["size"], stored["after"]["size"]) == ([32, 48], [16, 24])


def test_a_named_method_is_measured_and_not_repaired(photos, tmp_path):
    source = tiny_bundle(tmp_path / "a")
    result = vitfit.transfer(source, tmp_path / "b", size=24, method="transformers", images=photos)
    expected = resize(vitfit.load(source), 24, method="transformers")
    assert len(result.findings.candidates) == 1
    assert torch.equal(
        vitfit.load(tmp_path / "b").module(x := batch_of((24, 24))), expected.module(x)
    )


def test_a_few_images_choose_but_do_not_teach(photos):
    source = tiny_model()
    findings = findings_of(repair(source, resize(source, 24), photos[:3]))
    assert (findings.held_out, findings.steps) == (3, 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--size", "30"), "24 or 32"),
        (("--size", "big"), "not a size"),
        (("--labels", "a,,b"), "empty name"),
        (("--labels", "a,b,a"), "twice"),
        (("--images", "absent.jpg"), "absent.jpg"),
        (("--steps", "5"), "needs --images"),
        (("--arch", "resnet18"), "describes itself"),
    ],
)
def test_bad_input_writes_nothing(arguments, words, cli, tmp_path):
    result = cli("transfer", tiny_bundle(tmp_path / "a"), "-o", tmp_path / "b", *arguments)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert words in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
