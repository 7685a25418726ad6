import math

import pytest
import safetensors.torch
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import vitfit
from tests.checkpoints import TIMM, assert_close, batch_of, save_timm
from tests.tiny import tiny_model
from vitfit import InputError
from vitfit.adaptation.resize import resize
from vitfit.contract import Prefix
from vitfit.geometry import Grid
from vitfit.models.position_embedding import PositionEmbedding
from vitfit.models.sincos import sincos_table

grids = st.builds(Grid, st.integers(1, 7), st.integers(1, 7))
conventions = st.sampled_from(["timm", "transformers", "torchvision"])


def table_of(model):
    return model.tensors()["pos_embed"][0]


def test_the_patch_convolution_is_cutting_flattening_and_projecting():
    projection = tiny_model(size=(16, 36), patch=(8, 12)).encoder.patch_embed
    batch = batch_of((16, 36))
    cut = [batch[:, :, r : r + 8, c : c + 12] for r in (0, 8) for c in (0, 12, 24)]
    flat = torch.stack([patch.flatten(1) for patch in cut], dim=1)
    by_hand = flat @ projection.proj.weight.flatten(1).T + projection.proj.bias
    assert_close(projection(batch), by_hand, 1e-5)


@given(grids, grids, st.integers(0, 5), conventions)
def test_prefix_rows_come_back_untouched_and_axes_stay_apart(old, new, prefix, convention):
    rows, columns = torch.meshgrid(torch.arange(old.rows), torch.arange(old.columns), indexing="ij")
    cells = torch.stack([rows, columns], dim=-1).flatten(0, 1).float()
    kept = torch.arange(prefix * 2.0).view(prefix, 2) * 1e6 + 0.1
    table = PositionEmbedding(torch.cat([kept, cells])[None], old, Prefix(position_rows=prefix))
    resized = table.resized(new, convention)[0]
    assert torch.equal(resized[:prefix], kept)
    down, across = resized[prefix:].T.unflatten(1, new)
    assert_close(down, down[:, :1].expand(new))
    assert_close(across, across[:1].expand(new))
    assert down[-1, 0] > down[0, 0] or 1 in (old.rows, new.rows)


def test_three_by_four_to_six_by_four_gives_25_rows_and_leaves_the_source_alone():
    source = tiny_model(size=(24, 32))
    before = {name: tensor.clone() for name, tensor in source.tensors().items()}
    resized = resize(source, "48x32")
    assert (len(table_of(source)), len(table_of(resized))) == (13, 25)
    assert torch.equal(table_of(resized)[0], table_of(source)[0])
    fates = resized.history[-1].tensors
    assert fates.keys() == before.keys()
    for name, tensor in resized.tensors().items():
        assert (fates[name] == "copied") == torch.equal(tensor, before[name])
        tensor.zero_()
    assert all(torch.equal(before[name], tensor) for name, tensor in source.tensors().items())
    assert resized.history[-1].position_revision != source.history[-1].position_revision


def test_a_stored_rectangle_is_resized_again_from_its_own_grid(tmp_path):
    save_timm("vit", tmp_path)
    vitfit.transfer(tmp_path, tmp_path / "a", size="16x24", method="timm")
    vitfit.transfer(tmp_path / "a", tmp_path / "b", size="32x48", method="timm")
    small, large = (table_of(vitfit.load(tmp_path / name))[None] for name in "ab")
    assert torch.equal(large, timm.layers.resample_abs_pos_embed(small, (4, 6), (2, 3)))


def test_the_same_count_in_another_shape_is_still_resized():
    source = tiny_model(size=(16, 64))
    resized = resize(source, 32, method="timm")
    expected = timm.layers.resample_abs_pos_embed(table_of(source)[None], (4, 4), (2, 8))
    assert torch.equal(table_of(resized), expected[0])
    assert not torch.equal(table_of(resized), table_of(source))


def test_each_library_has_its_own_bicubic_and_changes_nothing_else():
    source = tiny_model(size=74, patch=2, depth=1)
    methods = ("timm", "transformers", "torchvision")
    results = [resize(source, 32, method=method) for method in methods]
    assert [result.contract.convention for result in results] == list(methods)
    assert len({result.position_revision for result in results}) == 3
    for result in results:
        changed = {name for name, fate in result.history[-1].tensors.items() if fate != "copied"}
        assert changed == {"pos_embed"}


def test_auto_scales_attention_by_the_log_of_the_tokens():
    source = tiny_model(size=(16, 24))
    expected = resize(source, (48, 32), method="torchvision")
    for block in expected.blocks:
        block.attn.fused_attn = False
        block.attn.scale *= math.log(25) / math.log(7)
    batch = batch_of((48, 32))
    assert_close(resize(source, (48, 32)).module(batch), expected.module(batch), 1e-5)


def test_distilled_deit_keeps_both_rows_and_replaces_both_heads(tmp_path):
    source = save_timm("deit distilled", tmp_path, img_size=16, num_classes=5)
    vitfit.transfer(tmp_path, tmp_path / "b", size=24, labels="a,b,c")
    model = vitfit.load(tmp_path / "b")
    assert len(table_of(model)) == 11
    assert torch.equal(table_of(model)[:2], source.pos_embed[0, :2])
    new = {name for name, fate in model.history[-1].tensors.items() if fate != "copied"}
    assert new == {"head.weight", "head.bias", "head_dist.weight", "head_dist.bias"}
    assert len(model.encoder.head_dist.weight) == 3
    assert not model.head_trained


