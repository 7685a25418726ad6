"""Each export, loaded by its target library's ordinary code."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image

import vitfit
from tests.checkpoints import (
    TIMM,
    TRANSFORMERS,
    assert_close,
    batch_of,
    save_timm,
    save_transformers,
    transformers_answer,
)
from tests.tiny import LABELS, tiny_bundle
from vitfit import InputError
from vitfit.images.preprocess import load_pixels, normalise
from vitfit.runtimes.onnx.session import inference_session

SOURCES = [("timm", name) for name in TIMM] + [("transformers", name) for name in TRANSFORMERS]
# The words that each refusal must hold. Every other export must work.
NOT_TO_TIMM = {
    ("transformers", "dinov2 classifier"): "no head that reads",
    ("transformers", "dinov2 registers classifier"): "no head that reads",
    ("transformers", "swin"): "--method timm",
}
NOT_TO_TRANSFORMERS = {
    ("timm", "vit averaged"): "class token",
    ("timm", "eva02"): "no model like",
    ("timm", "eva02 unfused"): "no model like",
    ("timm", "dinov3"): "other answers",
    ("timm", "convnext"): "no model like",
    ("transformers", "siglip classifier"): "class token",
}


def saved(source, folder):
    (save_timm if source[0] == "timm" else save_transformers)(source[1], folder)
    return folder


def load_in_transformers(folder):
    (name,) = json.loads((folder / "config.json").read_text())["architectures"]
    model, found = getattr(hf, name).from_pretrained(folder, output_loading_info=True)
    assert not any(found.values())
    return model.eval()


@pytest.mark.parametrize("source", SOURCES, ids=" ".join)
def test_every_family_goes_out_to_both_libraries_or_is_refused(source, tmp_path):
    model = tmp_path / "b"
    vitfit.transfer(saved(source, tmp_path / "in"), model, size=40, method=source[0])
    batch = batch_of((40, 40))
    expected = vitfit.load(model).module(batch)
    for library, refusals in (("timm", NOT_TO_TIMM), ("transformers", NOT_TO_TRANSFORMERS)):
        out = tmp_path / library
        if source in refusals:
            with pytest.raises(InputError, match=refusals[source]):
                vitfit.export(model, out, to=library)
            assert not out.exists()
            continue
        vitfit.export(model, out, to=library)
        if library == "timm":
            found = timm.create_model(f"local-dir:{out}", pretrained=True).eval()(batch)
        else:
            found = transformers_answer(load_in_transformers(out), batch)
        assert_close(found, expected)


@pytest.mark.parametrize("name", ["vit", "deit distilled", "deit3", "dinov2"])
def test_a_rectangle_goes_to_transformers(name, tmp_path):
    vitfit.transfer(saved(("timm", name), tmp_path / "in"), tmp_path / "b", size="56x24")
    vitfit.export(tmp_path / "b", tmp_path / "out", to="transformers")
    batch = batch_of((56, 24))
    outputs = load_in_transformers(tmp_path / "out")(batch)
    found = outputs.pooler_output if name == "dinov2" else outputs.logits
    assert_close(found, vitfit.load(tmp_path / "b").module(batch))


@pytest.mark.parametrize("name", ["dinov2 registers", "clip", "siglip", "beit"])
def test_a_rectangle_that_transformers_would_scramble_is_refused(name, tmp_path):
    vitfit.transfer(saved(("timm", name), tmp_path / "in"), tmp_path / "b", size="16x64")
    with pytest.raises(InputError, match=r"square.*2x8.*--to timm"):
        vitfit.export(tmp_path / "b", tmp_path / "out", to="transformers")


@pytest.mark.parametrize(
    ("size", "crop", "order"),
    [
        ("48x32", "stretch", "bgr"),
        ("48x32", "center", "rgb"),
        (32, "center", "rgb"),
        ("48x32", "pad", "rgb"),
    ],
)
def test_one_file_gives_the_same_logits_everywhere(size, crop, order, tmp_path):
    file = tmp_path / "photo.png"
    noise = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    Image.fromarray(noise).resize((90, 61), Image.Resampling.BICUBIC).save(file)
    source = saved(("timm", "vit"), tmp_path / "in")
    vitfit.transfer(
        source, tmp_path / "b", size=size, crop=crop, channel_order=order, labels=LABELS
    )
    model = vitfit.load(tmp_path / "b")
    batch = normalise(load_pixels(file, model.contract)[None], model.contract)
    expected = model.module(torch.from_numpy(batch))
    for library in ("timm", "transformers", "onnx"):
        vitfit.export(tmp_path / "b", tmp_path / library, to=library)

    theirs = timm.create_model(f"local-dir:{tmp_path / 'timm'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    assert_close(theirs(transform(Image.open(file))[None]), expected, 1e-5)
    assert tuple(theirs.pretrained_cfg["label_names"]) == LABELS

    processor = hf.AutoImageProcessor.from_pretrained(tmp_path / "transformers")
    theirs = hf.AutoModelForImageClassification.from_pretrained(tmp_path / "transformers")
    pixels = processor(Image.open(file), return_tensors="pt").pixel_values
    as_rgb = torch.from_numpy(batch).flip(1) if order == "bgr" else torch.from_numpy(batch)
    assert_close(pixels, as_rgb, 2.1 / 255 / 0.5)  # Its resize may round a pixel the other way.
    assert_close(theirs(as_rgb).logits, expected, 1e-5)
    assert tuple(theirs.config.id2label.values()) == LABELS
    again = vitfit.load(tmp_path / "transformers").contract
    assert np.array_equal(
        load_pixels(file, again), load_pixels(file, model.contract.changed(channel_order="rgb"))
    )

    logits = inference_session((tmp_path / "onnx" / "model.onnx").read_bytes()).run(
        None, {"pixels": batch}
    )[0]
    assert_close(torch.from_numpy(logits), expected, 1e-5)


@pytest.mark.parametrize("name", ["dinov2 registers", "dinov3", "swin", "beit"])
def test_feature_maps_go_to_onnx(name, tmp_path):
    source = saved(("transformers", name), tmp_path / "in")
    vitfit.transfer(source, tmp_path / "b", size="72x40")
    model, batch = vitfit.load(tmp_path / "b"), batch_of((72, 40)).repeat(2, 1, 1, 1)[:3]
    layers = None if model.head == "none" else [-1, 0]
    result = vitfit.export(tmp_path / "b", tmp_path / "maps.onnx", to="onnx", layers=layers)
    session = inference_session((tmp_path / "maps.onnx").read_bytes())
    assert result.outputs == (("features_1", "features_0") if layers else ("features", "embedding"))
    found = session.run(None, {"pixels": batch.numpy()})[0]
    assert_close(torch.from_numpy(found), model.features(batch))
    assert json.loads(session.get_modelmeta().custom_metadata_map["contract"])["size"] == [72, 40]
    assert b"Resize" not in (tmp_path / "maps.onnx").read_bytes()


def test_a_patch_head_goes_only_to_onnx_and_as_the_served_file(cli, tmp_path):
    model = tiny_bundle(tmp_path / "b", head="patch", graph=True)
    refused = cli("export", model, "-o", tmp_path / "out", "--to", "timm")
    assert refused.status == 2
    assert "patch-level head" in refused.err and "--to onnx" in refused.err
    assert cli("export", model, "-o", tmp_path / "out", "--to", "onnx").status == 0
    assert (tmp_path / "out" / "model.onnx").read_bytes() == (model / "model.onnx").read_bytes()
    assert cli("export", model, "-o", tmp_path / "out", "--to", "onnx").status == 2
    assert cli("export", model, "-o", model, "--to", "onnx", "--overwrite").status == 2
