import io

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from tests.marks import draw_marks
from tests.pictures import scene
from tests.two_views import write_test
from vitfit.data.dataset import read_dataset
from vitfit.data.leaks.duplicates import Fingerprints, find_copies, find_leaks
from vitfit.data.leaks.fingerprints import RECORD
from vitfit.data.survey import survey
from vitfit.errors import InputError
from vitfit.workflows.drawn_receipts import CLASSES, draw_receipts


@pytest.fixture(scope="module")
def receipts(tmp_path_factory):
    drawn = draw_receipts(tmp_path_factory.mktemp("drawn"), train_receipts=8, test_receipts=3)
    return [read_dataset(table, group="receipt") for table in drawn]


def prints_of(folder, pictures, suffix=".png", **options):
    files = [folder / f"{index}{suffix}" for index in range(len(pictures))]
    for picture, file in zip(pictures, files, strict=True):
        picture.save(file, **options)
    return survey(files).fingerprints


def test_drawn_receipts_share_no_receipt_and_raise_no_alarm(receipts):
    train, test = receipts
    assert train.classes == test.classes == CLASSES
    assert set(train.groups).isdisjoint(test.groups)
    groups = [*train.groups, *test.groups]
    pairs = find_copies(survey(train.paths + test.paths).fingerprints)
    assert all(groups[first] == groups[second] for first, second in pairs)


@pytest.mark.parametrize("draw", [draw_marks, write_test])
def test_other_drawn_sets_raise_no_alarm(tmp_path, draw):
    assert (
        list(find_copies(survey(read_dataset(draw(tmp_path), no_group=True).paths).fingerprints))
        == []
    )


@pytest.mark.parametrize(
    ("size", "suffix", "quality"),
    [
        ((320, 768), ".jpg", 30),
        ((160, 384), ".jpg", 60),
        ((224, 224), ".webp", 70),
        ((450, 1080), ".bmp", None),
    ],
)
def test_a_resized_or_recompressed_copy_is_caught(receipts, tmp_path, size, suffix, quality):
    seen = Fingerprints.from_bytes(survey(receipts[0].paths).fingerprints.to_bytes())
    copies = [Image.open(path).resize(size) for path in receipts[0].paths[:5]]
    leaks = find_leaks(seen, prints_of(tmp_path, copies, suffix, quality=quality))
    receipt = dict(zip(seen.names, receipts[0].groups, strict=True))
    assert [receipt[leak.seen] for leak in leaks] == list(receipts[0].groups[:5])


def texture(seed, size=(160, 120)):
    random = np.random.default_rng(seed)
    layers = [random.normal(0, 25, (cells, cells)).astype(np.float32) for cells in (8, 24)]
    levels = 128 + sum(np.asarray(Image.fromarray(each).resize(size)) for each in layers)
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def noisy(picture, random, sigma=3):
    levels = np.asarray(picture) + random.normal(0, sigma, np.shape(picture))
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def textures(tmp_path_factory):
    return prints_of(tmp_path_factory.mktemp("textures"), [texture(seed) for seed in range(12)])


@settings(max_examples=25, phases=[Phase.generate])
@given(
    source=st.integers(0, 11),
    turn=st.sampled_from(Image.Transpose),
    tilt=st.integers(-15, 15),
    margins=st.tuples(*[st.integers(0, 14)] * 4),
    gamma=st.floats(0.7, 1.4),
)
def test_an_altered_copy_is_traced_to_its_source(
    textures, tmp_path_factory, source, turn, tilt, margins, gamma
):
    copy = texture(source).crop((*margins[:2], 160 - margins[2], 120 - margins[3]))
    copy = copy.transpose(turn).rotate(tilt, Image.Resampling.BILINEAR)
    copy = copy.point(lambda level: 255 * (level / 255) ** gamma)
    tested = prints_of(tmp_path_factory.mktemp("copy"), [copy, texture(99)], ".jpg")
    assert [(leak.tested, leak.seen) for leak in find_leaks(textures, tested)] == [
        ("0.jpg", f"{source}.png")
    ]


