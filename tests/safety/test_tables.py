"""Held-out rows stay held out, a missing label is no class, and neither is a folder of masks."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.pictures import save_scenes, write_table
from vitfit.data.dataset import dataset_of, read_dataset
from vitfit.data.defects import find_defects
from vitfit.data.layouts import read_parts
from vitfit.data.listing import list_images
from vitfit.errors import InputError

BOX = (4, 8, 12, 16)


def table(folder, name="labels.csv", **columns):
    """Each column is given as its cells, with spaces between. A dash is an empty cell."""
    cells = {
        key: ["" if cell == "-" else cell for cell in text.split()] for key, text in columns.items()
    }
    rows = [
        {"path": f"{at}.png", "label": "a", **dict(zip(cells, values, strict=True))}
        for at, values in enumerate(zip(*cells.values(), strict=True))
    ]
    return write_table(folder / name, rows)


def parts(data):
    found = {row: part for part, held in read_parts(data).items() for row in held.rows}
    return " ".join(found[row] for row in sorted(found))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"set": "train test train"}, "train test train"),
        ({"Subset": "Training VAL holdout"}, "train validation test"),
        ({"anything": "train_set dev test"}, "train validation test"),
        ({"is_valid": "False True False"}, "train validation train"),
        ({"is_test": "0.0 1.0 0.0"}, "train test train"),
        ({"IsTest": "- x -"}, "train test train"),
        ({"is_training_image": "1 0 1"}, "train test train"),
        ({"is_train": "yes no no", "is_val": "no yes no"}, "train validation test"),
        ({"phase": "train val test", "is_test": "0 0 1"}, "train validation test"),
    ],
)
def test_columns_that_hold_rows_out_are_honoured(tmp_path, columns, expected):
    assert parts(table(tmp_path, **columns)) == expected


@pytest.mark.parametrize(
    "columns",
    [
        {"split": "0 1 0"},
        {"split": "first second first"},
        {"data_split": "1 2 3"},
        {"partition": "0 1 2"},
        {"set": "- test -"},
        {"subset": "tr te tr"},
        {"usage": "Training PublicTest PrivateTest"},
        {"anything": "train test tset"},
        {"is_test": "0 1 maybe"},
        {"is_valid": "True True False"},
        {"set": "train test train", "is_test": "1 0 0"},
        {"set": "train test train", "split": "train train test"},
    ],
)
def test_an_unclear_split_is_a_question(cli, pretrained, tmp_path, columns):
    done = cli("train", pretrained, table(tmp_path, **columns), "-o", tmp_path / "out")
    assert done.status == 2
    assert all(f" {name} '" in done.err or f"column {name!r}" in done.err for name in columns)


@pytest.mark.parametrize(
    "columns",
    [
        {"phase": "liquid solid gas"},
        {"phase": "1 2 3"},
        {"usage": "indoor outdoor indoor"},
        {"set": "kitchen garden kitchen"},
        {"vehicle": "train bus train"},
        {"status": "valid invalid valid"},
        {"status": "valid valid valid"},
        {"is_valid": "True True True"},
        {"test": "tensile impact tensile"},
        {"fold": "0 1 2"},
        {"is_valid": "1 1 1 0 0 0", "label": "real real real forged forged forged"},
    ],
)
def test_innocent_columns_hold_nothing_out(tmp_path, columns):
    assert list(read_parts(table(tmp_path, **columns))) == ["train"]


def test_a_train_table_beside_a_test_table_may_hold_rows_out_too(tmp_path):
    table(tmp_path, "train.csv", is_valid="0 1 0")
    table(tmp_path, "test.csv", label="a")
    found = {part: held.paths for part, held in read_parts(tmp_path).items()}
    assert found == {"train": ["0.png", "2.png"], "validation": ["1.png"], "test": ["0.png"]}
    table(tmp_path, "val.csv", label="a")
    with pytest.raises(InputError, match="marks row 3 as validation"):
        read_parts(tmp_path)


@given(
    name=st.from_regex(r"c[a-z_]{0,3}|is_test|test|split|set", fullmatch=True),
    marks=st.lists(st.sampled_from(["train", "val", "test"]), max_size=6),
)
def test_parts_are_found_under_any_heading(tmp_path_factory, name, marks):
    marks = " ".join(["train", "test", *marks])
    data = table(tmp_path_factory.mktemp("any"), **{name: marks})
    assert parts(data) == marks.replace("val", "validation")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("1 1.0 nan", "'1' in row 2 and '1.0' in row 3.*'nan'.* row 4"),
        ("0.5 2 0.50", "'0.5' in row 2 and '0.50' in row 4"),
        ("hole NaN stain NaN", "missing label, in row 3, row 5"),
        ("hole #N/A", "missing label, in row 3"),
        ("0 1 NULL", "missing label, in row 4"),
    ],
)
def test_labels_that_a_program_mangled_are_named(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        read_dataset(table(tmp_path, label=labels))


@pytest.mark.parametrize("labels", ["NA 01 1", "none 1 2", "None null hole", "0.0 1.0 10.0"])
def test_other_labels_stay_text(tmp_path, labels):
    assert read_dataset(table(tmp_path, label=labels)).labels == tuple(labels.split())


def save_masks(folder, names, level=255):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        mask = Image.new("L", (80, 48))
        mask.paste(level, BOX)
        mask.save(folder / name)


def marked(dataset):
    found = zip(dataset.labels, find_defects(dataset), strict=True)
    return [(label, defect and defect.box) for label, defect in found]


@pytest.mark.parametrize("level", [1, 255])
@pytest.mark.parametrize("inside", ["", "train/"])
@pytest.mark.parametrize(
    "mask",
    ["mask/crack/0.png", "masks/0.png", "ground_truth/crack/0_mask.png", "crack/Masks/0.png"],
)
def test_a_folder_of_masks_is_no_class(tmp_path, caplog, inside, mask, level):
    save_scenes(tmp_path, [f"{inside}{name}/0.jpg" for name in ("crack", "good")])
    save_masks(tmp_path, [inside + mask], level)
    assert marked(read_dataset(tmp_path)) == [("crack", BOX), ("good", None)]
    listed = list_images(tmp_path, ("crack", "good"), group=None, no_group=False)
    assert listed.labels == ("crack", "good")
    assert not caplog.text


def test_masks_beside_the_parts_go_to_their_own_images(tmp_path):
    save_scenes(tmp_path, ["train/good/0.png", "test/good/0.png", "test/crack/0.png"])
    save_masks(tmp_path, ["ground_truth/crack/0_mask.png"])
    found = [dataset_of(held, group=None, no_group=False) for held in read_parts(tmp_path).values()]
    assert [pair for part in found for pair in marked(part) if pair[1]] == [("crack", BOX)]


@pytest.mark.parametrize("names", [("0", "0"), ("0_mask", "0"), ("ann", "bob")])
def test_faces_with_and_without_a_mask_are_two_classes(tmp_path, names):
    save_scenes(tmp_path, [f"mask/{names[0]}.png", f"no_mask/{names[1]}.png"])
    assert marked(read_dataset(tmp_path)) == [("mask", None), ("no_mask", None)]
    rows = [
        {"path": f"mask/{names[0]}.png", "label": "mask"},
        {"path": f"no_mask/{names[1]}.png", "label": "no_mask"},
    ]
    assert not any(find_defects(read_dataset(write_table(tmp_path / "faces.csv", rows))))


def test_line_drawings_of_masks_are_a_class(tmp_path):
    save_masks(tmp_path, ["mask/0.png"])
    shutil.copytree(tmp_path / "mask", tmp_path / "hat")
    assert read_dataset(tmp_path).classes == ("hat", "mask")
