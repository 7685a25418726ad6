"""A frame of any size is read as windows, and a defect is placed in the photo's own pixels."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.tiny import tiny_model
from vitfit.contract import FirstLook, Windows
from vitfit.first_look import chosen_windows
from vitfit.geometry import Size
from vitfit.heatmap import heat_picture
from vitfit.images.decode import Box, Decoded
from vitfit.images.painting import painted_out
from vitfit.images.windows import window_boxes
from vitfit.pipeline import Pipeline
from vitfit.runtime import ONNX

CONTRACT = tiny_model((64, 64), head="patch").contract.changed(crop="pad", normal="clean")
INKS = {"hole": (255, 0, 0), "stain": (0, 0, 255)}


class InkSession:
    """Each patch's evidence of a hole is its share of red ink, and of a stain that of blue."""

    runtime, engine, batch_size = ONNX, "ink", 1

    def __init__(self, scale):
        self.contract = CONTRACT.changed(windows=Windows(scale=scale, overlap=8))

    def single_threaded(self):
        return self

    def run(self, batch):
        red, _, blue = batch.reshape(-1, 3, 8, 8, 8, 8).mean(axis=(3, 5)).transpose(1, 0, 2, 3)
        evidence = np.stack([0 * red, 8 * (red - blue) - 6, 8 * (blue - red) - 6], axis=1)
        logits = evidence.max(axis=(2, 3))
        return {"logits": logits, "embedding": logits, "heatmap": evidence}


def photo(path, size, **boxes):
    image = Image.new("RGB", size[::-1], (128, 128, 128))
    for label, box in boxes.items():
        image.paste(INKS[label], box)
    image.save(path)
    return path


@given(st.integers(1, 3000), st.integers(1, 3000), st.sampled_from([0.11, 0.5, 1.0]))
def test_the_finest_windows_cover_the_frame_without_stretching_it(height, width, scale):
    boxes = window_boxes(Size(height, width), InkSession(scale).contract)
    finest = [box for box in boxes if box.height == pytest.approx(boxes[-1].height)]
    for low, high, side in (("top", "bottom", height), ("left", "right", width)):
        spans = sorted({(getattr(box, low), getattr(box, high)) for box in finest})
        assert spans[0][0] <= 0 and spans[-1][1] >= 1 - 1e-9
        assert all(after[0] < before[1] for before, after in pairwise(spans))
        assert 64 / (spans[0][1] - spans[0][0]) == pytest.approx(side * scale, abs=1)
    assert boxes[0].top <= 0 and boxes[0].left <= 0 and min(boxes[0][2:]) >= 1 - 1e-9


@pytest.mark.parametrize("size", [(40, 50), (300, 420), (60, 2000)])
@pytest.mark.parametrize("scale", [0.5, 1])
def test_a_small_defect_is_found_where_it_lies(tmp_path, size, scale):
    box = (size[1] - 19, size[0] - 21, size[1] - 3, size[0] - 5)
    answer = Pipeline(InkSession(scale)).read(photo(tmp_path / "a.png", size, stain=box)).answer
    (region,) = answer.regions
    assert (answer.label, region.label) == ("stain", "stain") and answer.defect_score > 0
    assert np.abs(np.subtract(region.box, box)).max() <= 8 / scale + 1


def test_boxes_are_those_of_the_upright_photo(tmp_path):
    upright = Image.open(photo(tmp_path / "a.png", (200, 300), hole=(250, 20, 270, 40)))
    exif = Image.Exif()
    exif[274] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "b.jpg", exif=exif, quality=95)
    (region,) = Pipeline(InkSession(1)).read(tmp_path / "b.jpg").answer.regions
    assert np.abs(np.subtract(region.box, (250, 20, 270, 40))).max() <= 8


