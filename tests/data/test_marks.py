import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.annotated import found, save_mask, write
from tests.pictures import save_scenes, write_table
from vitfit.data.dataset import read_dataset
from vitfit.data.marks import Bitmap, Mark, draw_marks, find_marks
from vitfit.data.splits import prepare_splits
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images.decode import Box

IMAGE = Size(48, 80)


def table(folder, labels, marked=(), name="t.csv"):
    rows = [
        {"path": f"{at}.png", "label": label}
        | dict(
            zip(
                ("x0", "y0", "x1", "y1"),
                (2, 3, 9 + at, 9) if at in marked else [""] * 4,
                strict=True,
            )
        )
        for at, label in enumerate(labels)
    ]
    return write_table(save_scenes(folder, [row["path"] for row in rows]) / name, rows)


def test_a_mask_gives_a_mark_for_each_piece_and_joins_close_specks(tmp_path):
    save_scenes(tmp_path, ["crack/a.jpg", "good/b.jpg"])
    pieces = [(5, 5, 10, 6), (12, 6, 20, 7), (60, 30, 70, 40)]
    save_mask(tmp_path / "masks/a.png", *((255, box) for box in pieces))
    marks, none = find_marks(read_dataset(tmp_path))
    assert [(m.label, m.box, m.area, m.outlined) for m in marks] == [
        ("crack", (5, 5, 20, 7), 13, True),
        ("crack", (60, 30, 70, 40), 100, True),
    ]
    assert none == ()


