"""A bundle remembers its split, its group column and its policy, and later commands use them."""

import json
import shutil
from pathlib import Path

import pytest

import vitfit
from tests.marks import draw_marks
from vitfit.compression import search
from vitfit.data import splits
from vitfit.data.leaks.duplicates import find_leaks
from vitfit.data.survey import survey

QUICK = ("--steps", 2, "--size", "64x96")


@pytest.fixture(autouse=True)
def few_candidates(monkeypatch, tmp_path):
    monkeypatch.setattr(search, "SHARES", (1.0,))
    monkeypatch.setattr(search, "TOLERANCES", ())
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def trained(pretrained, marks, tmp_path_factory):
    output = tmp_path_factory.mktemp("trained") / "model"
    options = {"size": "64x96", "head": "patch", "crop": "pad", "min_recall": {"hole": 0.5}}
    vitfit.train(pretrained, marks, output, group="sheet", steps=20, seed=1, **options)
    return output


def leak_rule(done):
    return next(rule["outcome"] for rule in done.json["rules"] if rule["name"] == "leaks")


def test_the_gate_uses_the_group_column_of_training(cli, trained, tmp_path):
    model = shutil.copytree(trained, tmp_path / "model")
    table = draw_marks(tmp_path, seed=5)
    # One new photo of each sheet that was trained on.
    header, *rows = table.read_text().replace("sheet5-", "sheet0-").splitlines()
    table.write_text("\n".join([header, *(rows[3 * n + n % 3] for n in range(20))]))
    arguments = ("gate", model, "--against", model, "--json", "--data")
    assert leak_rule(cli(*arguments, table)) == "fail"
    table.write_text("\n".join(row.rsplit(",", 2)[0] for row in [header, *rows]))
    assert leak_rule(cli(*arguments, table)) == "not enough evidence"
    assert leak_rule(cli(*arguments, table, "--no-group")) == "unjudged"


def test_optimize_holds_out_what_training_held_out(trained, pretrained, marks, monkeypatch):
    from vitfit.data.splits import prepare_splits

    held, real = [], search.CandidateBuilder.__init__

    def watched(self, model, config, *others):
        held.extend(config.held_out.paths)
        real(self, model, config, *others)

    monkeypatch.setattr(search.CandidateBuilder, "__init__", watched)
    vitfit.optimize(trained, "fast", data=marks, group="sheet")
    assert held == [
        *prepare_splits(marks, group="sheet", seed=1, hold_out_test=False).validation.paths
    ]


def test_more_data_is_never_tested_on_what_the_live_model_saw(cli, pretrained, tmp_path):
    data = draw_marks(tmp_path, objects=30)
    assert cli("fit", pretrained, data, "-o", "first", "--group", "sheet", *QUICK).status < 2
    vitfit.release.promote("first", force="in use")
    draw_marks(tmp_path, objects=36)
    again = ("fit", pretrained, data, "-o", "second", "--against", "live", "--json", *QUICK)
    done = cli(*again, "--group", "sheet")
    evidence = done.json["report"]["evidence"]
    assert evidence["warnings"] == [] and evidence["comparison"]["difference"]["images"] == 21
    assert done.json["verdict"]["baseline_digest"] == vitfit.release.list()[0].digest
    held = cli("eval", "first", "second", "--data", data, "--held-out", "--json").json
    assert [model["accuracy"]["images"] for model in held["models"]] == [21, 21]
    assert held["warnings"] == []


def test_the_next_line_of_fit_keeps_its_budgets(cli, pretrained, marks, tmp_path):
    options = ("--group", "sheet", "--max-memory", "1MB", "--min-recall", "hole=0.5")
    assert cli("fit", pretrained, marks, "-o", "out", *options, *QUICK).status == 1
    shutil.rmtree("out/verdicts")
    test = marks.with_name("test.csv")
    done = cli(
        "gate", "out", "--against", "out/baseline", "--data", test, "--group", "sheet", "--json"
    )
    found = {rule["name"]: rule["outcome"] for rule in done.json["rules"]}
    assert found.get("peak memory") == "fail" and "recall of hole" in found


def test_images_that_a_transfer_learned_from_are_seen(cli, trained, marks, tmp_path):
    table = draw_marks(tmp_path, objects=6, seed=7)
    vitfit.transfer(trained, "resized", size="48x72", images=tmp_path / "images", steps=1)
    done = cli(
        "gate", "resized", "--against", trained, "--data", table, "--group", "sheet", "--json"
    )
    assert leak_rule(done) == "fail"


def test_a_leak_between_the_users_parts_stops_fit_before_training(cli, pretrained, marks):
    done = cli("fit", pretrained, marks, "--test", marks, "-o", "out", "--group", "sheet", *QUICK)
    assert done.status == 2 and "leak" in done.err and "training at" not in done.err


def test_retraining_keeps_the_head_the_size_and_the_recall(cli, trained, marks):
    test = marks.with_name("test.csv")
    done = cli(
        "fit",
        trained,
        marks,
        "--test",
        test,
        "-o",
        "out",
        "--group",
        "sheet",
        "--steps",
        1,
        "--json",
    )
    old, new = vitfit.load(trained), vitfit.load("out")
    assert (new.contract.size, new.contract.crop, new.head) == ((64, 96), "pad", "patch")
    assert [*new.contract.thresholds] == ["hole"]
    before, after = (model.module.patch_head.evidence.weight for model in (old, new))
    assert (after - before).norm() < 0.1 * before.norm()
    assert done.json["verdict"]["policy"]["min_recall"] == {"hole": 50}


def test_a_size_is_never_trained_against_itself(cli, pretrained, marks, tmp_path):
    done = cli(
        "fit", pretrained, marks, "-o", "out", "--group", "sheet", "--size", "32x48", "--steps", 1
    )
    assert done.status < 2 and not (tmp_path / "out" / "baseline").exists()
    assert (
        json.loads((tmp_path / "out" / "report.json").read_text())["evidence"]["baseline"] is None
    )


def test_a_test_part_of_our_own_never_fails_the_leak_rule(marks, monkeypatch):
    """Even if the search within the whole set misses a copy."""
    monkeypatch.setattr(splits, "find_copies", lambda prints: ())
    rows = ["path,label"]
    for number, path in enumerate(sorted(marks.parent.glob("images/0-*"))):
        names = [f"{number}.png", f"{number}-again.png"][: 1 + number % 2]
        for name in names:
            shutil.copy(path, name)
        rows += [f"{name},{path.stem.rpartition('-')[2]}" for name in names]
    Path("twice.csv").write_text("\n".join(rows))
    made = splits.prepare_splits("twice.csv", no_group=True, hold_out_test=True)
    assert len(made.train) + len(made.validation) + len(made.test) < len(rows) - 1
    assert not find_leaks(made.seen, survey(made.test.paths).fingerprints)
