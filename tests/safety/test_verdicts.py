"""A pass is true: no rule passes on what it did not check, and only what passed is released."""

import csv
import shutil

import pytest

import vitfit
from tests.two_views import LABELS, middle_view, whole_view, write_test

QUARTER = range(0, 96, 4)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Starting a process for each model would be most of these tests' time.
    monkeypatch.setattr("vitfit.workflows.loaded_model.peak_memory", lambda *_: 100_000_000)


@pytest.fixture
def old(tmp_path):
    return middle_view(tmp_path / "old")


@pytest.fixture
def new(tmp_path):
    return whole_view(tmp_path / "new")


@pytest.fixture
def better(tmp_path):
    """Data on which the new model is 25 points better."""
    return write_test(tmp_path / "better", middle_errs=QUARTER)


def rewritten(table, change):
    """A copy of the table with `change` applied to its list of rows."""
    with table.open() as file:
        rows = change(list(csv.DictReader(file)))
    with table.with_name("changed.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return table.with_name("changed.csv")


def outcomes(result):
    return {rule.name: rule.outcome for rule in result.verdict.rules}


def renamed(name):
    return lambda rows: [row | {"label": row["label"].replace("red", name)} for row in rows]


def test_a_class_with_no_test_image_is_not_enough_evidence(new, old, better):
    data = rewritten(better, lambda rows: [row for row in rows if row["label"] != "red"])
    for baseline in (old, new):
        assert vitfit.gate(new, baseline, data, group="item").outcome == "not enough evidence"


def test_a_label_in_another_case_is_scored(new, old, better):
    result = vitfit.gate(new, old, rewritten(better, renamed("Red")), group="item")
    assert result.passed and result.evidence.candidate.evaluation.accuracy.images == 96


def test_an_unknown_label_is_bad_input(cli, new, old, better):
    data = rewritten(better, renamed("reds"))
    done = cli("gate", new, "--against", old, "--data", data, "--group", "item")
    assert done.status == 2 and "'reds'" in done.err
    assert not (new / "verdicts").exists()


def test_against_live_needs_something_live(cli, new, better, pretrained, marks):
    gated = cli("gate", new, "--against", "live", "--data", better, "--group", "item")
    fitted = cli(
        "fit", pretrained, marks, "--against", "live", "--group", "sheet", "-o", "out", "--steps", 1
    )
    for done in (gated, fitted):
        assert done.status == 2 and "nothing is live" in done.err


def test_a_model_that_guesses_passes_against_nothing_and_nobody(tmp_path, new):
    data = write_test(tmp_path, whole_errs=[index for index in range(96) if index % 12 > 3])
    assert (
        vitfit.gate(new, shutil.copytree(new, tmp_path / "twin"), data, group="item").outcome
        == "fail"
    )
    assert outcomes(vitfit.gate(new, data=data, group="item"))["better than chance"] == "fail"


def test_the_first_release_needs_a_pass_too(cli, new, old, better):
    assert vitfit.gate(old, new, better, group="item").outcome == "fail"
    for model in (old, new):
        assert cli("release", "promote", model).status == 2
    assert vitfit.release.list() == []
    assert cli("gate", new, "--data", better, "--group", "item").status == 0
    assert vitfit.release.promote(new).grounds == "first"


def test_a_budget_is_remembered_until_it_is_loosened_on_the_record(cli, new, old, better):
    vitfit.release.promote(old, force="in use")
    arguments = ("gate", new, "--against", "live", "--data", better, "--group", "item")
    assert cli(*arguments, "--max-latency", "0.001ms").status == 1
    assert cli(*arguments).status == 1
    assert cli("release", "promote", new).status == 2
    loosened = cli(*arguments, "--max-latency", "none", "--json")
    assert loosened.status == 0 and "0.001" in loosened.json["loosened"][0]
    assert cli(*arguments).status == 0
    assert "from 0.001 to no limit" in vitfit.release.promote(new).reason


def test_a_later_failure_against_another_model_outvotes_a_pass(new, old, better):
    vitfit.release.promote(old, force="in use")
    assert vitfit.gate(new, "live", better, group="item").passed
    assert not vitfit.gate(new, new, better, group="item", max_latency="0.001ms").passed
    with pytest.raises(vitfit.InputError, match="did not pass"):
        vitfit.release.promote(new)


def test_a_recall_is_judged_by_its_interval(new, old, better):
    one = rewritten(better, lambda rows: rows[:1] + [r for r in rows if r["label"] != "red"])
    result = vitfit.gate(new, old, one, group="item", min_recall={"red": 0.99})
    assert outcomes(result)["recall of red"] == "not enough evidence"
    assert vitfit.gate(new, old, better, group="item", min_recall={"red": 0.6}).passed


def test_copies_of_one_test_image_are_no_more_evidence(new, old, better):
    for index in range(3, 96, 3):
        shutil.copyfile(better.parent / "photos/0.png", better.parent / f"photos/{index}.png")
    result = vitfit.gate(new, old, better, no_group=True, min_recall={"red": 0.8})
    assert outcomes(result)["recall of red"] == "not enough evidence"


def test_a_large_fall_in_a_slice_too_small_to_fail_is_no_pass(tmp_path, new, old):
    night = range(0, 96, 12)
    data = write_test(
        tmp_path,
        whole_errs=night[:4],
        middle_errs=[index for index in range(96) if index % 2],
        shift=lambda index: "night" if index in night else "day",
    )
    result = vitfit.gate(new, old, data, group="item", slice="shift")
    assert outcomes(result)["overall accuracy"] == "pass"
    assert result.outcome == "not enough evidence"


def test_what_could_not_be_judged_is_named_and_never_green(cli, new, old, tmp_path):
    data = write_test(tmp_path, middle_errs=range(0, 96, 3))
    done = cli("gate", new, "--against", old, "--data", data, "--group", "item", "--json")
    found = {rule["name"]: rule["outcome"] for rule in done.json["rules"]}
    assert done.status == 0 and found["leaks"] == found["classes and slices"] == "unjudged"


def test_a_baseline_that_saw_the_test_data_settles_nothing(tmp_path, new, better):
    knowing = whole_view(
        tmp_path / "knowing", trained_on=[better.parent / "photos/5.png"], std=(0.4,) * 3
    )
    result = vitfit.gate(new, knowing, better, no_group=True, margin=20)
    assert result.outcome == "not enough evidence"


def test_a_released_version_gains_no_verdict(new, better):
    stored = vitfit.release.promote(new, force="in use").path
    vitfit.gate(stored, new, better, group="item")
    assert not (stored / "verdicts").exists()


def test_the_same_bytes_under_two_labels_are_refused(cli, new, better, pretrained, tmp_path):
    for index in range(30):
        (folder := tmp_path / "data" / LABELS[index % 3]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(better.parent / f"photos/{index}.png", folder / f"{index}.png")
    shutil.copyfile("data/red/0.png", "data/blue/again.png")
    trained = cli("train", pretrained, "data", "-o", "out", "--steps", 1)
    for done in (trained, cli("gate", new, "--against", new, "--data", "data")):
        assert done.status == 2 and "0.png" in done.err and "again.png" in done.err
