import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

import vitfit
from tests.checkpoints import TIMM, save_timm
from tests.tiny import tiny_model
from vitfit.adaptation.resize import resize
from vitfit.compression.guide import fit_guides
from vitfit.compression.merging import match, merge, seniority
from vitfit.compression.reduced import Reduced, schedule
from vitfit.geometry import Grid
from vitfit.runtime import ONNX
from vitfit.runtimes.onnx.build import export_graph
from vitfit.runtimes.onnx.quantise import Quantiser
from vitfit.runtimes.onnx.session import OnnxSession
from vitfit.tasks.classify.decision import expected_losses

KINDS = {
    "class token": {},
    "patch head": {"head": "patch"},
    "registers and LayerScale": {"reg_tokens": 4, "init_values": 0.5, "no_embed_class": True},
    "mean pooling": {"global_pool": "avg"},
    "attention pooling": {"global_pool": "map", "class_token": False},
    "distilled": {"name": "deit_tiny_distilled_patch16_224"},
}


def batch_of(count, seed=0):
    return torch.randn(count, 3, 32, 48, generator=torch.Generator().manual_seed(seed))


def reduced(model, plan):
    return Reduced(model, plan, fit_guides(model, plan, [batch_of(8, seed=2)]) if plan else {})


@given(st.integers(1, 20), st.integers(1, 20))
def test_seniority_orders_every_patch_with_the_coarse_lattice_first(rows, columns):
    order = seniority(Grid(rows, columns)).tolist()
    assert sorted(order) == list(range(rows * columns))
    lattice = {r * columns + c for r in range(0, rows, 2) for c in range(0, columns, 2)}
    assert set(order[: len(lattice)]) == lattice


@given(st.integers(2, 60), st.integers(0, 59), st.integers(0, 999))
def test_merging_conserves_area_and_length_and_fills_every_place(count, fewer, seed):
    generator, keep = torch.Generator().manual_seed(seed), max(count - fewer, 1)
    tokens = torch.randn(2, count, 8, generator=generator)
    sizes = torch.randint(1, 5, (2, count), generator=generator).float()
    merged, totals = merge(tokens, sizes, match(tokens, sizes, keep))
    assert merged.shape == (2, keep, 8) and totals.min() >= 1
    assert totals.sum(dim=1).equal(sizes.sum(dim=1))
    assert torch.allclose((totals * merged.norm(dim=2)).sum(1), (sizes * tokens.norm(dim=2)).sum(1))


@given(st.integers(0, 199))
def test_a_rare_token_survives_alone_wherever_it_stands(place):
    generator = torch.Generator().manual_seed(place)
    kinds = torch.randn(4, 32, generator=generator)
    tokens = kinds[torch.arange(200) % 3] + 0.1 * torch.randn(200, 32, generator=generator)
    tokens[place] = kinds[3]
    places = match(tokens[None], torch.ones(1, 200), 8).places()[0]
    assert (places == places[place]).sum() == 1


def test_the_guide_measures_distance_along_the_channels_that_are_read():
    model = tiny_model(depth=3)
    with torch.no_grad():
        for norm in (model.encoder.norm, model.blocks[2].norm1, model.blocks[2].norm2):
            norm.weight[:16] = 0
    coordinates = fit_guides(model, [1], [batch_of(16)])[1][:, 1:]
    assert coordinates[:16].square().sum() < 0.1 * coordinates[16:].square().sum()


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_merging_nothing_or_only_identical_tokens_changes_no_answer(kind, monkeypatch):
    model, batch = tiny_model(depth=4, **KINDS[kind]), batch_of(2)
    for ours, theirs in zip(
        reduced(model, {})(batch).values(), model.read(batch).values(), strict=True
    ):
        assert torch.allclose(ours, theirs, atol=1e-4)

    # Two kinds of patch and no positions, under registers far larger than either.
    model.encoder.pos_embed.zero_()
    if model.contract.prefix.register_tokens:
        model.encoder.reg_token *= 1000
    batch = batch[..., :8, :16].repeat(1, 1, 4, 3)
    monkeypatch.setattr("vitfit.compression.reduced._LARGEST_PULL", 100.0)
    for ours, theirs in zip(
        reduced(model, {0: 12, 2: 3})(batch).values(), model.read(batch).values(), strict=True
    ):
        assert torch.allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("kind", ["class token", "patch head"])