def test_a_long_burst_is_one_group(tmp_path):
    random, picture = np.random.default_rng(0), texture(50)
    frames = [noisy(picture.rotate(0, translate=(at % 3, at % 2)), random) for at in range(200)]
    # A set of hardly anything else would be taken for different parts under a fixed camera.
    others = [texture(seed) for seed in range(100, 220)]
    pairs = np.array(list(find_copies(prints_of(tmp_path, frames + others))))
    # Pairs hold no cycle, so 199 of them join 200 frames.
    assert (len(pairs), pairs.max()) == (199, 199)


def test_noisy_frames_of_small_images_are_joined(tmp_path):
    random = np.random.default_rng(0)
    frames = [noisy(texture(at // 10, (80, 48)), random, 8) for at in range(60)]
    pairs = list(find_copies(prints_of(tmp_path, frames)))
    assert len(pairs) == 54
    assert all(first // 10 == second // 10 for first, second in pairs)


def test_a_burst_that_spans_two_groups_joins_them(textures, tmp_path):
    random = np.random.default_rng(0)
    frames = prints_of(tmp_path, [noisy(texture(50), random) for _ in range(24)])
    pairs = list(find_copies(frames.grouped("item", "ab" * 12) + textures))
    assert any(first % 2 != second % 2 for first, second in pairs)
    assert np.max(pairs) < 24


def test_a_black_ground_is_no_padding_even_if_the_object_is_cut_off(tmp_path):
    disc = Image.new("L", (160, 160))
    ImageDraw.Draw(disc).circle((80, 110), 85, 200)
    tilted = texture(0).rotate(15)
    thumbnails = prints_of(tmp_path, [disc, tilted]).records["thumbnail"]
    assert [each.all() for each in thumbnails] == [True, False]


def test_deep_images_of_a_narrow_range_keep_their_detail(tmp_path):
    pictures = [np.asarray(texture(seed), np.uint16) + 51_400 for seed in range(3)]
    prints = prints_of(tmp_path, [*map(Image.fromarray, [*pictures, pictures[1][:, ::-1]])])
    assert [sorted(pair) for pair in find_copies(prints)] == [[1, 3]]


def test_featureless_images_match_only_if_identical(tmp_path):
    flat = [Image.new("L", (40, 30), level) for level in (100, 101, 100)]
    assert list(find_copies(prints_of(tmp_path, flat))) == [(0, 2)]


@pytest.mark.parametrize("base", [scene(0), texture(0)])
def test_one_fixed_scene_with_small_marks_does_not_collapse(tmp_path, base):
    random, shots = np.random.default_rng(0), [base.copy() for _ in range(30)]
    for shot in shots[::2]:
        ImageDraw.Draw(shot).circle(random.uniform(0.1, 0.9, 2) * shot.size, 4, "red")
    assert list(find_copies(prints_of(tmp_path, [noisy(shot, random) for shot in shots]))) == []


def test_a_format_1_record_knows_files_and_groups_and_gains_detail(textures, tmp_path):
    records = np.zeros(12, [("digest", "<u8"), ("size", "<u4", 2), ("tones", "u1", 256)])
    records["digest"] = textures.records["digest"]
    objects = textures.grouped("item", textures.names).objects
    np.savez(file := io.BytesIO(), names=textures.names, records=records, objects=objects)
    old = Fingerprints.from_bytes(file.getvalue())
    turned = [texture(seed).transpose(Image.Transpose.ROTATE_90) for seed in (1, 2)]
    tested = prints_of(tmp_path, [texture(0), *turned]).grouped("item", ["a", "1.png", "b"])
    assert [leak.kind for leak in find_leaks(old, tested)] == ["identical", "group"]
    both = (old + textures).distinct()
    assert both.object_digests().tolist() == objects.tolist()
    assert [leak.kind for leak in find_leaks(both, tested)] == ["identical", "copy", "copy"]


def test_stored_fingerprints_hold_no_private_folders():
    prints = Fingerprints(["/home/someone/a.jpg", "images/b.jpg"], np.zeros(2, RECORD))
    assert Fingerprints.from_bytes(prints.to_bytes()).names == ["a.jpg", "images/b.jpg"]
    with pytest.raises(InputError, match="damaged"):
        Fingerprints.from_bytes(prints.to_bytes()[:50])


def test_real_receipts_from_one_shop_are_not_copies(shared_data):
    scans = sorted((shared_data / "scans").glob("*/*.jpg"))
    assert list(find_copies(survey(scans).fingerprints)) == []