def test_each_defect_has_one_region_and_a_good_part_has_none(tmp_path):
    pipeline = Pipeline(InkSession(1))
    boxes = {"hole": (40, 40, 200, 180), "stain": (380, 250, 396, 266)}
    regions = pipeline.read(photo(tmp_path / "a.png", (300, 420), **boxes)).answer.regions
    assert sorted(region.label for region in regions) == ["hole", "stain"]
    good = photo(tmp_path / "b.png", (300, 420))
    answer = pipeline.read(good).answer
    assert (answer.label, answer.regions) == ("clean", ()) and answer.defect_score < 0
    assert np.abs(np.asarray(heat_picture(pipeline, good)).astype(int) - 128).max() <= 2


def test_the_windows_of_a_large_frame_are_never_all_in_memory(tmp_path):
    path, pipeline = photo(tmp_path / "a.png", (1500, 1500)), Pipeline(InkSession(1))
    tracemalloc.start()
    windows = len(pipeline.read(path).views.pixels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert windows > 700 and peak < windows * 64 * 64 * 3 / 2


def test_painting_removes_a_mark_and_keeps_the_rest():
    pixels = np.random.default_rng(0).integers(100, 140, (120, 160, 3), np.uint8)
    marked = np.zeros((120, 160), bool)
    marked[50:60, 70:90], pixels[50:60, 70:90] = True, 0
    decoded = Decoded((Image.fromarray(pixels),), Box(0, 0, 160, 120), Size(120, 160), None)
    painted = np.asarray(painted_out(decoded, marked).layers[0])
    assert painted[marked].min() > 90 and painted[marked].std() > 8
    assert (painted[:40] == pixels[:40]).all() and (painted[:, 100:] == pixels[:, 100:]).all()
    assert painted_out(decoded, np.ones_like(marked)) is None


class InkScreen:
    """Each cell's score is its strongest colour."""

    grey = False

    def single_threaded(self):
        return self

    def run(self, pixels):
        colour = np.ptp(pixels, axis=2).astype(np.float32)
        colour = np.pad(colour, [(0, -side % 16) for side in colour.shape])
        return colour.reshape(len(colour) // 16, 16, -1, 16).max(axis=(1, 3)) / 32 - 4


def looking_twice(scale, **look):
    session = InkSession(scale)
    session.contract = session.contract.looking(FirstLook(threshold=0, drop=1, **look))
    return Pipeline(session, screen=InkScreen())


@settings(max_examples=12)
@given(st.integers(0, 584), st.integers(0, 1184), st.sampled_from([0.5, 1]))
def test_looking_twice_gives_the_same_answer_from_few_windows(tmp_path_factory, top, left, scale):
    box = (left, top, left + 16, top + 16)
    path = photo(tmp_path_factory.mktemp("frame") / "a.bmp", (600, 1200), hole=box)
    once, twice = Pipeline(InkSession(scale)).read(path), looking_twice(scale).read(path)
    assert twice.answer == once.answer
    assert len(twice.views.boxes) < len(once.views.boxes) / 5


def test_a_frame_full_of_defects_reads_no_more_than_the_limit(tmp_path):
    path = photo(tmp_path / "a.png", (400, 700), stain=(0, 0, 700, 400))
    assert len(looking_twice(1).read(path).views.boxes) > 90
    limited = looking_twice(1, most=5).read(path)
    assert (len(limited.views.boxes), limited.answer.label) == (5, "stain")


@given(st.lists(st.floats(-9, 9), max_size=60), st.none() | st.integers(2, 70))
def test_the_whole_view_and_the_best_windows_are_always_read(scores, most):
    scores = np.array([np.inf, *scores])
    chosen = chosen_windows(scores, FirstLook(threshold=0, drop=1, most=most))
    skipped = np.delete(scores, chosen)
    assert chosen[0] == 0 and min(len(scores), most or 3, 3) <= len(chosen) <= (most or 99)
    assert skipped.max(initial=-9) <= scores[chosen].min()
    assert len(chosen) == most or (skipped < 0).all()
