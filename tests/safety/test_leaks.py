"""Copies and frames are found by their detail, and images that only share their tones are not."""

import numpy as np
import pytest
from PIL import Image

from tests.pictures import scene, write_table
from vitfit.data.dataset import read_dataset
from vitfit.data.leaks.duplicates import find_leaks
from vitfit.data.splits import prepare_splits
from vitfit.data.survey import survey
from vitfit.errors import InputError


def table_of(folder, name, pictures):
    rows = []
    for index, picture in enumerate(pictures):
        levels = np.asarray(picture).clip(0, 255).astype(np.uint8)
        Image.fromarray(levels).save(folder / f"{name}-{index}.jpg", quality=90)
        rows.append({"path": f"{name}-{index}.jpg", "label": "ab"[index // 20 % 2]})
    return write_table(folder / f"{name}.csv", rows)


def leaks_between(folder, train, test):
    tables = table_of(folder, "train", train), table_of(folder, "test", test)
    return find_leaks(*(survey(read_dataset(table).paths).fingerprints for table in tables))


def test_the_frames_of_a_burst_stay_on_one_side(tmp_path):
    random = np.random.default_rng(0)
    frames = [scene(index // 20) + random.normal(0, 4, (48, 80, 3)) for index in range(300)]
    splits = prepare_splits(table_of(tmp_path, "frames", frames), hold_out_test=True)
    scenes = [
        {int(path.stem.split("-")[1]) // 20 for path in part.paths}
        for part in (splits.train, splits.validation, splits.test)
    ]
    assert sum(map(len, scenes)) == 15


def test_mirrored_and_turned_copies_are_leaks(tmp_path):
    train = [scene(seed, 96, 160) for seed in range(36)]
    copies = [
        picture.resize((128, 128)).transpose(index % 7).rotate(index % 3 * 10 - 10)
        for index, picture in enumerate(train)
    ]
    leaks = leaks_between(tmp_path, train, copies)
    assert [leak.seen for leak in leaks] == [f"train-{index}.jpg" for index in range(36)]


def test_strips_of_one_plain_fabric_are_no_leak(tmp_path):
    random, (y, x) = np.random.default_rng(0), np.ogrid[:256, :4096]
    weave = 20 * np.sin(x * 0.9) * np.sin(y * 0.9) + 12 * np.cos(x / 1300)
    strips = [
        weave + 120 + index % 4 * 4 + random.integers(-20, 20, weave.shape) for index in range(36)
    ]
    assert leaks_between(tmp_path, strips[:24], strips[24:]) == []


def test_different_parts_under_a_fixed_camera_are_no_leak(tmp_path):
    random, rig = np.random.default_rng(0), np.asarray(scene(0, 192, 256)) * 0.8
    grains = np.kron(random.normal(0, 4, (36, 48, 64, 1)), np.ones((4, 4, 1)))
    parts = [rig + index % 4 * 5 + grain for index, grain in enumerate(grains)]
    assert leaks_between(tmp_path, parts[:24], parts[24:]) == []


@pytest.mark.parametrize("one_design", [True, False])
def test_many_matches_are_left_out_only_if_their_labels_differ(tmp_path, one_design):
    seen = [scene(seed) for seed in range(40)]
    alike = seen[20:28] if one_design else seen[:8]
    tested = [np.asarray(each) * 0.9 for each in alike] + [scene(seed) for seed in range(50, 72)]
    train, test = table_of(tmp_path, "train", seen), table_of(tmp_path, "test", tested)
    if one_design:
        splits = prepare_splits(train, test=test, hold_out_test=True)
        assert len(splits.train) + len(splits.validation) == 32
    else:
        with pytest.raises(InputError, match="8 test image"):
            prepare_splits(train, test=test, hold_out_test=True)
