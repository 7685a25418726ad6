import json

import numpy as np
import pytest
import torch
from PIL import Image

import vitfit
from tests.checkpoints import save_timm
from tests.marks import draw_marks
from vitfit.bundle import open_bundle
from vitfit.compression import candidates, estimator, search
from vitfit.workflows.evaluation_set import EvaluationSet
from vitfit.workflows.experiment import Experiment
from vitfit.workflows.fit import FitRun

QUICK = ("--group", "sheet", "--steps", 4)


@pytest.fixture(autouse=True)
def few_candidates(monkeypatch):
    """One choice of each kind, merging included, keeps the search short."""
    monkeypatch.setattr(search, "SHARES", (1.0, 0.5))
    monkeypatch.setattr(estimator, "_MOST_VIEWS", 1)
    monkeypatch.setattr(candidates, "_RECOVERY_STEPS", 2)
    monkeypatch.setattr(search, "TOLERANCES", (0.08,))


def test_the_whole_job_beats_its_baseline_and_scores_the_test_data_once(
    cli, pretrained, tmp_path, monkeypatch
):
    data = draw_marks(tmp_path, objects=30, size=(128, 192), side=8)
    test = draw_marks(tmp_path, objects=40, size=(128, 192), side=8, seed=1, name="test.csv")
    out, scored, score = tmp_path / "out", [], EvaluationSet.score
    monkeypatch.setattr(EvaluationSet, "score", lambda *args: scored.append(1) or score(*args))
    done = cli(
        "fit",
        pretrained,
        data,
        "--test",
        test,
        "--size",
        "128x192",
        "--slice",
        "camera",
        "-o",
        out,
        *QUICK,
    )
    assert done.status == 0, done.out
    assert "PASS" in done.out and done.out.endswith(f"Next: vitfit release promote {out}\n")
    assert len(scored) == 2

    new, old = open_bundle(out), open_bundle(out / "baseline")
    assert new.graph and old.graph
    assert old.contract.size == (32, 48) and new.contract.size == (128, 192)
    assert (old.contract.crop, old.contract.labels) == (new.contract.crop, new.contract.labels)
    report = json.loads((out / "report.json").read_text())
    comparison = report["evidence"]["comparison"]
    assert any("merging" in each["name"] for each in report["optimisation"]["candidates"])
    old_file, new_file = (each.manifest.history[-1].details for each in (old, new))
    assert old_file["share"] == 1 and old_file["tolerance"] == new_file["tolerance"]
    assert comparison["candidate"] > 95 > comparison["baseline"]

    (answer,) = vitfit.Predictor(out).predict([tmp_path / "images" / "1-0-stain.png"])
    assert answer.label == "stain"


def test_comparisons_share_the_split_and_reach_the_report(cli, pretrained, marks, tmp_path):
    (tmp_path / "cnn").mkdir()
    save_timm("resnet", tmp_path / "cnn")
    extras = ("--compare", tmp_path / "cnn", "--learning-curve")
    done = cli(
        "fit",
        pretrained,
        marks,
        "-o",
        tmp_path / "out",
        *extras,
        *QUICK,
        "--json",
    )
    report = done.json["report"]
    assert len(report["size_trials"]) == 3
    assert [split["groups"] for split in report["data"]["splits"]] == [13, 3, 4]
    (cnn,) = report["alternatives"]
    assert cnn["contract"]["size"] == report["evidence"]["candidate"]["contract"]["size"]
    assert cnn["contract"]["patch"] is None
    assert [curve["points"][-1][0] for curve in report["learning_curves"]] == [39, 39]
    # Four held-out sheets cannot settle anything.
    assert done.status == 1 and done.json["verdict"]["outcome"] == "not enough evidence"


@pytest.fixture
def framed_marks(tmp_path):
    """Each sheet lies somewhere on a dark table four times its area."""
    table, random = draw_marks(tmp_path), np.random.default_rng(0)
    for path in (tmp_path / "images").iterdir():
        frame = Image.new("RGB", (192, 128), (30, 30, 30))
        frame.paste(Image.open(path), tuple(random.integers(8, [88, 56]).tolist()))
        frame.save(path)
    return table


@pytest.mark.parametrize(("budget_ms", "met"), [(150, True), (0.01, False)])
def test_a_missed_budget_tries_a_smaller_grid_and_a_located_crop(
    pretrained, framed_marks, tmp_path, monkeypatch, budget_ms, met
):
    def a_millisecond_a_patch(self, session):
        return (float(session.contract.grid.cells),) * 2

    monkeypatch.setattr(candidates.CandidateBuilder, "_latency", a_millisecond_a_patch)
    monkeypatch.setattr(Experiment, "seconds_each", lambda *_: 0.384)
    options = {"size": "128x192", "group": "sheet", "steps": 2, "slice": "camera", "time": "1h"}
    result = vitfit.fit(
        pretrained, framed_marks, tmp_path / "out", max_latency=budget_ms, **options
    )
    written = open_bundle(tmp_path / "out").contract
    contracts = [written, *(other.contract for other in result.report.alternatives)]
    assert sorted(contract.crop for contract in contracts) == ["locate", "stretch", "stretch"]
    assert all(other.evaluation.slices for other in result.report.alternatives)
    assert (written.grid.cells <= 150) == met
    assert ("Nothing met the budget" in result.report.notes[-1]) != met
    assert open_bundle(tmp_path / "out" / "baseline").contract.crop == written.crop


