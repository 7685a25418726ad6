import pytest
from PIL import Image

from tests.pictures import save_scenes, write_table
from vitfit.data.attributes import check_slices, slice_columns
from vitfit.data.dataset import read_dataset
from vitfit.data.defects import find_defects
from vitfit.data.survey import survey
from vitfit.errors import InputError

NAMES = ["a.jpg", "b.jpg", "c.jpg"]
BOXES = [None, (40, 20, 43, 23), (0, 10, 30, 40)]


def data_with(folder, **columns):
    rows = [
        {"path": name, "label": "x", **{key: values[at] for key, values in columns.items()}}
        for at, name in enumerate(NAMES)
    ]
    return read_dataset(write_table(save_scenes(folder, NAMES) / "labels.csv", rows))


def slices(dataset, *wanted):
    return slice_columns(dataset, survey(dataset.paths), wanted)


def test_slices_with_no_column_at_all(tmp_path):
    dataset, exif = data_with(tmp_path), Image.Exif()
    exif.update({271: "Apple", 272: "iPhone 15"})
    Image.new("L", (30, 20), 20).save(tmp_path / "a.jpg", exif=exif)
    assert slices(dataset) == {
        "exif_camera": ("Apple iPhone 15", "unknown", "unknown"),
        "image_size": ("20x30", "48x80", "48x80"),
        "brightness": ("dark", "medium", "medium"),
    }


@pytest.mark.parametrize("form", ["pixels", "fractions", "masks"])
def test_defect_size_and_edge(tmp_path, form):
    columns = {}
    if form == "masks":
        (tmp_path / "masks").mkdir()
        for name, box in zip(NAMES[1:], BOXES[1:], strict=True):
            mask = Image.new("L", (160, 96))
            mask.paste(1, tuple(2 * side for side in box))
            mask.save((tmp_path / "masks" / name).with_suffix(".png"))
    else:
        scales = (80, 48) * 2 if form == "fractions" else (1,) * 4
        for at, name in enumerate(("x0", "y0", "x1", "y1")):
            columns[name] = [box[at] / scales[at] if box else "" for box in BOXES]
    dataset = data_with(tmp_path, **columns)
    boxes = [defect and defect.box for defect in find_defects(dataset)]
    assert boxes == [box and pytest.approx(box) for box in BOXES]
    assert slices(dataset) == {"defect_size": ("", "small", "large"), "edge": ("", "no", "yes")}


@pytest.mark.parametrize("corners", [("1,248", "1,267"), ("1.248", "1.267"), ("9", ""), ("9", "3")])
def test_a_box_that_cannot_be_meant_is_refused(tmp_path, corners):
    top, bottom = ([corner] * 3 for corner in corners)
    with pytest.raises(InputError, match=r"gives a\.jpg the box"):
        check_slices(data_with(tmp_path, x0=[5] * 3, y0=top, x1=[20] * 3, y1=bottom), [])


def test_wanted_columns(tmp_path):
    dataset = data_with(tmp_path, shift=["day", "night", ""], light=["LED", "led", "sun"])
    assert slices(dataset, "Shift") == {"shift": ("day", "night", "")}
    with pytest.raises(InputError, match="no column 'camera': use one of shift, light"):
        slices(dataset, "camera")
    with pytest.raises(InputError, match=r"'LED' for a\.jpg and 'led' for b\.jpg"):
        slices(dataset, "light")


def test_images_that_are_numbered_alike_keep_their_own_masks(tmp_path):
    boxes = {"clean": None, "crack": (4, 8, 12, 16), "hole": (40, 20, 60, 30)}
    for label, box in boxes.items():
        if box:
            (tmp_path / "masks" / label).mkdir(parents=True)
            mask = Image.new("L", (80, 48))
            mask.paste(255, box)
            mask.save(tmp_path / "masks" / label / "001_mask.png")
    rows = [{"path": f"{label}/001.jpg", "label": label} for label in boxes]
    save_scenes(tmp_path, [row["path"] for row in rows])
    defects = find_defects(read_dataset(write_table(tmp_path / "labels.csv", rows)))
    assert [defect and defect.box for defect in defects] == list(boxes.values())


def test_slices_are_checked_without_the_images(tmp_path):
    dataset = data_with(tmp_path)
    (tmp_path / "a.jpg").unlink()
    check_slices(dataset, ["Brightness"])
    with pytest.raises(InputError, match="no column 'edge'"):
        check_slices(dataset, ["edge"])
    boxes = {"x0": [2] * 3, "y0": [2] * 3, "x1": [9] * 3, "y1": [9] * 3}
    with pytest.raises(InputError, match="spell it one way"):
        check_slices(data_with(tmp_path, edge=["Yes", "yes", "no"], **boxes), [])
