import shutil

import pytest

from tests.pictures import save_scenes, write_table
from vitfit.data.dataset import read_dataset
from vitfit.data.layouts import read_parts
from vitfit.errors import InputError
from vitfit.images.files import find_images


def listed(data):
    dataset = read_dataset(data)
    names = (path.relative_to(data).as_posix() for path in dataset.paths)
    return dict(zip(names, dataset.labels, strict=True))


def test_class_folders_as_they_come(tmp_path, caplog):
    data = save_scenes(tmp_path / "data", ["1/a.JPG", "2/déjà vu.png", "10/deep/b.Jpeg"])
    for clutter in ".DS_Store", "1/._a.JPG", "2/Thumbs.db", "__MACOSX/1/a.jpg", "README.md":
        (data / clutter).parent.mkdir(parents=True, exist_ok=True)
        (data / clutter).write_text("x")
    (data / "3").symlink_to(save_scenes(tmp_path / "elsewhere", ["c.png"]))
    (data / "1/loop").symlink_to(data)
    assert listed(data) == {
        "1/a.JPG": "1",
        "10/deep/b.Jpeg": "10",
        "2/déjà vu.png": "2",
        "3/c.png": "3",
    }
    assert not caplog.text


def test_nothing_is_left_out_in_silence(tmp_path, caplog):
    save_scenes(tmp_path, ["a/1.png"])
    (tmp_path / "empty").mkdir()
    (tmp_path / "a/clip.mov").touch()
    (tmp_path / "a/raw.CR2").touch()
    (tmp_path / "a/gone.jpg").symlink_to(tmp_path / "nowhere")
    assert list(listed(tmp_path)) == ["a/1.png", "a/gone.jpg", "a/raw.CR2"]
    assert "1 with .mov" in caplog.text
    assert "empty holds no images" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1.png", "loose.png"], "loose.png is in no class folder"),
        (["val/a/1.png", "validation/a/1.png"], "both the validation part"),
        ([], "holds no images"),
    ],
)
def test_bad_folders(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_dataset(save_scenes(tmp_path, names))


def test_parts_are_judged_on_test_or_else_on_validation(tmp_path):
    save_scenes(tmp_path, ["Train/a/1.png", "valid/a/2.png", "test/a/3.png"])
    assert list(listed(tmp_path)) == ["test/a/3.png"]
    shutil.rmtree(tmp_path / "test")
    assert list(listed(tmp_path)) == ["valid/a/2.png"]


def test_a_class_may_be_called_train(tmp_path):
    assert listed(save_scenes(tmp_path, ["bus/1.png", "train/2.png"]))["train/2.png"] == "train"


def test_parts_as_tables_or_as_a_column(tmp_path):
    rows = [{"path": f"{part}.png", "label": "a", "split": part} for part in ("train", "test")]
    for row in rows:
        write_table(tmp_path / f"{row['split']}.csv", [{"path": row["path"], "label": "a"}])
    for data in tmp_path, write_table(tmp_path / "all.csv", rows):
        parts = {part: table.paths for part, table in read_parts(data).items()}
        assert parts == {"train": ["train.png"], "test": ["test.png"]}


def test_find_images_keeps_the_order_given(tmp_path):
    save_scenes(tmp_path, ["z.png", "d/b.png", "d/a.png"])
    found = find_images([tmp_path / "z.png", str(tmp_path / "d"), tmp_path / "missing"])
    assert [path.name for path in found] == ["z.png", "a.png", "b.png", "missing"]
