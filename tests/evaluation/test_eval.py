import os
import sys
from pathlib import Path

import pytest

import vitfit
from tests.tiny import tiny_bundle
from tests.two_views import LABELS, middle_view, whole_view, write_test
from vitfit.data.dataset import Dataset, match_classes
from vitfit.workflows import evaluation_set as trials


def labelled(*labels):
    return Dataset(Path("data.csv"), [Path(label) for label in labels], labels, labels, {})


def test_classes_are_matched_by_name_and_not_by_position():
    assert match_classes(labelled("b", "c", "d"), ("a", "b", "c")).tolist() == [1, 2, -1]
    assert match_classes(labelled("2", "10", "0"), ("1", "10", "2")).tolist() == [2, 1, -1]


def test_only_a_head_of_imagenet_size_takes_indices_for_names():
    names = [f"thing {index}" for index in range(1000)]
    assert match_classes(labelled("0", "999", "1000"), names).tolist() == [0, 999, -1]
    with pytest.raises(vitfit.InputError, match=r"no class in data.csv \(0, 1\)"):
        match_classes(labelled("0", "1"), ("cat", "dog"))


def test_figures_by_class_and_slice(tmp_path):
    # Only 24 greens and blues are shot in the dark, and 6 of those greens are missed.
    dark = [index for index in range(36) if index % 3]
    data = write_test(
        tmp_path,
        groups=96,
        whole_errs=range(1, 18, 3),
        light=lambda index: "dark" if index in dark else "rare" if index > 92 else "",
    )
    (found,) = vitfit.eval(whole_view(tmp_path / "model"), data, slice="light").models
    assert found.balanced_accuracy.value == pytest.approx(100 * 90 / 96)
    assert [part.score.value for part in found.classes] == pytest.approx([100, 81.25, 100])
    in_dark, rare = (part for part in found.slices if part.column == "light")
    assert (in_dark.classes, in_dark.score.value, in_dark.score.too_small) == (2, 75, False)
    assert "too few to judge" in rare.score.spelled()
    errors = [cell for cell in found.confusion if cell.truth != cell.predicted]
    assert [(cell.truth, cell.predicted, cell.images) for cell in errors] == [("green", "blue", 6)]


def test_an_unknown_class_is_reported_and_left_out(tmp_path, cli):
    data = write_test(tmp_path, label=lambda index: ("mauve", *LABELS[1:])[index % 3])
    model = whole_view(tmp_path / "model")
    (found,) = cli("eval", model, "--data", data, "--group", "item", "--json").json["models"]
    assert (found["unknown_classes"], found["untested_classes"]) == ({"mauve": 32}, ["red"])
    assert (found["accuracy"]["value"], found["accuracy"]["images"]) == (100, 64)
    assert "does not know the class 'mauve'" in cli("eval", model, "--data", data, "--no-group").out


def test_a_comparison_is_paired_and_names_what_else_differs(tmp_path, cli):
    data = write_test(tmp_path, whole_errs=[0, 1, 2], middle_errs=range(0, 96, 4))
    old, new = middle_view(tmp_path / "old"), whole_view(tmp_path / "new")
    first, second = vitfit.eval([old, new], data, group="item").models
    assert first.against_first is None
    assert (second.against_first.fixed, second.against_first.broken) == (23, 2)
    assert second.against_first.difference.value == pytest.approx(100 * 21 / 96)
    assert second.against_first.difference.groups == 8
    printed = cli("eval", old, new, "--data", data, "--group", "item").out
    assert "crop (center 0.15 to stretch)" in printed and "+21.9" in printed


def test_a_test_image_that_was_trained_on_is_named(tmp_path):
    data = write_test(tmp_path, count=3)
    model = whole_view(tmp_path / "model", trained_on=[tmp_path / "photos/1.png"])
    result = vitfit.eval(model, data, no_group=True)
    assert [leak.tested for leak in result.models[0].leaks] == ["photos/1.png"]
    assert "too good" in result.warnings[0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8_reaches_the_report(tmp_path):
    write_test(tmp_path, count=1)
    photo = tmp_path / "data" / "red" / os.fsdecode(b"caf\xe9.png")
    photo.parent.mkdir(parents=True)
    (tmp_path / "photos/0.png").rename(photo)
    model = whole_view(tmp_path / "model", trained_on=[photo])
    result = vitfit.eval(model, tmp_path / "data", report=tmp_path)
    assert "red/caf" in result.model_dump_json()
    assert "red/caf" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_graph_and_the_weights_score_alike(tmp_path):
    data = write_test(tmp_path, count=12)
    weights = tiny_bundle(tmp_path / "weights", labels=LABELS)
    graph = tiny_bundle(tmp_path / "graph", labels=LABELS, graph=True)
    first, second = vitfit.eval([weights, graph], data, no_group=True, device="cpu").models
    assert first.confusion == second.confusion
    assert first.calibration.error == pytest.approx(second.calibration.error, abs=1e-2)
    assert [text.split()[0] for text in second.differences] == ["engine"]


def test_surveying_in_stretches_changes_nothing(tmp_path, monkeypatch):
    data = write_test(tmp_path, count=12, whole_errs=[4])
    model = whole_view(tmp_path / "model", trained_on=[tmp_path / "photos/10.png"])
    at_once = vitfit.eval(model, data, no_group=True)
    monkeypatch.setattr(trials, "_STRETCH", 5)
    assert vitfit.eval(model, data, no_group=True) == at_once


def test_bad_input_is_refused_by_name(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(trials, "_STRETCH", 5)
    data, model = write_test(tmp_path, count=12), whole_view(tmp_path / "model")
    untrained = whole_view(tmp_path / "untrained", head_trained=False)
    for arguments, cause in [
        ((untrained,), "never trained"),
        ((model, "--slice", "lens"), "no column 'lens'"),
        ((model, "--report", model, "--overwrite"), "is a bundle"),
    ]:
        done = cli("eval", *arguments, "--data", data, "--no-group")
        assert done.status == 2 and cause in done.err
    for index in (3, 7):
        (tmp_path / f"photos/{index}.png").write_bytes(b"not a picture")
    done = cli("eval", model, "--data", data, "--no-group")
    assert done.status == 2 and "3.png" in done.err and "7.png" in done.err
