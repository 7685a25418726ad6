"""One model gives one answer, and its figures mean what a user takes them to mean."""

import csv
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import vitfit
from tests.marks import draw_marks
from tests.pictures import scene
from vitfit.compression import candidates, search
from vitfit.runtimes.pytorch import session as torch_backend
from vitfit.training.budget import Budget


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def trained(pretrained, marks, tmp_path_factory):
    output = tmp_path_factory.mktemp("trained") / "model"
    options = {"size": "64x96", "head": "patch", "min_recall": {"hole": 0.99}}
    vitfit.train(pretrained, marks, output, group="sheet", steps=60, **options)
    return output


@pytest.fixture(scope="module")
def damaged_by_compression(trained, marks, tmp_path_factory):
    """A bundle whose search chose a file with far less evidence for holes than its weights have."""
    real, output = candidates.export_graph, tmp_path_factory.mktemp("compressed") / "model"

    def blunted(module, read, contract):
        def changed(batch):
            outputs = read(batch)
            return outputs | {"logits": outputs["logits"] - torch.tensor([0.0, 12.0, 0.0])}

        return real(module, changed, contract)

    def merged(self):
        return self.builder.attempt(search.CompressionConfig(share=0.99))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidates, "export_graph", blunted)
        patch.setattr(search._Search, "choose", merged)
        vitfit.optimize(trained, output, data=marks, group="sheet")
    return output


@pytest.fixture
def gpu(monkeypatch):
    """`--device cuda` runs the weights, as it does on a GPU, but on the processor."""
    monkeypatch.setattr(torch_backend, "torch_device", lambda device: torch.device("cpu"))


def rare_holes(folder, good, holes, seed=0, side=10):
    table = draw_marks(folder, objects=good, seed=seed, size=(32, 48), side=side)
    with table.open() as file:
        rows = [row[:2] for row in csv.reader(file)]
    kept = [row for row in rows if row[1] == "clean"] + [r for r in rows if r[1] == "hole"][:holes]
    table.write_text("\n".join(map(",".join, [rows[0], *kept])))
    return table


def test_thresholds_and_confidence_are_those_of_the_serving_file(damaged_by_compression, marks):
    holes = sorted(marks.parent.glob("images/1-*-hole.png"))
    answers = vitfit.Predictor(damaged_by_compression).predict(holes)
    assert np.mean([answer.label == "hole" for answer in answers]) > 0.8
    assert np.median([answer.confidence for answer in answers]) > 0.4


def test_a_verdict_holds_for_the_file_that_it_scored(
    cli, gpu, damaged_by_compression, marks, tmp_path
):
    model = shutil.copytree(damaged_by_compression, tmp_path / "model")
    vitfit.release.promote(shutil.copytree(model, tmp_path / "live"), force="in use")
    vitfit.transfer(model, "other", size="8x8")
    vitfit.release.promote("other", force="in use")
    options = {"group": "sheet", "min_recall": {"hole": 0.5}, "margin": 50}
    on_gpu = vitfit.gate(model, "live", marks.with_name("test.csv"), device="cuda", **options)
    assert on_gpu.passed and cli("release", "promote", model).status == 2
    assert on_gpu.verdict.serving_file == "model.safetensors" and "PyTorch" in on_gpu.verdict.engine
    assert vitfit.gate(model, "live", marks.with_name("test.csv"), **options).passed
    assert cli("release", "promote", model).status == 0


def test_a_gpu_gives_the_bundles_answers_until_its_weights_have_passed(
    gpu, damaged_by_compression, marks, tmp_path
):
    model = shutil.copytree(damaged_by_compression, tmp_path / "model")
    images = sorted(marks.parent.glob("images/1-1-*.png"))
    served = vitfit.Predictor(model).predict(images)
    assert vitfit.Predictor(model, device="cuda").predict(images) == served
    options = {"group": "sheet", "min_recall": {"hole": 0.5}, "device": "cuda"}
    assert vitfit.gate(model, model, marks.with_name("test.csv"), **options).passed
    assert vitfit.Predictor(model, device="cuda").predict(images) != served


@pytest.mark.parametrize("bundle", ["trained", "damaged_by_compression"])
def test_a_dead_camera_passes_nothing(cli, request, bundle, marks, tmp_path):
    frames = {
        "black": Image.new("RGB", (96, 64)),
        "grey": Image.new("RGB", (96, 64), (190,) * 3),
        "dot": Image.new("RGB", (1, 1), (190,) * 3),
        "other": scene(0),
    }
    for name, frame in frames.items():
        frame.save(tmp_path / f"{name}.png")
    model = request.getfixturevalue(bundle)
    answers = cli("predict", model, *(f"{name}.png" for name in frames), "--json").json
    assert [answer["label"] for answer in answers] == ["unfamiliar"] * 4
    usual = vitfit.Predictor(model).predict(sorted(marks.parent.glob("images/1-*.png")))
    assert not any(answer.unfamiliar for answer in usual)


def test_confidence_counts_how_rare_a_defect_is(pretrained, tmp_path):
    # Marks of two pixels are often missed, so many answers are unsure.
    vitfit.train(
        pretrained, rare_holes(tmp_path, 600, 30, side=1), "out", unfreeze="none", head="plain"
    )
    test = rare_holes(tmp_path / "test", 600, 30, seed=1, side=1)
    (scored,) = vitfit.eval("out", test).models
    answers = vitfit.Predictor("out").predict(
        [test.parent / row.split(",")[0] for row in test.read_text().split()[1:]]
    )
    flagged = [answer for answer in answers if answer.label == "hole"]
    right = np.mean([answer.path.stem.endswith("hole") for answer in flagged])
    assert abs(np.mean([answer.confidence for answer in flagged]) - right) < 0.15
    assert min(part.score.value for part in scored.classes) > 20


def test_a_short_time_leaves_no_validation_image_out(pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr(Budget, "images", lambda *_, **__: 16)
    data = draw_marks(tmp_path, objects=60, size=(32, 48))
    vitfit.train(pretrained, data, "out", group="sheet", steps=1, min_recall={"hole": 0.8})
    assert vitfit.load("out").history[-1].details["validation_images"] == 36


def test_five_defects_are_cross_validated(cli, pretrained, tmp_path):
    done = cli("train", pretrained, rare_holes(tmp_path, 60, 5), "-o", "out", "--steps", 2)
    found = re.search(r"5-fold cross-validation \(95% interval (\S+) to (\S+), from 65 ", done.out)
    assert found and float(found[2]) - float(found[1]) > 10


def test_steps_that_the_time_cut_short_are_said(cli, pretrained, marks, monkeypatch):
    real = Budget.limits
    monkeypatch.setattr(Budget, "limits", lambda *args: (real(*args)[0], 1e-6))
    done = cli(
        "train", pretrained, marks, "-o", "out", "--group", "sheet", "--steps", 150, "--time", "9m"
    )
    assert "3 of its 150 steps" in done.err