def test_a_size_that_is_turned_round_is_pointed_out(cli, pretrained, marks, tmp_path):
    done = cli("fit", pretrained, marks, "-o", tmp_path / "out", "--size", "96x64", *QUICK)
    assert "you may mean 64x96" in done.err
    assert done.status == 1 and open_bundle(tmp_path / "out").contract.size == (96, 64)


def test_a_resumed_run_repeats_no_training_and_gives_the_same_weights(
    cli, pretrained, marks, tmp_path, monkeypatch
):
    def fit(name, *flags):
        return cli(
            "fit", pretrained, marks, "-o", tmp_path / name, "--size", "64x96", *QUICK, *flags
        )

    def interrupt(*_):
        raise KeyboardInterrupt

    steps, step = [], torch.optim.AdamW.step
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda *a, **k: steps.append(1) or step(*a, **k))
    monkeypatch.setattr(search, "SHARES", (1.0,))  # Self-distillation would take steps too.
    whole = fit("whole")
    all_steps = len(steps)
    with monkeypatch.context() as patch:
        patch.setattr(FitRun, "baseline_for", interrupt)
        assert fit("out").status == 130
    assert not (tmp_path / "out").exists()
    refused = fit("out")
    assert refused.status == 2 and "--resume" in refused.err
    steps.clear()
    assert fit("out", "--resume").status == whole.status == 1
    assert len(steps) < all_steps and not (tmp_path / "out.unfinished").exists()
    for part in ("", "baseline"):
        resumed, unbroken = (vitfit.load(tmp_path / name / part) for name in ("out", "whole"))
        torch.testing.assert_close(resumed.tensors(), unbroken.tensors())


def test_a_least_recall_sets_a_threshold_that_the_gate_checks(cli, pretrained, marks, tmp_path):
    options = ("--test", marks.with_name("test.csv"), "--size", "64x96", "--min-recall", "hole=80%")
    done = cli("fit", pretrained, marks, "-o", tmp_path / "out", *options, *QUICK, "--json")
    verdict = done.json["verdict"]
    assert verdict["policy"]["min_recall"] == {"hole": 80}
    assert {rule["name"]: rule["outcome"] for rule in verdict["rules"]}["recall of hole"] == "pass"
    assert done.status == 0
    assert [*open_bundle(tmp_path / "out").contract.thresholds] == ["hole"]
    answers = vitfit.predict(tmp_path / "out", sorted(marks.parent.glob("images/1-*-hole.png")))
    assert np.mean([answer.label == "hole" for answer in answers]) >= 0.8


def test_only_a_model_that_beats_the_live_one_takes_its_place(
    cli, pretrained, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    data = draw_marks(tmp_path, objects=30, size=(128, 192), side=8)
    test = draw_marks(tmp_path, objects=40, size=(128, 192), side=8, seed=1, name="test.csv")
    vitfit.train(pretrained, data, "first", group="sheet", steps=4)
    first = vitfit.release.promote("first", force="in use")

    def fit(name, size):
        options = ("--test", test, "--size", size, "--against", "live", "--json")
        return cli("fit", pretrained, data, "-o", name, *options, *QUICK)

    better = fit("better", "128x192")
    assert better.status == 0 and better.json["verdict"]["baseline_digest"] == first.digest
    assert not (tmp_path / "better" / "baseline").exists()
    assert vitfit.release.promote("better").grounds == "verdict"
    worse = fit("worse", "32x48")
    assert worse.status == 1 and worse.json["verdict"]["outcome"] == "fail"
    assert cli("release", "promote", "worse").status == 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": "no/such/model"}, "no/such/model"),
        ({"data": "nowhere.csv"}, "nowhere.csv"),
        ({"--group": None}, "--no-group"),
        ({"--group": "page"}, "page"),
        ({"--slice": "lens"}, "lens"),
        ({"--size": "tall"}, "not a size"),
        ({"--size": "60x96"}, "56 or 64"),
        ({"--time": "5s"}, "too short"),
        ({"--against": "no/such/baseline"}, "no/such/baseline"),
        ({"--max-latency": "80"}, "80ms"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(
    cli, pretrained, marks, tmp_path, monkeypatch, change, words
):
    monkeypatch.setattr(Experiment, "train", None)
    given = {
        "model": pretrained,
        "data": marks,
        "--group": "sheet",
        "-o": tmp_path / "out",
        **change,
    }
    named = [given.pop("model"), given.pop("data")]
    done = cli("fit", *named, *(word for pair in given.items() if pair[1] for word in pair))
    assert done.status == 2 and words in done.err and len(done.complaints) == 1
    assert not list(tmp_path.iterdir())


def test_an_existing_output_is_left_alone(cli, pretrained, marks, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for flags in ((), ("--overwrite",)):
        assert cli("fit", pretrained, marks, "-o", tmp_path, *QUICK, *flags).status == 2
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_the_demo_draws_its_receipts_and_says_so(pretrained, tmp_path, monkeypatch):
    def quick_fit(*args, **options):
        return vitfit.fit(*args, **{**options, "size": "64x32", "steps": 2})

    monkeypatch.setattr("vitfit.commands.demo.fit", quick_fit)
    monkeypatch.chdir(tmp_path)
    result = vitfit.demo(model=pretrained)
    assert "drawn" in (result.path / "report.html").read_text()
    assert sorted(path.name for path in (tmp_path / "vitfit-demo").iterdir()) == [
        "model",
        "receipts",
    ]
    with pytest.raises(vitfit.InputError, match="--overwrite"):
        vitfit.demo(model=pretrained)
