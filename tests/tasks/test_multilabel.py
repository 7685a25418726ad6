import csv
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.marks import COLOURS
from tests.pictures import contract as plain_contract
from tests.server.test_serve import client_of
from tests.tiny import tiny_model
from vitfit import InputError
from vitfit.compression import candidates, estimator, search
from vitfit.data.dataset import Dataset
from vitfit.data.partition import groups_to_hold_out
from vitfit.data.splits import Splits
from vitfit.evaluation.accuracy import evaluate
from vitfit.evaluation.compare import compare
from vitfit.evaluation.scores import score_logits
from vitfit.models.loading import load_model
from vitfit.server.versions import Follower
from vitfit.tasks.multilabel import calibration, decision, scoring
from vitfit.training.folds import scarce_folds
from vitfit.workflows.export import write_for_library
from vitfit.workflows.opening import open_pipeline

CONTRACT = plain_contract(task="multilabel", labels=("clean", "hole", "stain"), normal="clean")
KINDS = ("clean", "hole", "stain", "hole; stain")


def listing(labels):
    names = tuple(map(str, range(len(labels))))
    return Dataset(Path(), [*map(Path, names)], tuple(labels), names, {}, None, "clean", True)


def sure_scores(labels, answers, contract=CONTRACT):
    said = [[name in answer.split("; ") for name in contract.labels] for answer in answers]
    logits = np.where(said, 9, -9).astype(np.float32)
    logits[:, contract.labels.index("clean")] = 0
    return score_logits(logits, scoring.targets(listing(labels), contract.labels), contract)


def draw(folder, name, objects, seed):
    """Four shots of each sheet: clean, with a hole, with a stain, and with both."""
    random, rows = np.random.default_rng(seed), []
    for sheet in range(objects):
        for number, kind in enumerate(KINDS):
            pixels = np.kron(random.integers(150, 230, (8, 12, 1)), np.ones((8, 8, 3)))
            for label, half in zip(kind.split("; "), random.permutation(2), strict=False):
                top, left = random.integers(54), 48 * half + random.integers(38)
                if COLOURS[label]:
                    pixels[top : top + 10, left : left + 10] = COLOURS[label]
            path = f"{seed}-{sheet}-{number}.png"
            Image.fromarray(pixels.astype(np.uint8)).save(folder / path)
            rows.append((path, kind.replace(" ", ""), f"{seed}-{sheet}", "ab"[sheet % 2]))
    with (folder / name).open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "sheet", "camera"), *rows])
    return folder / name


def test_both_labels_of_an_image_reach_predict_the_gate_and_the_server(
    cli, pretrained, marks, tmp_path, monkeypatch
):
    monkeypatch.setattr(search, "SHARES", (1.0, 0.5))
    monkeypatch.setattr(search, "TOLERANCES", (0.08,))
    monkeypatch.setattr(estimator, "_MOST_VIEWS", 1)
    monkeypatch.setattr(candidates, "_RECOVERY_STEPS", 2)
    data, test = draw(tmp_path, "train.csv", 25, seed=0), draw(tmp_path, "test.csv", 25, seed=1)
    out, both, clean = tmp_path / "out", tmp_path / "1-0-3.png", tmp_path / "1-0-0.png"
    options = ("--size", "64x96", "--group", "sheet", "--steps", 4, "--slice", "camera")
    done = cli("fit", pretrained, data, "--test", test, "-o", out, *options)
    assert done.status == 0, done.out + done.err
    evaluation = json.loads((out / "report.json").read_text())["evidence"]["candidate"][
        "evaluation"
    ]
    assert evaluation["balanced_accuracy"]["images"] == 100
    assert "false alarms" in (out / "report.html").read_text()

    two, none = cli("predict", out, both, clean, "--json").json
    assert sorted(two["labels"]) == ["hole", "stain"] and two["label"] == two["labels"][0]
    assert (none["label"], none["labels"]) == ("clean", [])
    assert {"hole", "stain"} < set(cli("predict", out, both).out.split())
    assert "threshold of stain" in cli("inspect", out).out

    # Half of each label's images have the other too, so losing those would fail one of these.
    recalls = ("--min-recall", "hole=0.8", "--min-recall", "stain=0.8")
    gated = cli("gate", out, "--data", test, *recalls, "--json")
    found = [rule for rule in gated.json["rules"] if rule["name"].startswith("recall")]
    assert gated.status == 0 and [" of 50 images" in rule["detail"] for rule in found] == [True] * 2

    assert cli("release", "promote", out, "--registry", tmp_path / "registry").status == 0
    with client_of(Follower(tmp_path / "registry", open_pipeline)) as client:
        reply = client.post("/predict", files={"files": ("both.png", both.read_bytes())})
    assert reply.json()["predictions"][0]["labels"] == two["labels"]

    audited = cli("audit", out, "--reference", data, "--images", test, "--json").json["overall"][
        "accuracy"
    ]
    assert audited["value"] == pytest.approx(evaluation["balanced_accuracy"]["value"])
    single = tmp_path / "single"
    assert cli("train", pretrained, marks, "-o", single, "--steps", 1, "--no-group").status == 0
    refused = cli("eval", single, "--data", test)
    assert refused.status == 2 and "several labels" in refused.err
    against = cli("gate", out, "--data", test, "--against", single)
    assert against.status == 1 and "task changed" in against.out


