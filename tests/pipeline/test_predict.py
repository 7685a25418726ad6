import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import vitfit
from tests.colours import RGB, colour_bundle, colour_files, save_bundle, write_photos
from tests.tiny import tiny_bundle
from vitfit import InputError, Predictor
from vitfit.workflows.opening import open_pipeline


@pytest.fixture
def model(tmp_path):
    return colour_bundle(tmp_path / "model")


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


def test_answers_come_in_the_order_given(model, photos):
    results = Predictor(model).predict([str(photos[2]), photos[0], photos[2]])
    assert [(r.label, r.index) for r in results] == [("blue", 2), ("red", 0), ("blue", 2)]
    logits = 4 * (np.array(RGB["blue"]) / 127.5 - 1)
    assert results[0].confidence == pytest.approx(np.exp(logits[2]) / np.exp(logits).sum())


def test_a_predictor_takes_a_file_a_folder_or_nothing(model, photos):
    predictor = Predictor(model)
    assert [r.label for r in predictor.predict(str(photos[1]))] == ["green"]
    assert [r.path for r in predictor.predict(photos[0].parent)] == photos
    assert predictor.predict([]) == []


def test_a_threshold_overrules_the_likeliest_class(tmp_path, photos):
    model = colour_bundle(tmp_path / "wary", gain=1.0, thresholds={"blue": 0.22})
    red, green, _ = Predictor(model).predict(photos)
    assert (red.label, green.label) == ("red", "blue")
    assert 0.22 <= green.confidence < green.probabilities[1]


def test_a_predictor_names_every_unreadable_file(model, photos):
    photos[0].write_text("not an image")
    with pytest.raises(InputError, match=r"(?s)000-red\.png.*absent\.png"):
        Predictor(model).predict([*photos, "absent.png"])


def test_the_command_answers_the_others_before_it_exits_2(cli, model, photos):
    photos[1].write_text("not an image")
    finished = cli("predict", model, *photos, "absent.png", "--json")
    answer = ["path", "label", "index", "confidence", "probabilities", "regions"]
    error = ["path", "error"]
    assert [list(entry) for entry in finished.json] == [answer, error, answer, error]
    assert [entry["path"] for entry in finished.json] == [*map(str, photos), "absent.png"]
    assert finished.status == 2
    assert "001-green.png: not an image" in finished.err


def test_odd_file_names_stay_text(cli, model, photos):
    odd = photos[0].rename(photos[0].with_name(os.fsdecode(b"caf\xe9 \x1b[2J.png")))
    finished = cli("predict", model, odd)
    assert (finished.status, finished.out.split()[-1]) == (0, "red")
    assert "\x1b" not in finished.out
    assert cli("predict", model, odd, "--json").json[0]["label"] == "red"


@pytest.mark.parametrize(("head", "cause"), [("none", "backbone"), ("plain", "never trained")])
def test_a_model_without_a_trained_head_is_refused(tmp_path, head, cause):
    manifest, files = colour_files()
    path = save_bundle(tmp_path / "model", manifest.changed(head=head, head_trained=False), files)
    with pytest.raises(InputError, match=cause):
        Predictor(path)


@pytest.mark.parametrize("name", ["model.onnx", "model.safetensors"])
def test_a_damaged_bundle_is_refused_whichever_file_would_run(model, name):
    (model / name).write_bytes(b"damaged")
    with pytest.raises(InputError, match=f"{name} is missing or damaged"):
        Predictor(model)


def test_outputs_that_are_not_numbers_are_never_an_answer(tmp_path, photos):
    with pytest.raises(InputError, match="not a number"):
        Predictor(colour_bundle(tmp_path / "broken", gain=np.nan)).predict(photos)


@pytest.mark.parametrize("batch_size", [None, 1, 5])
def test_many_files_keep_their_order_on_several_cores(tmp_path, model, monkeypatch, batch_size):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    wanted = np.random.default_rng(0).integers(3, size=70).tolist()
    paths = write_photos(tmp_path / "many", [list(RGB)[index] for index in wanted])
    for index in (0, 5, 6, 7, 8, 9, 69):
        paths[index].unlink()
        wanted[index] = None
    pipeline = open_pipeline(model)
    if batch_size:
        monkeypatch.setattr("vitfit.pipeline._FILES_A_CORE", 1000)
        pipeline.session.batch_size = batch_size
    items = pipeline.stream(paths)
    assert [None if isinstance(i, InputError) else i.answer.index for i in items] == wanted


def test_the_graph_and_the_weights_give_the_same_answers(tmp_path, photos):
    path = tiny_bundle(tmp_path / "tiny", head="patch", graph=True)
    on_onnx, on_torch = (
        Predictor(model, device="cpu").predict(photos) for model in (path, vitfit.load(path))
    )
    for served, loaded in zip(on_onnx, on_torch, strict=True):
        np.testing.assert_allclose(served.probabilities, loaded.probabilities, atol=1e-4)


def test_predicting_imports_nothing_heavy(model, photos):
    command = [sys.executable, "-X", "importtime", "-m", "vitfit", "predict", model, photos[0]]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in finished.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert not imported & {"torch", "timm", "scipy", "sklearn", "onnx", "fastapi", "rich"}


def test_heat_maps_get_a_name_each_and_replace_only_heat_maps(cli, tmp_path, model, photos):
    twin = photos[0].with_suffix(".bmp")
    Image.open(photos[0]).save(twin)
    heat = tmp_path / "heat"
    listed = cli("predict", model, photos[0], twin, "--heatmaps", heat, "--json").json
    assert [Image.open(entry["heatmap"]).size for entry in listed] == [(90, 60)] * 2
    assert listed[0]["heatmap"] != listed[1]["heatmap"]
    assert json.loads((heat / "heatmaps.json").read_text()) == listed
    assert cli("predict", model, twin, "--heatmaps", heat).status == 2
    assert cli("predict", model, twin, "--heatmaps", heat, "--overwrite").status == 0
    assert cli("predict", model, twin, "--heatmaps", twin.parent, "--overwrite").status == 2
