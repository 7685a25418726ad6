"""Files of over eight bits keep their signal, and no single pixel or file decides their scale."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import vitfit
from tests.pictures import contract, scene
from vitfit.data.splits import prepare_splits
from vitfit.data.survey import survey
from vitfit.errors import InputError
from vitfit.images.decode import open_picture
from vitfit.images.preprocess import load_pixels
from vitfit.models.loading import load_model


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def frame(seed, level=51_500, spread=500, dtype=np.uint16):
    random = np.random.default_rng(seed)
    coarse = random.uniform(-0.9, 0.9, (4, 6)).repeat(8, axis=0).repeat(8, axis=1)
    return (level + spread * (coarse + random.uniform(-0.1, 0.1, coarse.shape))).astype(dtype)


def photo(seed, bits=12):
    return (np.asarray(scene(seed, 32, 48)) / 255 * (2**bits - 1)).round().astype(np.uint16)


def saved(folder, frames, **options):
    """Two classes, by turns."""
    for index, values in enumerate(frames):
        (folder / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        (folder / "ab"[index % 2] / f"{index}.tif").write_bytes(tiff(values, **options))
    return folder


def scale_of(folder, frames, **options):
    return prepare_splits(saved(folder, frames, **options), hold_out_test=False).sample_range


@pytest.fixture(scope="module")
def model(pretrained):
    return load_model(pretrained)


def read(values, reader, **options):
    wanted = contract(sample_range=reader.contract.sample_range)
    return load_pixels(tiff(values, **options), wanted).astype(int)


def test_thermal_frames_train_as_on_a_well_chosen_scale(pretrained, tmp_path):
    frames = [frame(seed, 51_450 + 100 * (seed % 2), 40) for seed in range(60)]
    data = saved(tmp_path / "data", frames[:40])
    vitfit.train(pretrained, data, tmp_path / "out", unfreeze="none", steps=100)
    predictor = vitfit.Predictor(tmp_path / "out")
    answers = predictor.predict(saved(tmp_path / "new", frames[40:]))
    assert np.ptp(read(frames[40], predictor)) > 60
    assert [answer.label for answer in answers] == ["a"] * 10 + ["b"] * 10


@pytest.mark.parametrize(
    ("level", "spread", "dtype"),
    [
        (51_500, 1000, np.uint16),
        (-700, 20, np.int16),
        (0, 30, np.int16),
        (36.6, 1.5, np.float32),
        (1.2, 0.01, np.float32),
        (0.002, 0.002, np.float64),
    ],
)
def test_narrow_ranges_fill_the_grey_scale(model, tmp_path, level, spread, dtype):
    frames = [frame(seed, level, spread, dtype) for seed in range(20)]
    pixels = read(frames[0], model.on_scale(scale_of(tmp_path, frames)))
    assert 0 <= pixels.min() < 70 < 185 < pixels.max() < 255


def test_flaws_and_stray_files_do_not_set_the_scale(model, tmp_path):
    frames = [frame(seed) for seed in range(40)]
    for values in frames:
        values[3, 4], values[9:11, 9:11], values[:, 20], values[:3] = 60_000, 65_535, 7, 0
    frames[:3] = frame(0, 900), frame(1, 64_000), np.zeros((32, 48), np.uint16)
    assert np.ptp(read(frame(99), model.on_scale(scale_of(tmp_path, frames)))) > 150


@pytest.mark.parametrize(("level", "heat"), [(51_500, 52_300), (51_500, 60_000), (520, 3000)])
def test_a_rare_hot_spot_stands_out(model, tmp_path, level, heat):
    frames = [frame(seed, level) for seed in range(40)]
    for values in frames[:2]:
        values[10:12, 10:12] = heat
    reader = model.on_scale(scale_of(tmp_path, frames))
    background = np.array([read(values, reader) for values in frames[2:]])
    assert read(frames[0], reader)[10, 10, 0] > background.max() + 25
    assert np.ptp(background) > 100


@pytest.mark.parametrize("bits", [12, 16])
def test_photos_and_dark_frames_among_them_keep_their_tones(model, tmp_path, bits):
    frames = [photo(seed, bits) // (20 if seed < 4 else 1) for seed in range(30)]
    frames = [values ^ 1 for values in frames]  # Not eight bits saved as sixteen.
    reader = model.on_scale(scale_of(tmp_path, frames))
    for values in frames[0], frames[9]:
        assert np.abs(read(values, reader) - values / (2**bits - 1) * 255).max() <= 0.51


def test_a_narrow_range_in_a_stated_depth_is_used_too(model, tmp_path):
    frames = [frame(seed, 8000, 100) for seed in range(20)]

    def pgm(values):
        return b"P5 48 32 16383\n" + values.astype(">u2").tobytes()

    for index, values in enumerate(frames):
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        (tmp_path / "ab"[index % 2] / f"{index}.pgm").write_bytes(pgm(values))
    scale = model.on_scale(prepare_splits(tmp_path, hold_out_test=False).sample_range).contract
    assert np.ptp(load_pixels(pgm(frames[0]), contract(sample_range=scale.sample_range))) > 150


@pytest.fixture(scope="module")
def scales(model, tmp_path_factory):
    frames = [frame(seed, 2000, 1900) for seed in range(20)]
    fitted = model.on_scale(scale_of(tmp_path_factory.mktemp("scales"), frames))
    return {"fitted": fitted.contract.sample_range, "format 1": (0, 3900), "none": None}


@pytest.mark.parametrize("kind", ["fitted", "format 1", "none"])
@given(seed=st.integers(0, 99), row=st.integers(0, 31), column=st.integers(0, 47))
def test_a_stuck_pixel_changes_nothing_else(scales, kind, seed, row, column):
    values = frame(seed, 2000, 1900)
    expected = (values * np.float32(255 / 4095)).round()
    values[row, column], expected[row, column] = 65_535, 255
    pixels = load_pixels(tiff(values), contract(sample_range=scales[kind]))
    assert (pixels[..., 0] == expected).all()


@pytest.mark.parametrize(
    "values", [frame(0), frame(0, 3, 4, np.float32)], ids=["counts", "degrees"]
)
def test_a_narrow_frame_is_visible_without_a_scale(values, tmp_path):
    values = values.copy()
    values[5, 5] = 65_535
    assert np.asarray(open_picture(tiff(values))).std() > 40
    (tmp_path / "frame.tif").write_bytes(tiff(values))
    assert 0.3 < survey([tmp_path / "frame.tif"]).brightness[0] < 0.7


def pnm(values, maxval, *, plain=False):
    kind = (2 if values.ndim == 2 else 3) + 3 * (not plain)
    body = " ".join(map(str, values.flat)).encode() if plain else values.astype(">u2").tobytes()
    return f"P{kind}\n# drawn\n48 32\n{maxval}\n".encode() + body


@pytest.mark.parametrize(
    "encode",
    [
        lambda values: imagecodecs.jpeg2k_encode(values, reversible=True),
        lambda values: imagecodecs.jpeg2k_encode(values, reversible=True, codecformat="j2k"),
        lambda values: pnm(values, 65_535),
        lambda values: pnm(values, 65_535, plain=True),
    ],
    ids=["jp2", "j2k", "pnm", "plain pnm"],
)
def test_twelve_bits_in_sixteen_read_as_in_a_tiff(encode):
    for values in photo(0), photo(0)[..., 0].copy():
        for wanted in contract(), contract(sample_range=(0, 16_000)):
            assert (load_pixels(encode(values), wanted) == load_pixels(tiff(values), wanted)).all()


def test_a_stated_depth_keeps_a_dark_picture_dark():
    for dark in photo(0) // 8, photo(0)[..., 0] // 8:
        jp2 = imagecodecs.jpeg2k_encode(dark, reversible=True, bitspersample=12)
        for content in jp2, pnm(dark, 4095):
            pixels = load_pixels(content, contract())
            assert np.abs(pixels - np.atleast_3d(dark) / 4095 * 255).max() <= 0.51


def test_deep_files_that_are_cut_or_huge_are_refused():
    with pytest.raises(InputError, match="damaged"):
        load_pixels(pnm(photo(0), 4095)[:-100], contract())
    content = bytearray(imagecodecs.jpeg2k_encode(photo(0), codecformat="j2k"))
    content[8:16] = (15_000).to_bytes(4) * 2
    with pytest.raises(InputError, match="once decoded"):
        load_pixels(bytes(content), contract())


def test_more_of_the_same_files_do_not_move_the_scale(model, tmp_path):
    frames = [frame(seed, 51_500 + seed) for seed in range(60)]
    first = model.on_scale(scale_of(tmp_path / "some", frames[:20]))
    more = scale_of(tmp_path / "more", frames)
    assert first.on_scale(more).contract == first.contract
    fresh = model.on_scale(more)
    assert first.on_scale(fresh.contract.sample_range).contract == fresh.contract != first.contract
    colder = [values - 20_000 for values in frames[:20]]
    assert np.ptp(read(colder[0], first.on_scale(scale_of(tmp_path / "colder", colder)))) > 150


@pytest.mark.parametrize(("shallow", "deep", "count"), [(12, 16, 15), (10, 12, 6), (10, 16, 20)])
def test_cameras_of_different_depths_are_refused(cli, pretrained, tmp_path, shallow, deep, count):
    frames = []
    for seed in range(30):
        top = 2 ** (shallow if seed < count else deep) - 1
        frames.append(frame(seed, 0.6 * top, 0.6 * top, float).clip(0, top).astype(np.uint16))
    data = saved(tmp_path / "data", frames)
    done = cli("train", pretrained, data, "-o", tmp_path / "out", "--steps", 2)
    assert done.status == 2
    assert f"{shallow}-bit" in done.err


def test_a_shallower_camera_is_known_by_its_frame_size(tmp_path):
    frames = [frame(seed, 6000, 5000) for seed in range(20)]
    frames += [frame(seed, 1500, 1200)[:24] for seed in range(20, 26)]
    with pytest.raises(InputError, match="6 of 26 images stop at 4,095"):
        scale_of(tmp_path, frames)