def test_each_label_is_scored_as_present_and_as_absent():
    labels = KINDS * 10
    answers = ("stain", "hole", "stain", "hole") * 5 + KINDS * 5
    columns = {"shift": "d" * 20 + "n" * 20}
    found = evaluate("model", sure_scores(labels, answers), listing(labels), columns)
    recalls = {part.value: part.score.value for part in found.classes}
    assert recalls == {
        "clean": 50,
        "hole": 100,
        "stain": 75,
        "hole (absent)": 100,
        "stain (absent)": 75,
    }
    assert (found.balanced_accuracy.value, found.balanced_accuracy.images) == (87.5, 40)
    assert found.accuracy.value == 75
    assert [(part.score.value, part.score.images) for part in found.slices] == [(75, 20), (100, 20)]


def test_an_unfamiliar_frame_is_wrong_for_every_label_and_an_unknown_class_is_left_out():
    data = listing([*KINDS, "hole; tear"])
    answer = replace(decision.answer(np.float32([[0, 9, -9]]), CONTRACT), index=None)
    scores = scoring.scores(scoring.targets(data, CONTRACT.labels), [answer] * 5, CONTRACT)
    found = evaluate("model", scores, data, {})
    assert (found.balanced_accuracy.value, found.balanced_accuracy.images) == (0, 4)
    assert found.unknown_classes == {"tear": 1}


def test_models_are_paired_by_label_whatever_their_order():
    labels, other = KINDS * 30, CONTRACT.changed(labels=("stain", "tear", "clean", "hole"))
    losing = sure_scores(labels, [label.split("; ")[0] for label in labels])
    found = compare(losing, sure_scores(labels, labels, other), listing(labels).groups, margin=2)
    assert (found.baseline, found.candidate) == pytest.approx((100, 87.5))
    assert (found.fixed, found.broken) == (0, 30)
    assert [part.name for part in found.clearly_worse] == ["class stain"]
    with pytest.raises(InputError, match="one label an image"):
        compare(losing, losing.by_image, listing(labels).groups)


def skewed(count, seed):
    """A rare label and a common one, whose logits lean far to opposite sides."""
    random = np.random.default_rng(seed)
    present = random.random((count, 2)) < [0.05, 0.6]
    odds = 2 * present + random.normal(size=present.shape) + [-9, 4]
    targets = np.column_stack([~present.any(axis=1), present]).astype(np.int8)
    return np.column_stack([np.zeros(count), odds]).astype(np.float32), targets


def test_calibration_balances_each_label_and_leaves_the_normal_logit_at_zero():
    logits, targets = skewed(8000, seed=0)
    fit = calibration.calibrate(logits, targets, targets, CONTRACT)
    right = decision.decide(fit.applied(logits), CONTRACT) == targets
    sides = [right[targets[:, at] == side, at].mean() for at in (1, 2) for side in (0, 1)]
    assert sides == pytest.approx([0.84] * 4, abs=0.03) and fit.shifts[0] == 0
    assert fit.accuracy == pytest.approx(100 * np.mean(sides), abs=0.1)


def test_a_recall_for_the_normal_class_spares_labels_with_their_own():
    logits, targets = skewed(4000, seed=1)
    logits = calibration.calibrate(logits, targets, targets, CONTRACT).applied(logits)
    wary = calibration.with_thresholds(CONTRACT, logits, targets, {"clean": 95})
    recalls = [decision.decide(logits, c)[targets[:, 0] > 0, 0].mean() for c in (CONTRACT, wary)]
    assert recalls[0] < 0.8 < 0.95 < recalls[1]
    both = calibration.with_thresholds(CONTRACT, logits, targets, {"clean": 95, "hole": 95})
    assert decision.thresholds(both)["hole"] < 0.5 < decision.thresholds(both)["stain"]


@pytest.mark.parametrize("seed", range(5))
def test_splits_and_folds_have_every_label_on_each_side_though_combinations_are_rare(seed):
    random = np.random.default_rng(seed)
    counts = dict(zip("abcdef", (5, 6, 8, 10, 12, 19), strict=True))
    chosen = {name: random.permutation(24)[:count] for name, count in counts.items()}
    data = listing(["; ".join(n for n in counts if at in chosen[n]) or "a" for at in range(24)])
    groups = groups_to_hold_out(data, 0.2, seed)
    train, held = (
        data.subset(at for at in range(24) if (str(at) in groups) == side) for side in (False, True)
    )
    assert train.classes == held.classes == data.classes
    assert any("f" not in names for names in held.label_sets)
    folds = scarce_folds(Splits(train, held.subset([0]), None, [], None, None, None))
    assert Counter(g for fold in folds for g in fold.validation.groups) == Counter(train.groups)
    assert len(folds) > 1 and all(fold.validation.classes == data.classes for fold in folds)


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_an_export_gives_each_probability_as_a_sigmoid(library, tmp_path):
    model, batch = tiny_model(), torch.randn(4, 3, 32, 48)
    contract = model.contract.changed(task="multilabel", normal="clean", thresholds={"clean": 0.2})
    written = write_for_library(replace(model, contract=contract), library, tmp_path)
    assert written.labels == ("hole", "stain") and written.thresholds["hole"] == pytest.approx(0.8)
    exported = load_model(tmp_path)
    with torch.no_grad():
        expected = decision.all_odds(model.module(batch).numpy(), contract)[:, 1:]
        assert np.allclose(exported.module(batch), expected, atol=1e-4)
    assert library == "timm" or exported.contract.task == "multilabel"
