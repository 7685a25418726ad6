import json
from types import SimpleNamespace

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

import vitfit
from tests.tiny import random_tensors, tiny_bundle
from vitfit.adaptation.resize import resize
from vitfit.models.architecture import Architecture
from vitfit.models.checkpoint import Checkpoint
from vitfit.models.hub import HubFolder
from vitfit.models.loading import load_model, model_from
from vitfit.runtimes.pytorch.session import TorchSession
from vitfit.runtimes.saving import save_bundle
from vitfit.workflows import size_latency


def counted_flops(module, size, device="meta"):
    """Without storage, attention runs as plain matrix products, all of which the counter sees."""
    with FlopCounterMode(display=False) as counter:
        module.to(device).eval()(torch.empty(1, 3, *size, device=device))
    return counter.get_total_flops()


def timm_folder(folder, name):
    """A config, and weights that are a header and nothing more."""
    model = timm.create_model(name, device="meta")
    config = {"architecture": name, "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    header = json.dumps({key: {"shape": t.shape} for key, t in model.state_dict().items()}).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    return folder


def test_the_arithmetic_of_a_larger_image(cli):
    costs = cli("cost", "--size", 224, 384, 1024, "--patch", 16, "--json").json
    assert [each["tokens"] for each in costs] == [197, 577, 4097]
    assert [each["attention_pairs"] for each in costs] == [38_809, 332_929, 4097**2]
    assert costs[1]["ratios"]["attention_pairs"] == pytest.approx(8.58, abs=0.005)
    assert costs[1]["ratios"]["pixels"] == pytest.approx(2.94, abs=0.005)
    assert costs[0]["attention_bytes"] == 12 * 38_809 * 4


@pytest.mark.parametrize("sizes", ["640x256 32", "640x256 --size 32", "640x256,32"])
def test_sizes_come_in_any_of_the_usual_spellings(cli, sizes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "32").mkdir()
    (tmp_path / "2nd").mkdir()
    model = timm_folder(tmp_path / "2nd", "vit_tiny_patch16_224").name
    costs = cli("cost", "--size", *sizes.split(), "--size", 16, model, "--json").json
    assert [each["grid"] for each in costs] == [[40, 16], [2, 2], [1, 1]]


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("vit_base_patch16_224", (640, 256)),
        ("deit_tiny_distilled_patch16_224", (32, 48)),
        ("vit_small_patch14_reg4_dinov2", (224, 448)),
        ("vit_base_patch16_siglip_224", (96, 160)),
        ("eva02_tiny_patch14_224", (224, 336)),
        ("beit_base_patch16_224", (160, 320)),
        ("swin_tiny_patch4_window7_224", (224, 448)),
        ("swin_tiny_patch4_window7_224", (160, 384)),
        ("swin_s3_tiny_224", (224, 448)),
    ],
)
def test_flops_of_timm_models_match_pytorch_s_counter(tmp_path, name, size):
    (cost,) = vitfit.cost(timm_folder(tmp_path, name), size=size)
    model = timm.create_model(name, img_size=size, device="meta")
    assert cost.flops == pytest.approx(counted_flops(model, size), rel=0.002)


@pytest.mark.parametrize(
    ("model_class", "settings"),
    [
        ("ViTForImageClassification", {"id2label": dict(enumerate("abc"))}),
        ("DeiTModel", {}),
        ("Dinov2WithRegistersModel", {"use_swiglu_ffn": True}),
        ("CLIPVisionModel", {}),
        ("SiglipVisionModel", {}),
        ("SwinModel", {}),
    ],
)
def test_flops_of_transformers_models_match_pytorch_s_counter(tmp_path, model_class, settings):
    kind = getattr(transformers, model_class)
    config = kind.config_class(architectures=[model_class], num_hidden_layers=4, **settings)
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        model = kind(config)
    (cost,) = vitfit.cost(tmp_path)
    assert cost.flops == pytest.approx(counted_flops(model, cost.size), rel=0.002)


@pytest.mark.parametrize(
    "processor",
    [
        None,
        {"size": {"shortest_edge": 64}, "crop_size": {"height": 56, "width": 56}},
        {"size": {"height": 28, "width": 42}, "crop_size": 56, "do_center_crop": False},
        {"size": 64, "crop_size": 42},
    ],
)
def test_dinov2_is_counted_at_the_size_that_it_loads_at(tmp_path, processor):
    small = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.Dinov2Config(image_size=70, **small)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    if processor:
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    (cost,) = vitfit.cost(tmp_path)
    assert cost.size == vitfit.load(tmp_path).contract.size
    assert (cost.size == (70, 70)) == (processor is None)


def test_swin_s_attention_grows_with_the_pixels_and_not_their_square(tmp_path):
    folder = timm_folder(tmp_path, "swin_tiny_patch4_window7_224")
    small, large = vitfit.cost(folder, size=[224, (448, 896)])
    assert (small.tokens, small.attention_pairs) == (56 * 56, 64 * 49**2)
    assert large.ratios["attention_pairs"] == large.ratios["attention_flops"] == 8


