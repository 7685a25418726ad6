import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import create_transform

from tests.pictures import contract, encoded, save_scenes, scene
from vitfit.contract import Contract
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images import stream
from vitfit.images.framing import crop_to_learn_with, cut_off, orientation_note, sizes_to_try
from vitfit.images.preprocess import decode, load_pixels, normalise

sizes = st.builds(Size, st.integers(4, 90), st.integers(4, 90))
squares = st.integers(4, 90).map(lambda side: Size(side, side))
filters = st.sampled_from(["bilinear", "bicubic", "lanczos"])


def noise(size):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))


@given(sizes, sizes | squares, st.sampled_from([0.875, 0.9, 1.0, 1.15]), filters)
def test_center_is_timms_evaluation_transform(image, size, fraction, resample):
    wanted = contract(size, crop="center", crop_fraction=fraction, resample=resample)
    transform = create_transform(
        (3, *size), interpolation=resample, crop_pct=fraction, mean=wanted.mean, std=wanted.std
    )
    ours = normalise(load_pixels(encoded(noise(image), "PNG"), wanted)[None], wanted)
    assert np.allclose(ours[0], transform(noise(image)).numpy(), atol=1e-5)


@given(sizes, sizes, filters)
def test_stretch_is_a_pillow_resize(image, size, resample):
    ours = load_pixels(encoded(noise(image), "PNG"), contract(size, resample=resample))
    assert (ours == noise(image).resize(size[::-1], Image.Resampling[resample.upper()])).all()


@given(sizes, sizes)
def test_pad_keeps_the_whole_frame_and_its_shape(image, size):
    white = encoded(Image.new("RGB", image[::-1], "white"), "PNG")
    pixels = load_pixels(white, contract(size, crop="pad"))
    assert set(np.unique(pixels)) <= {102, 255}
    rows, columns = ((pixels == 255).any(axis=axes).sum() for axes in ((1, 2), (0, 2)))
    scale = min(size.height / image.height, size.width / image.width)
    assert abs(rows - image.height * scale) <= 1
    assert abs(columns - image.width * scale) <= 1


@given(
    st.builds(Size, st.integers(1, 300), st.integers(1, 300)),
    sizes,
    st.sampled_from(["stretch", "pad", "center", "locate"]),
)
def test_every_policy_gives_the_contracts_shape(image, size, crop):
    pixels = load_pixels(encoded(scene(0, *image), "JPEG"), contract(size, crop=crop))
    assert (pixels.shape, pixels.dtype) == ((*size, 3), np.uint8)


def test_bgr_reverses_the_channels():
    content = encoded(scene(0), "PNG")
    reversed_ = load_pixels(content, contract(channel_order="bgr"))
    assert (reversed_[..., ::-1] == load_pixels(content, contract())).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("crop", ["stretch", "pad", "center"])
def test_a_large_jpeg_is_reduced_and_gives_nearly_the_same_pixels(orientation, crop):
    exif = Image.Exif()
    exif[274] = orientation
    picture, wanted = scene(0, 601, 753), contract(crop=crop)
    content = encoded(picture, "JPEG", exif=exif, quality=95, subsampling=0)
    assert max(decode(content, wanted).layers[0].size) < 200
    full = load_pixels(encoded(picture, "PNG", exif=exif, compress_level=0), wanted)
    assert np.abs(load_pixels(content, wanted).astype(int) - full).mean() < 0.8


def test_a_jpeg_is_never_reduced_below_the_models_size():
    decoded = decode(encoded(scene(0, 400, 90), "JPEG"), contract((32, 48)))
    assert decoded.layers[0].size == (90, 400)


def test_a_jpeg_needs_no_heavy_library(tmp_path, request):
    scene(0).save(tmp_path / "a.jpg")
    script = (
        "import sys; from tests.pictures import contract;"
        "from vitfit.images.preprocess import load_pixels; load_pixels(sys.argv[1], contract());"
        "print({'scipy', 'tifffile', 'imagecodecs', 'pi_heif', 'PIL.ImageCms'} & {*sys.modules})"
    )
    command = [sys.executable, "-c", script, tmp_path / "a.jpg"]
    assert subprocess.check_output(command, text=True, cwd=request.config.rootpath) == "set()\n"


@pytest.mark.parametrize("cores", [1, 3])
def test_the_stream_keeps_order_and_reads_only_a_little_ahead(tmp_path, monkeypatch, cores):
    monkeypatch.setattr(stream, "usable_cores", lambda: cores)
    save_scenes(tmp_path, ["a.png", "b.png"])
    files = iter([tmp_path / name for name in ["a.png", "missing.png", "b.png"] * 100])
    results = stream.read_ahead(lambda file: load_pixels(file, contract()), files)
    first, second, third = (next(results) for _ in range(3))
    assert (first == load_pixels(tmp_path / "a.png", contract())).all()
    assert isinstance(second, InputError)
    assert (third == load_pixels(tmp_path / "b.png", contract())).all()
    assert len(list(files)) > 250


def test_shapes_that_vary_widely_are_padded():
    plain = {"patch": None, "grid": None, "mean": (0,) * 3, "std": (1,) * 3}
    centred = Contract(size=Size(224, 224), crop="center", **plain)
    assert crop_to_learn_with(centred, [Size(1280, 512), Size(1200, 512)]) == "stretch"
    assert crop_to_learn_with(centred, [Size(300, 400), Size(400, 300)] * 5) == "pad"


@given(st.builds(Size, st.integers(1, 4000), st.integers(1, 4000)), st.sampled_from([14, 16]))
def test_sizes_to_try_ascend_on_the_grid_within_the_image(image, patch):
    tried = sizes_to_try([image], Size(patch, patch), Size(224, 224))
    areas = [size.height * size.width for size in tried]
    assert areas == sorted(set(areas))
    for size in tried:
        assert size.height % patch == size.width % patch == 0
        assert size.height <= image.height + patch
        assert size.width <= image.width + patch


def test_sizes_to_try_take_the_images_shape():
    frames, patch, source = [Size(1280, 512)], Size(16, 16), Size(224, 224)
    in_time = sizes_to_try(frames, patch, source, most_area=3.3 * 224**2)
    assert in_time == [Size(352, 144), Size(480, 192), Size(640, 256)]
    assert sizes_to_try(frames, patch, source)[::3] == [Size(352, 144), Size(1280, 512)]


def test_a_size_the_wrong_way_round_is_pointed_out():
    assert "you may mean 640x256" in orientation_note([Size(1280, 512)], Size(256, 640))
    assert orientation_note([Size(1280, 512)], Size(640, 256)) is None
    assert orientation_note([Size(1280, 512)], Size(224, 224)) is None


def test_cut_off():
    assert cut_off([Size(1280, 512)], contract((224, 224), crop="center")) == pytest.approx(0.6)
    assert cut_off([Size(1280, 512)], contract((224, 224), crop="pad")) == 0
