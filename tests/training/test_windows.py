"""Marks train a model of windows, and the gate asks whether a model needs the defect."""

import csv
import json
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vitfit
from tests.tiny import tiny_model
from vitfit.data.dataset import read_dataset
from vitfit.evaluation.localisation import localise
from vitfit.geometry import Size
from vitfit.training.windows.calibration import calibrate_frames, carried_over
from vitfit.training.windows.scale import has_defects, is_marked, scale_for
from vitfit.workflows.opening import open_pipeline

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
    assert is_marked(small)


def test_image_labels_alone_find_the_scale_and_the_place(pretrained, tmp_path):
    data, test = (
        draw(tmp_path, "train.csv", 24, boxed=0, side=5),
        draw(tmp_path, "test.csv", 10, 1, side=5),
    )
    trained = vitfit.train(
        pretrained, data, tmp_path / "out", group="sheet", size="auto", steps=300
    )
    assert vitfit.load(trained.path).contract.windows
    dataset, pipeline = read_dataset(test, group="sheet"), open_pipeline(trained.path)
    flagged = [each.answer.label != "clean" for each in pipeline.read_all(dataset.paths)]
    assert np.mean(flagged == (np.array(dataset.labels) != "clean")) >= 0.9
    assert localise(pipeline, dataset, [Size(*SIZE)] * len(dataset)).on_a_mark.value >= 90


def test_labels_that_no_patch_explains_leave_the_whole_frame(pretrained, tmp_path):
    data = draw(tmp_path, "train.csv", 24, boxed=0, side=0)
    trained = vitfit.train(pretrained, data, tmp_path / "out", group="sheet", size="auto", steps=2)
    assert vitfit.load(trained.path).contract.windows is None


def large_sheet(path, blots):
    """Paper like the training images', sixteen times as large."""
    random = np.random.default_rng(5)
    pixels = np.kron(random.integers(150, 200, (80, 136, 1)), np.ones((8, 8, 3)))
    pixels += random.normal(0, 3, pixels.shape)
    for top, left in blots:
        pixels[top : top + 12, left : left + 12] = INKS["hole"]
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return path


def test_the_first_look_skips_most_of_a_large_frame_and_keeps_its_defects(fitted, tmp_path):
    blots = [(30, 1000), (505, 333)]
    path, data = large_sheet(tmp_path / "a.png", blots), fitted.path.parent / "train.csv"
    every = vitfit.optimize(fitted.path, tmp_path / "every", data=data, max_drop=0, time="1m")
    assert not (every.path / "first_look.onnx").exists()
    once, twice = (open_pipeline(bundle).read(path) for bundle in (every.path, fitted.path))
    assert len(twice.views.boxes) < len(once.views.boxes) / 4
    for result in (once, twice):
        corners = sorted(region.box[1::-1] for region in result.answer.regions[:2])
        assert np.abs(np.subtract(corners, blots)).max() < 20
    weights = open_pipeline(vitfit.load(fitted.path)).read(path)
    assert weights.views.boxes == twice.views.boxes


def test_a_latency_budget_limits_the_windows_of_a_crowded_frame(fitted, tmp_path):
    data = fitted.path.parent / "train.csv"
    result = vitfit.optimize(fitted.path, tmp_path / "out", data=data, max_latency="0.01ms")
    assert not result.met and "at most 2 windows" in result.chosen.name
    crowded = large_sheet(tmp_path / "a.png", product(range(0, 600, 50), range(0, 1000, 50)))
    assert len(open_pipeline(fitted.path).read(crowded).views.boxes) > 80
    assert len(open_pipeline(result.path).read(crowded).views.boxes) == 2


def test_with_few_objects_the_validation_images_are_learned_last(fitted):
    (step,) = (each for each in vitfit.load(fitted.path).history if each.action == "train")
    assert step.details["learned_validation"] and step.details["guessed_images"] > 10
    assert [stage["name"] for stage in step.details["stages"]][-1] == "windows, all objects"


def six_classes():
    labels = ("good", *"abcde")
    return tiny_model(labels=labels, head="patch").contract.changed(normal="good")


def test_many_kinds_of_defect_do_not_outvote_the_good_parts():
    random, truth = np.random.default_rng(0), np.repeat(range(6), [500, *[100] * 5])
    logits = np.full((len(truth), 6), -9, np.float32)
    logits[:, 0] = 0
    logits[range(len(truth)), np.maximum(truth, 1)] = random.normal(3 + 2.6 * (truth > 0))
    flagged = calibrate_frames(logits, truth, truth, six_classes()).applied(logits).argmax(1) > 0
    assert flagged[truth == 0].mean() == pytest.approx(0.1, abs=0.03)
    assert flagged[truth > 0].mean() == pytest.approx(0.9, abs=0.03)


@given(st.floats(0.6, 1.8), st.floats(-5, 5))
def test_a_model_that_learned_more_is_given_its_earlier_margins(gain, shift):
    good = np.arange(40) < 20
    before = np.random.default_rng(0).normal(4.0 * ~good[:, None], size=(40, 6))
    before[:, 0] = 0
    after = gain * before + shift * (np.arange(6) > 0)
    temperature, shifts = carried_over(before, after, good, six_classes())
    assert after / temperature + shifts == pytest.approx(before, abs=1e-4)


@pytest.mark.parametrize("several", [False, True])
def test_small_marks_are_learned_though_no_image_is_good(pretrained, tmp_path, several):
    data = draw(tmp_path, "train.csv", 30)
    rows = [row for row in data.read_text().splitlines() if "clean" not in row]
    for number in range(15 * several):
        rows.append(f"0-{number}-hole.png,stain,0-{number},0,0,10,10")
        picture = Image.open(tmp_path / f"0-{number}-hole.png")
        picture.paste(INKS["stain"], (0, 0, 10, 10))
        picture.save(tmp_path / f"0-{number}-hole.png")
    data.write_text("\n".join(rows))
    trained = vitfit.train(pretrained, data, tmp_path / "out", group="sheet", steps=200)
    pipeline = open_pipeline(trained.path)
    assert pipeline.contract.windows and pipeline.contract.labels == ("hole", "stain")
    answer = pipeline.read(large_sheet(tmp_path / "a.png", [(300, 500)])).answer
    assert answer.label == answer.regions[0].label == "hole"
    assert np.abs(np.subtract(answer.regions[0].box, (500, 300, 512, 312))).max() < 20


def test_large_boxes_without_a_good_image_are_taken_for_objects(tmp_path):
    sizes = [Size(*SIZE)]
    for side, expected in ((12, True), (112, False)):
        dataset = read_dataset(draw(tmp_path, "a.csv", 3, side=side), group="sheet")
        assert has_defects(dataset, sizes)
        assert has_defects(dataset.subset([1, 2, 4, 5]), sizes) == expected


def test_other_channels_drop_the_first_look_which_was_made_for_the_old(fitted, tmp_path):
    swapped = vitfit.transfer(fitted.path, tmp_path / "bgr", channel_order="bgr")
    assert vitfit.load(fitted.path).contract.first_look
    assert open_pipeline(swapped.bundle).contract.first_look is None


def test_a_larger_frame_is_judged_familiar_by_its_windows(fitted, tmp_path):
    pipeline = open_pipeline(fitted.path)
    assert pipeline.read(large_sheet(tmp_path / "a.png", [(300, 500)])).answer.label == "hole"
    for colour in ("black", "green"):
        Image.new("RGB", (1088, 640), colour).save(tmp_path / "b.png")
        assert pipeline.read(tmp_path / "b.png").answer.unfamiliar