def test_a_bundle_gives_its_own_size_tokens_and_heads(tmp_path):
    bundle = tiny_bundle(tmp_path / "model", head="patch", reg_tokens=2)
    (cost,) = vitfit.cost(bundle)
    model = load_model(bundle)
    assert (cost.size, cost.tokens) == ((32, 48), 4 * 6 + 3)
    assert cost.attention_bytes == 4 * model.encoder.blocks[0].attn.num_heads * 27**2
    assert cost.flops == pytest.approx(counted_flops(model.module, cost.size), rel=0.002)


def tiny_swin(window=4):
    shape = {"embed_dim": 16, "depths": [1, 1], "num_heads": [2, 2], "window_size": window}
    architecture = Architecture(name="swin_tiny_patch4_window7_224").with_args(
        img_size=(64, 64), in_chans=3, num_classes=0, **shape
    )
    preprocessing = {"size": (64, 64), "mean": (0.5,) * 3, "std": (0.5,) * 3}
    tensors = random_tensors(architecture.skeleton())
    return model_from(Checkpoint(architecture, tensors, preprocessing, ()), "tiny")


@pytest.mark.parametrize("window", [4, [[2, 4], [8, 8]]])
@pytest.mark.parametrize("method", ["auto", "timm", "transformers", "torchvision"])
def test_a_resized_swin_is_counted_with_the_windows_that_it_has(tmp_path, method, window):
    resized = resize(tiny_swin(window), (16, 128), method=method)
    save_bundle(resized, tmp_path)
    (cost,) = vitfit.cost(tmp_path)
    assert cost.flops == pytest.approx(counted_flops(resized.module, cost.size), rel=0.002)


def test_the_swin_that_is_timed_is_the_one_that_is_counted(tmp_path, monkeypatch):
    timed = []
    monkeypatch.setattr(
        size_latency, "TorchSession", lambda m, _: timed.append(m) or TorchSession(m)
    )
    save_bundle(tiny_swin(), tmp_path)
    (cost,) = vitfit.cost(tmp_path, size=(96, 128), measure=True)
    assert cost.flops == pytest.approx(counted_flops(timed[0].module, cost.size), rel=0.002)


def test_a_hub_model_needs_only_the_header_of_its_weights(tmp_path, monkeypatch):
    weights = timm_folder(tmp_path, "vit_tiny_patch16_224") / "model.safetensors"
    expected = vitfit.cost(tmp_path)
    header = json.loads(weights.read_bytes()[8:])
    weights.unlink()
    answer = SimpleNamespace(tensors={key: SimpleNamespace(**v) for key, v in header.items()})
    monkeypatch.setattr(HubFolder, "fetch", lambda self, name: tmp_path / name)
    monkeypatch.setattr(huggingface_hub, "parse_safetensors_file_metadata", lambda *a, **k: answer)
    assert vitfit.cost("some/model") == expected


def test_measure_and_plot(tmp_path, cli):
    bundle, plot = tiny_bundle(tmp_path / "model"), tmp_path / "cost.png"
    arguments = ("cost", bundle, "--size", "32x48", "64x96", "--measure", "--plot", plot)
    first, second = cli(*arguments, "--json").json
    assert second["ratios"]["latency_ms"] == second["latency_ms"] / first["latency_ms"]
    assert Image.open(plot).format == "PNG"
    assert "exists" in cli(*arguments).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--size 384 --patch 14", "378 or 392"),
        ("--size 224 38x", "not a size"),
        ("--size 224 --plot cost.doc", ".png"),
        ("--size 8192 --measure", "too long to time"),
        ("one two --size 224", "(two)"),
        ("missing", "no file or folder"),
    ],
)
def test_bad_input(cli, arguments, cause):
    done = cli("cost", *arguments.split())
    assert done.status == 2
    assert cause in done.err


@pytest.mark.parametrize("name", ["vit_tiny_r_s16_p8_224", "hiera_tiny_224", "samvit_base_patch16"])
def test_a_model_that_only_looks_like_a_plain_vit_is_refused(tmp_path, name):
    with pytest.raises(vitfit.InputError, match="not a plain ViT"):
        vitfit.cost(timm_folder(tmp_path, name))


def test_models_whose_shape_cannot_be_read_are_refused(tmp_path):
    safetensors.torch.save_file({"a": torch.zeros(1)}, tmp_path / "bare.safetensors")
    with pytest.raises(vitfit.InputError, match="vitfit transfer"):
        vitfit.cost(tmp_path / "bare.safetensors")
    with pytest.raises(vitfit.InputError, match="resnet18 is not a plain ViT"):
        vitfit.cost(timm_folder(tmp_path, "resnet18"))
    (tmp_path / "model.safetensors").write_text("cut short")
    with pytest.raises(vitfit.InputError, match="damaged"):
        vitfit.cost(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "vit_tiny_patch16_224",
        "vit_huge_patch14_224",
        "vit_so400m_patch14_siglip_224",
        "vit_giant_patch14_dinov2",
        "vit_huge_plus_patch16_dinov3",
    ],
)
def test_the_heads_that_weights_do_not_show_are_timm_s(tmp_path, name):
    (cost,) = vitfit.cost(timm_folder(tmp_path, name))
    heads = timm.create_model(name, depth=1, device="meta").blocks[0].attn.num_heads
    assert cost.attention_bytes == 4 * heads * cost.attention_pairs
