from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.pictures import save_scenes, scene, write_table
from vitfit.data.partition import hold_out
from vitfit.data.split_record import DataHistory
from vitfit.data.splits import prepare_splits
from vitfit.errors import InputError

objects = st.lists(
    st.lists(st.sampled_from("abcd"), min_size=1, max_size=6), min_size=1, max_size=25
)


def flat(members):
    pairs = [(label, f"g{number}") for number, each in enumerate(members) for label in each]
    return map(np.array, zip(*pairs, strict=True))


@given(objects, st.integers(0, 99))
def test_groups_stay_whole_and_every_class_can_be_learnt(members, seed):
    labels, groups = flat(members)
    staying, held = hold_out(labels, groups, 0.2, seed)
    assert sorted([*staying, *held]) == list(range(len(labels)))
    assert set(groups[staying]).isdisjoint(groups[held])
    assert set(labels[staying]) == set(labels)


@given(objects, st.integers(0, 99))
def test_a_class_with_two_objects_of_its_own_is_on_both_sides(members, seed):
    labels, groups = flat([[each[0]] * len(each) for each in members])
    _, held = hold_out(labels, groups, 0.2, seed)
    counts = Counter(each[0] for each in members)
    assert set(labels[held]) == {label for label in counts if counts[label] > 1}


@given(objects, st.randoms(use_true_random=True))
def test_the_order_of_rows_does_not_matter(members, random):
    labels, groups = flat(members)
    order = random.sample(range(len(labels)), len(labels))
    first, second = hold_out(labels, groups, 0.2, 0), hold_out(labels[order], groups[order], 0.2, 0)
    assert set(groups[first[1]]) == set(groups[order][second[1]])


def test_a_fifth_of_each_class_is_held_out_and_the_seed_chooses_which():
    labels, groups = flat([["common"] * 4] * 100 + [["rare"] * 2] * 10)
    first, second = (hold_out(labels, groups, 0.2, seed)[1] for seed in (0, 1))
    assert Counter(labels[first]) == {"common": 80, "rare": 4}
    assert set(first) != set(second)


def table(folder, name, receipts, labels="ab"):
    rows = [
        {"path": f"{name}/{receipt}{label}.png", "label": label, "receipt": f"r{receipt}"}
        for receipt in receipts
        for label in labels
    ]
    save_scenes(folder, [row["path"] for row in rows], first_seed=1000 * len(name))
    return write_table(folder / f"{name}.csv", rows)


def test_three_objects_make_three_parts(tmp_path):
    splits = prepare_splits(table(tmp_path, "all", range(3)), group="receipt", hold_out_test=True)
    parts = splits.train, splits.validation, splits.test
    assert sorted(part.groups for part in parts) == [(f"r{n}",) * 2 for n in range(3)]
    assert (len(splits.seen), len(splits.sizes)) == (4, 4)


@pytest.mark.parametrize("seed", range(3))
def test_copies_stay_on_one_side(tmp_path, seed):
    save_scenes(tmp_path, [f"{'ab'[number % 2]}/{number}.png" for number in range(20)])
    for number in range(20):
        scene(number).resize((120, 72)).save(tmp_path / f"{'ab'[number % 2]}/{number}.jpg")
    splits = prepare_splits(tmp_path, seed=seed, hold_out_test=True)
    for part in splits.train, splits.validation, splits.test:
        assert set(Counter(path.stem for path in part.paths).values()) == {2}


def test_leaks_in_the_users_parts_are_named(tmp_path):
    train, test = table(tmp_path, "train", range(5)), table(tmp_path, "test", [4, 5])
    (tmp_path / "test/5a.png").write_bytes((tmp_path / "train/0a.png").read_bytes())
    with pytest.raises(InputError, match=r"3 test .*test/5a.png is identical to train/0a.png"):
        prepare_splits(train, test=test, group="receipt", hold_out_test=True)


def test_a_rare_leak_is_mended_by_training_without_its_object(tmp_path, caplog):
    train, test = table(tmp_path, "train", range(20)), table(tmp_path, "test", range(20, 30))
    (tmp_path / "test/25a.png").write_bytes((tmp_path / "train/0a.png").read_bytes())
    splits = prepare_splits(train, test=test, group="receipt", hold_out_test=True)
    assert {*splits.train.groups, *splits.validation.groups} == {f"r{n}" for n in range(1, 20)}
    assert len(splits.test) == 20 and "2 train image(s) are left out" in caplog.text


@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(0, 99))
@settings(max_examples=6)
def test_an_image_keeps_its_side_as_the_data_grows(tmp_path_factory, additions, seed):
    folder, count, histories, sides = tmp_path_factory.mktemp("growing"), 6, [], {}
    for more in [0, *additions]:
        count += more
        options = {"seed": seed + count, "hold_out_test": True, "histories": histories}
        group = None if histories else "receipt"
        splits = prepare_splits(table(folder, "all", range(count)), group=group, **options)
        for part in ("train", "validation", "test"):
            assert {sides.setdefault(path, part) for path in getattr(splits, part).paths} == {part}
        histories = [DataHistory("earlier", splits.seen, splits.record)]
    assert len(sides) == 2 * count


def test_the_users_validation_part_is_kept(tmp_path):
    names = [f"{part}/{label}/1.png" for part in ("train", "val") for label in "ab"]
    splits = prepare_splits(save_scenes(tmp_path, names), hold_out_test=False)
    assert list(splits.validation.paths) == [tmp_path / name for name in names[2:]]
    assert splits.test is None


def test_a_test_class_in_another_case_is_the_same_class(tmp_path):
    train, test = table(tmp_path, "train", range(5), "abc"), table(tmp_path, "test", [9], "aBC")
    splits = prepare_splits(train, test=test, group="receipt", hold_out_test=True)
    assert splits.test.labels == ("a", "b", "c")


def test_all_unreadable_files_are_listed_together(tmp_path):
    train, test = table(tmp_path, "train", range(5)), table(tmp_path, "test", [5])
    (tmp_path / "train/1a.png").unlink()
    (tmp_path / "train/2b.png").write_text("text")
    (tmp_path / "test/5a.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"(?s)3 of 12 images.*1a\.png.*2b\.png.*5a\.png"):
        prepare_splits(train, test=test, group="receipt", hold_out_test=True)


@pytest.mark.parametrize(
    ("receipts", "labels", "test_labels", "message"),
    [
        (range(5), "a", "a", "only one class"),
        (range(5), "ab", "d", "has class 'd'"),
        (range(5), "ab", "abd", "has class 'd'"),
        ([0], "ab", "ab", "too few different objects"),
    ],
)
def test_data_that_cannot_be_trained_on(tmp_path, receipts, labels, test_labels, message):
    train = table(tmp_path, "train", receipts, labels)
    test = table(tmp_path, "test", [9], test_labels)
    with pytest.raises(InputError, match=message):
        prepare_splits(train, test=test, group="receipt", hold_out_test=True)
