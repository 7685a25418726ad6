import json
import os
import socket
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vitfit
from tests.tiny import tiny_bundle
from vitfit.costing.tiling import Tiling
from vitfit.geometry import Grid, Size
from vitfit.images.preprocess import load_pixels, normalise
from vitfit.models.loading import load_model
from vitfit.multimodal.vector_file import Embedded, StoredVectors, vector_file
from vitfit.multimodal.views import pool_patches


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """Three rows and five columns of patches, and registers that must stay out of the vectors."""
    return tiny_bundle(tmp_path_factory.mktemp("embed") / "model", size=(24, 40), reg_tokens=2)


def noise(folder, *sizes):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{index:02d}.png" for index in range(len(sizes))]
    for seed, (path, size) in enumerate(zip(paths, sizes, strict=True)):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), "u1")).save(path)
    return paths


@torch.no_grad()
def test_class_vectors_are_the_model_s_embeddings(bundle, tmp_path, cli):
    paths = noise(tmp_path / "in", (30, 50), (90, 20))
    assert cli("embed", bundle, tmp_path / "in", "-o", tmp_path / "v.npz").status == 0
    stored, model = np.load(tmp_path / "v.npz"), load_model(bundle)
    pixels = np.stack([load_pixels(path, model.contract) for path in paths])
    expected = model.read(torch.from_numpy(normalise(pixels, model.contract)))["embedding"]
    np.testing.assert_allclose(stored["vectors"], expected, atol=1e-5)
    assert stored["paths"].tolist() == [str(path) for path in paths]


@torch.no_grad()
def test_high_detail_is_the_overview_and_then_each_tile_row_by_row(bundle, tmp_path):
    (path,) = noise(tmp_path, (2 * 24, 3 * 40))
    vitfit.embed(bundle, path, tmp_path / "v.npz", detail="high", tile=40)
    stored, model = np.load(tmp_path / "v.npz"), load_model(bundle)
    assert (stored["tiles"].tolist(), stored["grid"].tolist()) == ([[2, 3]], [3, 5])
    views = stored["vectors"].reshape(7, 3, 5, -1)
    tile = np.asarray(Image.open(path))[24:, 40:80]
    for view, pixels in ((0, load_pixels(path, model.contract)), (1 + 3 + 1, tile)):
        expected = model.features(torch.from_numpy(normalise(pixels[None], model.contract)))
        np.testing.assert_allclose(views[view], expected[0].permute(1, 2, 0), atol=1e-5)


@pytest.mark.parametrize("detail", ["low", "high"])
@pytest.mark.parametrize("pool", [1, 2])
def test_the_count_is_the_one_that_tokens_promised(bundle, tmp_path, detail, pool):
    paths = noise(tmp_path, (64, 64), (65, 200), (7, 130))
    options = {"detail": detail, "pool": pool, "tile": 64}
    vitfit.embed(bundle, paths, tmp_path / "v.safetensors", vectors="patches", **options)
    promised = vitfit.tokens(paths, for_="tiles", encoder=(24, 40), patch=8, **options)
    stored = StoredVectors(tmp_path / "v.safetensors")
    assert [len(each) for each in stored] == [line.image_tokens for line in promised]


@given(st.integers(1, 7), st.integers(1, 7), st.integers(1, 8))
def test_pooling_averages_the_patches_that_each_group_has(rows, columns, pool):
    features = torch.arange(2.0 * rows * columns).reshape(1, 2, rows, columns)
    expected = [
        features[0, :, row : row + pool, column : column + pool].mean(dim=(1, 2))
        for row in range(0, rows, pool)
        for column in range(0, columns, pool)
    ]
    assert len(expected) == Tiling(Grid(rows, columns), pool).pooled.cells
    torch.testing.assert_close(pool_patches(features, pool)[0], torch.stack(expected))


def test_both_formats_hold_the_same_and_their_own_libraries_read_them(bundle, tmp_path):
    paths = noise(tmp_path / "caf\u00e9", (30, 50), (90, 20))
    for name in ("v.npz", "v.safetensors"):
        vitfit.embed(bundle, paths, tmp_path / name, pool=2, size=(32, 16))
    archive = np.load(tmp_path / "v.npz")
    tensors = safetensors.numpy.load_file(tmp_path / "v.safetensors")
    assert json.loads(tensors.pop("paths").tobytes()) == archive["paths"].tolist()
    assert tensors["grid"].tolist() == [2, 1]
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(tensor, archive[name])
    np.testing.assert_array_equal(StoredVectors(tmp_path / "v.npz")[-1], tensors["vectors"][2:])


@pytest.mark.parametrize("name", ["v.npz", "v.safetensors"])
def test_writing_holds_one_image_at_a_time(tmp_path, name):
    image = Embedded(tmp_path, Size(1, 1), Grid(0, 0), np.ones((256, 256), np.float32))
    tracemalloc.start()
    with vector_file(tmp_path / name, Grid(16, 16), {}, overwrite=False) as writer:
        for _ in range(100):
            writer.add(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / name).stat().st_size / 5


def test_an_unreadable_file_is_reported_and_the_rest_are_written(bundle, tmp_path, cli):
    paths = noise(tmp_path / "in", (30, 50), (30, 50), (30, 50))
    paths[1].write_bytes(paths[1].read_bytes()[:200])
    done = cli("embed", bundle, tmp_path / "in", "-o", tmp_path / "v.npz")
    assert done.status == 2
    assert "01.png" in done.err
    assert StoredVectors(tmp_path / "v.npz").paths == [str(paths[0]), str(paths[2])]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("00.png -o v.txt", ".npz or .safetensors"),
        ("00.png -o old.npz", "exists"),
        ("00.png -o v.npz --vectors class --pool 2", "--pool"),
        ("00.png -o v.npz --pool 0", "at least 1"),
        ("00.png -o v.npz --detail high --tile 1", "raise --tile"),
        ("missing.png -o old.npz --overwrite", "missing.png"),
    ],
)
def test_bad_input_writes_nothing(bundle, tmp_path, cli, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    noise(tmp_path, (30, 50))
    (tmp_path / "old.npz").write_text("earlier")
    done = cli("embed", bundle, *arguments.split())
    assert done.status == 2
    assert cause in done.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["00.png", "old.npz"]
    assert (tmp_path / "old.npz").read_text() == "earlier"


def test_two_processes_write_what_one_does(bundle, tmp_path):
    paths = noise(tmp_path / "in", (30, 50), (90, 20), (64, 130), (10, 10), (70, 70))
    vitfit.embed(bundle, paths, tmp_path / "one.npz", detail="high", tile=64)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    arguments = ["embed", bundle, *paths, "-o", tmp_path / "two.npz", "--detail=high", "--tile=64"]
    done = subprocess.run(
        [sys.executable, *launcher.split(), "-m", "vitfit", *arguments, "--device=cpu", "--json"],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]},
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["images"] == 5
    one, two = np.load(tmp_path / "one.npz"), np.load(tmp_path / "two.npz")
    assert one["paths"].tolist() == two["paths"].tolist()
    assert one["offsets"].tolist() == two["offsets"].tolist()
    np.testing.assert_allclose(one["vectors"], two["vectors"], atol=1e-5)
