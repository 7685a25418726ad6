import json
import subprocess
import sys

import pytest
import torch

import vitfit
from tests.checkpoints import assert_close, batch_of
from tests.tiny import LABELS, tiny_bundle, tiny_model
from vitfit import InputError, bundle
from vitfit.bundle import Step
from vitfit.models.surgery import shortened, with_distillation_token
from vitfit.runtimes.saving import save_bundle

BATCH = batch_of((32, 48))


@pytest.mark.parametrize("head", ["plain", "patch", "none"])
def test_a_bundle_gives_back_the_model_and_its_attachments(head, tmp_path):
    model = tiny_model(head=head).recorded(Step(action="note"), attachments={"seen.bin": b"\0x"})
    save_bundle(model, tmp_path)
    again = vitfit.load(tmp_path)
    assert torch.equal(again.module(BATCH), model.module(BATCH))
    assert (again.manifest, again.attachments) == (model.manifest, model.attachments)


def test_shortening_keeps_the_first_blocks():
    model = tiny_model(depth=3)
    short = shortened(model, 2)
    assert (short.depth, model.depth, short.head_trained) == (2, 3, False)
    assert torch.equal(short.features(BATCH), model.features(BATCH, layers=1))
    assert short.history[-1].tensors["blocks.2.norm1.bias"] == "dropped"
    with pytest.raises(InputError, match="0 to 1"):
        short.features(BATCH, layers=[2])


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "deit3_small_patch16_224"])
def test_a_distillation_token_starts_as_a_second_class_token(name):
    model = tiny_model(name=name)
    distilled = with_distillation_token(model)
    tokens = distilled.encoder._pos_embed(distilled.encoder.patch_embed(BATCH))
    assert torch.equal(tokens[:, 1:], model.encoder._pos_embed(model.encoder.patch_embed(BATCH)))
    output = distilled.encoder.forward_features(BATCH)
    assert_close(distilled.read(BATCH)["logits"], model.encoder.head(output[:, 0]), 1e-5)
    with pytest.raises(InputError, match="without registers"):
        with_distillation_token(tiny_model(reg_tokens=2))


def test_inspect_describes_a_bundle_without_torch(tmp_path):
    code = (
        "import sys, atexit\n"
        "atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr))\n"
        "from vitfit.cli.app import run; run()"
    )
    arguments = ["inspect", tiny_bundle(tmp_path / "b"), "--json"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, check=True)
    shown = json.loads(done.stdout)
    assert [shown[key] for key in ("size", "patch", "grid")] == [[32, 48], [8, 8], [4, 6]]
    assert shown["labels"] == list(LABELS)
    assert done.stderr.strip() == b"False"


@pytest.mark.parametrize("swapped", [bundle.WEIGHTS, bundle.GRAPH])
def test_verify_notices_a_file_that_computes_something_else(swapped, cli, tmp_path):
    good, other = (
        bundle.open_bundle(tiny_bundle(tmp_path / str(seed), seed=seed, graph=True))
        for seed in (0, 1)
    )
    shown = cli("inspect", good.path, "--verify", "--tensors")
    assert (shown.status, shown.out.count("Verified")) == (0, 2)
    assert "blocks.1.mlp.fc2.bias" in shown.out
    files = {name: good.read(name) for name in good.manifest.checksums}
    bundle.write_bundle(good.path, good.manifest, files | {swapped: other.read(swapped)})
    assert cli("inspect", good.path).status == 0
    refused = cli("inspect", good.path, "--verify")
    assert refused.status == 2
    assert "no longer gives its stored outputs" in refused.err