def test_a_merged_int8_graph_answers_each_image_whatever_its_neighbours(kind):
    model = tiny_model(depth=4, **KINDS[kind])
    module, batch = reduced(model, schedule(model, 0.5)), batch_of(5)
    graph = export_graph(module, module.forward, model.contract)
    with torch.no_grad():
        expected = module(batch)["logits"]
    assert np.allclose(
        OnnxSession(graph, model.contract).run(batch.numpy())["logits"], expected, atol=1e-4
    )

    small = Quantiser(graph, [batch_of(8, seed=1).numpy()]).graph(1.0)
    onnx.checker.check_model(small)
    batch[0] *= 50
    session = OnnxSession(small, model.contract)
    alone = np.concatenate([session.run(image[None].numpy())["logits"] for image in batch])
    assert np.allclose(session.run(batch.numpy())["logits"], alone, atol=1e-5)


def test_int8_weights_cannot_saturate_and_outlying_channels_do_no_harm():
    model = tiny_model()
    with torch.no_grad():
        for block in model.encoder.blocks:
            block.norm2.weight[3] *= 200
            block.mlp.fc1.weight[:, 3] /= 200
    graph, batch = ONNX.build(model)[ONNX.file], batch_of(8).numpy()
    quantiser = Quantiser(graph, [batch_of(16, seed=1).numpy()])
    small = quantiser.graph(1.0)
    exact, rounded = (OnnxSession(g, model.contract).run(batch)["logits"] for g in (graph, small))
    assert np.abs(rounded - exact).max() < 0.1 * exact.std()
    arrays = map(numpy_helper.to_array, onnx.load_from_string(small).graph.initializer)
    assert [np.abs(a).max() for a in arrays if a.dtype == np.int8 and a.ndim] == [63] * 8

    wary = onnx.load_from_string(quantiser.graph(np.median(quantiser.errors)))
    assert sum(node.op_type == "MatMulIntegerToFloat" for node in wary.graph.node) == 5


@pytest.mark.parametrize("family", ["merged", *sorted(set(TIMM) - {"resnet", "convnext"})])
def test_queries_meet_keys_in_int8_and_the_answer_stays(family, tmp_path):
    if family == "merged":
        model = tiny_model(depth=4, qk_norm=True)
        module = reduced(model, {0: 23})
        graph = export_graph(module, module.forward, model.contract)
    else:
        save_timm(family, tmp_path)
        model = resize(vitfit.load(tmp_path), (32, 48) if "swin" not in family else (32, 64))
        graph = ONNX.build(model)[ONNX.file]
    batch = torch.randn(8, 3, *model.contract.size, generator=torch.Generator().manual_seed(0))
    small = Quantiser(graph, [batch.numpy()]).graph(1.0)
    onnx.checker.check_model(small)
    assert any(node.output[0].endswith(".keys") for node in onnx.load_from_string(small).graph.node)
    exact, rounded = (OnnxSession(g, model.contract).run(batch.numpy()) for g in (graph, small))
    assert (
        np.abs(rounded["embedding"] - exact["embedding"]).mean() < 0.06 * exact["embedding"].std()
    )


@pytest.mark.parametrize("noise", [0.0, 0.3, 1.0, 3.0])
def test_the_estimate_matches_the_loss_on_labels_when_the_model_is_calibrated(noise):
    random = np.random.default_rng(0)
    logits = random.normal(0, 4, (40_000, 20)).astype(np.float32)
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    changed = logits + random.normal(0, noise, logits.shape).astype(np.float32)
    lost = 100 * (np.mean(logits.argmax(1) == truth) - np.mean(changed.argmax(1) == truth))
    contract = tiny_model(labels=map(str, range(20))).contract
    estimate = expected_losses(logits, changed, contract).mean()
    assert estimate == pytest.approx(lost, rel=0.25, abs=0.1)


def test_the_estimate_sees_a_change_at_a_threshold():
    contract = tiny_model().contract
    logits, changed = np.float32([[0, -4.5, -9]]), np.float32([[0, -4.9, -9]])
    wary = contract.changed(thresholds={"hole": 0.01})
    assert expected_losses(logits, changed, wary) > 100 * expected_losses(logits, changed, contract)