@given(st.integers(1, 130), st.integers(1, 130), st.integers(0, 99))
def test_a_drawn_mask_takes_just_the_pixels_that_it_touches(height, width, seed):
    marked = np.zeros(IMAGE, bool)
    marked[7:30, 11:50] = np.random.default_rng(seed).random((23, 39)) < 0.02
    mark = Mark("a", Box(11, 7, 50, 30), marked.sum(), Bitmap.of(marked[7:30, 11:50]))
    expected = np.zeros((height, width), bool)
    for y, x in np.argwhere(marked):
        rows = slice(y * height // 48, -(-(y + 1) * height // 48))
        expected[rows, x * width // 80 : -(-(x + 1) * width // 80)] = True
    assert (draw_marks([mark], IMAGE, Size(height, width)) == expected).all()


def test_a_thin_mark_stays_visible_on_a_large_one():
    line = np.array([[20, 24], [39, 24.2]], np.float32).tobytes()
    marks = [
        Mark("a", Box(20, 24, 39, 25), 19, polygons=(line,)),
        Mark("b", Box(0, 0, 60, 48), 2880),
    ]
    assert draw_marks(marks, IMAGE, Size(3, 4)).tolist() == [
        [2, 2, 2, 0],
        [2, 1, 2, 0],
        [2, 2, 2, 0],
    ]
    assert draw_marks(marks[1:] * 300, IMAGE, Size(3, 4)).max() == 300


def test_marks_follow_their_images(tmp_path):
    dataset = read_dataset(table(tmp_path, ["Hole", "OK", "Hole"], marked=(0, 2)))
    plain = read_dataset(table(tmp_path, ["x"], name="plain.csv"))
    mixed = (plain + dataset.subset([2, 1])).spelled_as(["hole", "ok"])
    assert [[(m.label, m.box.right) for m in own] for own in find_marks(mixed)] == [
        [],
        [("hole", 11)],
        [],
    ]
    assert mixed.normal == "ok"


@pytest.mark.parametrize(
    ("labels", "marked", "given_name", "normal"),
    [
        ("pug husky", (), None, None),
        ("pug husky", (0, 1), None, None),
        ("hole OK", (), None, "OK"),
        ("hole plain", (0,), None, "plain"),
        ("hole stain Free", (0,), None, "Free"),
        ("hole clean ok", (0, 1), None, "ok"),
        ("hole good plain", (), "Plain", "plain"),
    ],
)
def test_the_normal_class(tmp_path, labels, marked, given_name, normal):
    assert read_dataset(table(tmp_path, labels.split(), marked), normal=given_name).normal == normal


def test_a_normal_class_in_doubt_is_a_question(tmp_path):
    data = table(tmp_path, ["hole", "stain", "plain"] * 4, marked=(0,))
    with pytest.raises(InputError, match=r"'plain' and 'stain'.*--normal"):
        prepare_splits(data, hold_out_test=False)
    with pytest.raises(InputError, match="no class 'fine' for --normal"):
        prepare_splits(data, hold_out_test=False, normal="fine")
    assert prepare_splits(data, hold_out_test=False, normal="plain").validation.normal == "plain"


@pytest.mark.parametrize(
    "cell", ["stain;hole", "hole | stain", "stain, hole", '["stain", "hole"]', "['hole', 'stain']"]
)
def test_several_labels_in_a_cell(tmp_path, cell):
    dataset = read_dataset(table(tmp_path, [cell, "hole", "stain", "good"]))
    assert dataset.label_sets == (("hole", "stain"), ("hole",), ("stain",), ("good",))
    assert dataset.labels[0] == "hole; stain"
    assert dataset.classes == ("good", "hole", "stain")
    assert dataset.subset([1]).several_labels
    assert dataset.spelled_as(["Stain"]).labels[0] == "Stain; hole"


@pytest.mark.parametrize(
    "labels",
    [("tench, Tinca tinca", "goldfish"), ("maillot, tank suit", "maillot"), ("1,5", "1", "5")],
)
def test_a_comma_may_belong_to_a_name(tmp_path, labels):
    dataset = read_dataset(table(tmp_path, labels))
    assert (dataset.labels, dataset.several_labels) == (labels, False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("_classes.csv", "filename, Stain, hole, Unlabeled\na.jpg, 1, 1, 0\nb.jpg, 0, 0, 1"),
        (
            "metadata.jsonl",
            '{"file_name": "a.jpg", "labels": ["hole", "Stain"]}\n'
            '{"file_name": "b.jpg", "labels": []}',
        ),
    ],
)
def test_several_labels_in_a_folder_with_its_table(tmp_path, name, content):
    write(tmp_path / "train" / name, content)
    assert found(tmp_path) == {"a": ("Stain; hole", []), "b": ("good", [])}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["hole;stain", "Hole"], "'hole' in row 2 and 'Hole' in row 3"),
        (["good;hole", "hole"], "labelled 'good' and also has 'hole'"),
        (["hole;stain", ""], "row 3 has no label"),
    ],
)
def test_several_labels_that_cannot_be_meant(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        read_dataset(table(tmp_path, labels))


def test_rare_combinations_are_split_by_their_classes(tmp_path, caplog):
    labels = [";".join(c for at, c in enumerate("abcde") if n >> at & 1) for n in range(1, 32)]
    splits = prepare_splits(table(tmp_path, labels), hold_out_test=True)
    for part in splits.train, splits.validation, splits.test:
        assert part.classes == tuple("abcde")
    assert 4 <= len(splits.test) <= 10
    assert not caplog.text


def test_a_thousands_separator_is_not_taken_for_decimals(tmp_path):
    data = write(save_scenes(tmp_path, ["a.png"]) / "t.csv", "path,x,y,w,h\na.png,1.248,5,9,9")
    with pytest.raises(InputError, match=r"row 2 gives a\.png the box"):
        read_dataset(data)
    write(data, "path,x,y,w,h\na.png,1.25,0.125,9.752,9")
    assert found(data) == {"a": ("defect", [("defect", (1.25, 0.12, 11, 9.12))])}


def test_masks_that_are_black_on_white_are_named(tmp_path):
    data = table(tmp_path, ["good", "dent", "dent", "dent"])
    data.write_text("".join(row.rsplit(",", 4)[0] + "\n" for row in data.read_text().splitlines()))
    for number in (1, 2, 3):
        save_mask(tmp_path / "masks" / f"{number}.png", (0, (5, 5, 12, 12)), background=255)
    with pytest.raises(InputError, match="black on white, invert them"):
        read_dataset(data)