def test_a_class_token_without_a_row():
    resized = resize(tiny_model(size=16, name="deit3_small_patch16_224"), 24)
    assert len(table_of(resized)) == 9
    assert resized.contract.prefix == Prefix(class_tokens=1)


def test_registers_stay_out_of_features_pooling_and_heat_maps():
    model = resize(tiny_model(head="patch", reg_tokens=4), (16, 24))
    output = model.encoder.forward_features(batch_of((16, 24)))
    huge = output.clone()
    huge[:, 1:5] = 1e9
    assert all(map(torch.equal, model.conclude(huge).values(), model.conclude(output).values()))
    assert model.conclude(huge)["heatmap"].shape == (2, 3, 2, 3)


@pytest.mark.parametrize("first", ["columns", "rows"])
def test_a_sine_cosine_table_is_drawn_afresh_in_its_own_axis_order(first):
    source = tiny_model(size=32)
    table_of(source)[1:] = sincos_table(Grid(4, 4), 32, first)
    source = source.rebuilt("fix the table", source.tensors(), {})
    table = table_of(resize(source, (16, 24)))
    assert source.contract.positions == "sincos"
    assert torch.equal(table[0], table_of(source)[0])
    columns, rows = torch.tensor([0, 1, 2, 0, 1, 2.0]), torch.tensor([0, 0, 0, 1, 1, 1.0])
    leading, trailing = (columns, rows) if first == "columns" else (rows, columns)
    assert_close(table[1:, 0], leading.sin())
    assert_close(table[1:, 24], trailing.cos())


def test_a_bfloat16_table_is_resized_in_float32_and_stored_as_it_came(tmp_path):
    tensors = save_timm("vit", tmp_path).bfloat16().state_dict()
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    vitfit.transfer(tmp_path, tmp_path / "b", size="24x56", method="timm")
    stored = safetensors.torch.load_file(tmp_path / "b" / "model.safetensors")
    exact = timm.layers.resample_abs_pos_embed(tensors["pos_embed"].float(), (3, 7))
    assert {tensor.dtype for tensor in stored.values()} == {torch.bfloat16}
    assert torch.equal(stored["pos_embed"], exact.bfloat16())

    model = vitfit.load(tmp_path / "b")
    model.tensors()["head.bias"] += 1e-6
    assert model.stored_tensors()["head.bias"].dtype == torch.float32


def test_a_size_that_would_drop_pixels_is_refused():
    with pytest.raises(InputError, match="30 is not a multiple of patch 14: use 28 or 42"):
        resize(tiny_model(size=28, patch=14), 30)
    with pytest.raises(InputError, match="over the limit"):
        resize(tiny_model(), 4000)


def test_swin_keeps_or_scales_its_window(tmp_path):
    save_timm("swin", tmp_path, img_size=56, window_size=7)
    source = vitfit.load(tmp_path)
    for method, window in (("auto", 8), ("timm", 8), ("transformers", 7)):
        model = resize(source, 64, method=method)
        first, last = (stage.blocks[1] for stage in model.blocks)
        assert last.input_resolution == (8, 8)
        assert last.attn.relative_position_bias_table.shape == ((2 * window - 1) ** 2, 2)
        assert last.attn.relative_position_index.shape == (window**2, window**2)
        assert first.attn_mask.shape[1:] == (window**2, window**2)
        assert model.module(batch_of((64, 64))).isfinite().all()


def test_a_window_cut_down_to_the_map_keeps_each_offsets_bias(tmp_path):
    save_timm("swin", tmp_path)
    source = vitfit.load(tmp_path)
    resized = resize(source, (16, 24), method="transformers")
    old, new = (model.blocks[1].blocks[0].attn._get_rel_pos_bias() for model in (source, resized))
    corner = [0, 1, 2, 4, 5, 6]
    assert torch.equal(new, old[:, :, corner][:, :, :, corner])


@pytest.mark.parametrize("name", ["eva02", "dinov3"])
@pytest.mark.parametrize("size", [(16, 24), (24, 16)])
def test_a_rotary_model_matches_one_built_at_the_new_size(name, size, tmp_path):
    save_timm(name, tmp_path, img_size=16)
    resized = resize(vitfit.load(tmp_path), size)
    architecture, args = TIMM[name]
    built = timm.create_model(architecture, **{"num_classes": 3, **args, "img_size": size}).eval()
    built.load_state_dict(resized.tensors())
    assert resized.contract.positions == "rotary"
    assert_close(resized.module(batch_of(size)), built(batch_of(size)), 1e-5)


@pytest.mark.parametrize("patch", [(16, 16), (12, 20)])
def test_a_larger_patch_embeds_the_enlarged_image_as_before(patch):
    source = tiny_model(size=(8, 8))
    resized = resize(source, patch, patch=patch)
    batch = batch_of((8, 8))
    enlarged = functional.interpolate(batch, patch, mode="bicubic", antialias=True)
    assert resized.contract.grid == source.contract.grid
    assert_close(resized.module(enlarged), source.module(batch))


def test_a_convolutional_model_gets_only_a_new_contract(tmp_path):
    save_timm("convnext", tmp_path)
    source = vitfit.load(tmp_path)
    resized = resize(source, "70x45", crop="pad")
    assert (resized.contract.size, resized.contract.grid) == ((70, 45), None)
    assert set(resized.history[-1].tensors.values()) == {"copied"}
    with pytest.raises(InputError, match="no patches"):
        resize(source, 64, patch=8)
    with pytest.raises(InputError, match="larger size"):
        resize(source, 8)
