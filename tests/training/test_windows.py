"""Marks train a model of windows, and the gate asks whether a model needs the defect."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

import vitfit
from vitfit.data.dataset import read_dataset
from vitfit.training.windows.scale import is_marked, scale_for

INKS = {"clean": None, "hole": (200, 0, 0), "stain": (0, 0, 200)}
SIZE = (160, 272)


def draw(folder, name, objects, seed=0, *, side=12, tint=0, boxed=1.0):
    """Drawn paper with one boxed blot. A `tint` also colours the whole of a defective sheet."""
    random, rows = np.random.default_rng(seed), []
    for number in range(objects):
        for label, ink in INKS.items():
            tones = random.integers(150, 200, (SIZE[0] // 8, SIZE[1] // 8, 1))
            pixels = np.kron(tones, np.ones((8, 8, 3))) + random.normal(0, 3, (*SIZE, 3))
            box = [""] * 4
            if ink:
                pixels[..., 1] += tint
                pixels[..., 2] += tint * (label == "stain")
                top, left = random.integers(np.subtract(SIZE, side)).tolist()
                pixels[top : top + side, left : left + side] = ink
                box = [left, top, left + side, top + side] if number < boxed * objects else box
            path = f"{seed}-{number}-{label}.png"
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / path)
            rows.append((path, label, f"{seed}-{number}", *box))
    with (folder / name).open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "sheet", "x0", "y0", "x1", "y1"), *rows])
    return folder / name


@pytest.fixture(scope="module")
def fitted(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    data, test = draw(folder, "train.csv", 30, boxed=0.7), draw(folder, "test.csv", 15, seed=1)
    return vitfit.fit(pretrained, data, folder / "out", test=test, group="sheet", steps=150)


def rule(verdict, name):
    return next(each for each in verdict.rules if each.name == name)


def test_fit_learns_windows_from_marks_on_some_images(fitted):
    contract, evidence = vitfit.load(fitted.path).contract, fitted.report.evidence
    assert (contract.windows.scale, contract.normal, contract.size) == (1, "clean", (96, 96))
    assert evidence.candidate.evaluation.balanced_accuracy.value > 90
    assert evidence.baseline.contract.windows is None
    assert fitted.passed and rule(fitted.verdict, "needs the defect").outcome == "pass"
    assert "96x96 windows at scale 1" in (fitted.path / "report.html").read_text()


def test_the_top_region_lies_on_the_defect(cli, fitted):
    with (fitted.path.parent / "test.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["x0"]]
    paths = [fitted.path.parent / row["path"] for row in rows]
    hits = 0
    for row, answer in zip(rows, cli("predict", fitted.path, *paths, "--json").json, strict=True):
        assert answer["probabilities"].keys() == INKS.keys()
        box = [int(row[edge]) for edge in ("x0", "y0", "x1", "y1")]
        hits += any(
            region["label"] == row["label"] and np.abs(np.subtract(region["box"], box)).max() < 20
            for region in answer["regions"][:1]
        )
    assert hits >= 0.9 * len(rows)


def test_training_again_keeps_the_windows_and_a_size_leaves_them(fitted, tmp_path):
    data = fitted.path.parent / "train.csv"
    again = vitfit.train(fitted.path, data, tmp_path / "again", steps=4)
    assert again.score > 85 and vitfit.load(again.path).contract.windows.scale == 1
    whole = vitfit.train(fitted.path, data, tmp_path / "whole", size="32x48", steps=2)
    assert vitfit.load(whole.path).contract.windows is None
    with pytest.raises(vitfit.InputError, match="reads windows"):
        vitfit.transfer(fitted.path, tmp_path / "resized", size=64)
    assert vitfit.export(fitted.path, tmp_path / "onnx", to="onnx").contract.windows
    assert json.loads((tmp_path / "onnx" / "vitfit-contract.json").read_text())["windows"]


def test_a_model_that_reads_the_paper_fails_though_it_scores_well(pretrained, tmp_path):
    data = draw(tmp_path, "train.csv", 20, side=4, tint=50)
    test = draw(tmp_path, "test.csv", 12, seed=1, side=4, tint=50)
    model = vitfit.train(pretrained, data, tmp_path / "out", size="32x48", group="sheet", steps=10)
    verdict = vitfit.gate(model.path, data=test).verdict
    assert rule(verdict, "better than chance").outcome == "pass"
    assert (verdict.outcome, rule(verdict, "needs the defect").outcome) == ("fail", "fail")


def test_the_scale_follows_the_marks(tmp_path):
    small = read_dataset(draw(tmp_path, "small.csv", 3), group="sheet")
    large = read_dataset(draw(tmp_path, "large.csv", 3, side=112), group="sheet")
    assert (scale_for(small, 16), scale_for(large, 16)) == (1, 0.25)
    assert is_marked(small) and not is_marked(small.subset([1, 2]))
