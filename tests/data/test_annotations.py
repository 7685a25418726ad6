import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools import mask as run_lengths

from tests.data.annotated import (
    CLASSES,
    HEIGHT,
    WIDTH,
    WRITERS,
    as_coco_boxes,
    as_coco_runs,
    as_labelme,
    as_voc,
    as_yolo_boxes,
    coco,
    corners,
    found,
    labelme,
    save_mask,
    saved,
    voc,
    write,
)
from tests.pictures import save_scenes, write_table
from vitfit.data.dataset import read_dataset
from vitfit.data.layouts import read_parts
from vitfit.data.marks import draw_marks, find_marks
from vitfit.data.splits import prepare_splits
from vitfit.errors import InputError
from vitfit.geometry import Size

BOX, OTHER = (8, 6, 24, 18), (48, 24, 72, 42)
HOLE, GOOD = ("hole", [("hole", BOX)]), ("good", [])
LINE = "1 0.2 0.25 0.2 0.25"


def spans(limit):
    return st.lists(st.integers(0, limit), min_size=2, max_size=2, unique=True).map(sorted)


boxes = st.builds(lambda x, y: (x[0], y[0], x[1], y[1]), spans(WIDTH), spans(HEIGHT))
marks = st.tuples(st.sampled_from(CLASSES), boxes.filter(lambda box: max(box) > 1))


def parts(data):
    return {part: table.paths for part, table in read_parts(data).items()}


@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=15, deadline=None)
@given(st.lists(st.lists(marks, max_size=3, unique=True), min_size=1, max_size=3).filter(any))
def test_marks_come_back_from_every_format(tmp_path_factory, writer, drawn):
    folder = tmp_path_factory.mktemp("set")
    images = {f"v1.{at}": own for at, own in enumerate(drawn)}
    data = saved(writer, folder, images)
    expected = {
        stem: ("; ".join(sorted({name for name, _ in own})) or "good", sorted(own))
        for stem, own in images.items()
    }
    assert found(data) == expected
    bare = save_scenes(tmp_path_factory.mktemp("bare"), [f"{stem}.jpg" for stem in images])
    assert found(bare, marks=data) == expected
    dataset = read_dataset(data)
    for own, read in zip(drawn, find_marks(dataset), strict=True):
        covered = np.zeros((HEIGHT, WIDTH), bool)
        for _, (left, top, right, bottom) in own:
            covered[top:bottom, left:right] = True
        assert ((draw_marks(read, Size(48, 80), Size(48, 80)) > 0) == covered).all()


@pytest.mark.parametrize("writer", [each for each in WRITERS if each is not as_coco_runs])
def test_all_faults_are_named_in_one_error(tmp_path, writer):
    images = {"far": [("hole", (70, 6, 95, 18))], "gone": [("hole", BOX)], "near": [("hole", BOX)]}
    data = saved(writer, tmp_path, images | {"near": [("hole", (70, 6, 81.5, 18))]})
    (tmp_path / "images/gone.png").unlink()
    with pytest.raises(InputError, match=r"^2 marks or files") as caught:
        read_dataset(data)
    assert "outside far.png" in str(caught.value)
    assert "gone" in str(caught.value)


def test_rounding_past_the_edge_is_clipped(tmp_path):
    data = saved(as_voc, tmp_path, {"a": [("hole", (-1, 6, 81.5, 18))]})
    assert found(data) == {"a": ("hole", [("hole", (0, 6, 80, 18))])}


@pytest.mark.parametrize(
    ("writer", "name", "content", "message"),
    [
        (as_yolo_boxes, "labels/b.txt", "3 0.5 0.5 0.1 0.1", "b.txt line 1 has class 3"),
        (as_yolo_boxes, "labels/b.txt", "\n0 0.5 0.5", "b.txt line 2 .* 3 numbers"),
        (as_yolo_boxes, "labels/b.txt", "0 40 20 8 8", "outside b.png"),
        (as_yolo_boxes, "labels/b.txt", "0 nan 0.5 0.1 0.1", "without coordinates"),
        (as_voc, "Annotations/b.xml", "<annotation><obj", "b.xml is not a Pascal VOC file"),
        (as_voc, "Annotations/b.xml", voc([("hole", BOX)], (80, 48)), "b.png is 48 high"),
        (as_voc, "Annotations/b.xml", voc([("Hole", BOX)]), "'Hole' and 'hole'"),
        (as_labelme, "images/b.json", "", "b.json is not a LabelMe file"),
        (as_coco_boxes, "annotations/instances.json", "{", "is not COCO JSON"),
        (
            as_coco_boxes,
            "annotations/instances.json",
            coco({"b.png": [("hole", {"category_id": 9})]}),
            "has category 9",
        ),
        (
            as_coco_boxes,
            "annotations/instances.json",
            coco({"b.png": [("hole", {"segmentation": {"size": [48, 80], "counts": "5P"}})]}),
            "cut short",
        ),
    ],
)
def test_a_bad_file_never_makes_a_good_image(tmp_path, writer, name, content, message):
    data = saved(writer, tmp_path, {"a": [("hole", BOX)], "b": []})
    write(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        read_dataset(data)


@pytest.mark.parametrize("start", ["", "../", "/home/ann/set/", "C:\\sets\\"])
@pytest.mark.parametrize("names", ["[no, hole]", "\n  0: no\n  1: hole"])
def test_data_yaml_from_any_machine(tmp_path, caplog, start, names):
    save_scenes(tmp_path, ["train/images/a.jpg", "train/images/b.jpg", "valid/images/a.jpg"])
    write(tmp_path / "train/labels/a.txt", LINE)
    write(tmp_path / "valid/labels/a.txt", "0" + LINE[1:])
    places = {"train": "train", "val": "valid", "test": "test"}
    lines = [f"{key}: {start}{name}/images" for key, name in places.items()]
    data = write(tmp_path / "data.yaml", "\n".join([*lines, f"names: {names}"]))
    assert parts(data) == parts(tmp_path)
    assert parts(data)["train"] == ["train/images/a.jpg", "train/images/b.jpg"]
    assert found(data) == {"a": ("no", [("no", BOX)])}
    assert "has no test part" in caplog.text


def test_parts_that_number_their_files_alike_keep_their_own_marks(tmp_path):
    save_scenes(tmp_path, ["images/train/0.jpg", "images/val/0.jpg", "images/val/1.jpg"])
    write(tmp_path / "labels/train/0.txt", LINE)
    write(tmp_path / "labels/val/1.txt", LINE)
    expected = {"0": GOOD, "1": ("1", [("1", BOX)])}
    assert found(tmp_path) == expected
    assert found(tmp_path / "images/val", marks=tmp_path / "labels") == expected


def test_roboflow_coco_keeps_the_copies_of_an_image_together(tmp_path):
    names = [f"{name}_jpg.rf.{digit * 32}.jpg" for name, digit in ("a0", "a1", "b2")]
    for part in ("train", "valid"):
        listed = {name: [("hole", {"bbox": [8, 6, 16, 12], "segmentation": []})] for name in names}
        write(save_scenes(tmp_path / part, names) / "_annotations.coco.json", coco(listed))
    dataset = read_dataset(tmp_path)
    assert list(parts(tmp_path)) == ["train", "validation"]
    assert dataset.classes == ("hole",)
    assert dataset.groups[0] == dataset.groups[1] != dataset.groups[2]


def test_compressed_run_lengths(tmp_path):
    marked = np.tri(HEIGHT, WIDTH, -9, np.uint8)
    runs = run_lengths.encode(np.asfortranarray(marked))
    listed = {"a.png": [("hole", {"segmentation": runs | {"counts": runs["counts"].decode()}})]}
    data = write(save_scenes(tmp_path, ["a.png"]) / "all.json", coco(listed))
    assert (draw_marks(find_marks(read_dataset(data))[0], *[Size(48, 80)] * 2) == marked).all()


def test_voc_lists_its_parts(tmp_path):
    saved(as_voc, tmp_path, {stem: [("hole", BOX)] for stem in "abc"})
    for name, stems in {"trainval": "a\nb", "val": "b", "test": "c"}.items():
        write(tmp_path / f"ImageSets/Main/{name}.txt", stems)
    assert list(parts(tmp_path).values()) == [[f"images/{stem}.png"] for stem in "abc"]


@pytest.mark.parametrize(
    ("kind", "points", "box", "area", "outlined"),
    [
        ("rectangle", [[24, 18], [8, 6]], BOX, 192, False),
        ("polygon", [[8, 6], [24, 6], [8, 18]], BOX, 96, True),
        ("circle", [[40, 20], [46, 28]], (30, 10, 50, 30), 314, True),
        ("circle", [[0, 20], [10, 20]], (0, 10, 10, 30), 157, True),
        ("linestrip", [[8, 6], [24, 6], [24, 18]], BOX, 16, True),
        ("point", [[8, 6]], (8, 6, 9, 7), 1, False),
    ],
)
def test_labelme_shapes(tmp_path, kind, points, box, area, outlined):
    write(save_scenes(tmp_path, ["a.jpg"]) / "a.json", labelme(("hole", kind, points)))
    ((mark,),) = find_marks(read_dataset(tmp_path))
    assert (*mark.box, mark.area) == pytest.approx((*box, area), rel=0.01)
    assert mark.outlined == outlined


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("form", ["voc", "mask"])
def test_marks_on_the_stored_image_turn_with_it(tmp_path, orientation, form):
    picture, exif = Image.new("L", (WIDTH, HEIGHT)), Image.Exif()
    picture.paste(255, BOX)
    exif[274] = orientation
    (tmp_path / "images").mkdir()
    picture.save(tmp_path / "images/a.png", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "images/a.png"))
    for drawn_on in picture, upright:
        if form == "voc":
            write(tmp_path / "a.xml", voc([("defect", drawn_on.getbbox())], drawn_on.size[::-1]))
        else:
            save_mask(tmp_path / "masks/a.png", (255, drawn_on.getbbox()), size=drawn_on.size)
        assert found(tmp_path) == {"a": ("defect", [("defect", upright.getbbox())])}


def test_an_unmarked_image_in_a_folder_of_defects_is_not_good(tmp_path):
    save_scenes(tmp_path, ["ng/a.jpg", "ok/c.jpg"])
    write(tmp_path / "ng/a.json", labelme(("hole", "polygon", corners(BOX))))
    assert found(tmp_path) == {"a": HOLE, "c": ("ok", [])}
    save_scenes(tmp_path, ["ng/b.jpg"])
    assert found(tmp_path) == {"a": ("ng", [("ng", BOX)]), "b": ("ng", []), "c": ("ok", [])}


def test_images_that_no_annotation_covers_are_left_out_aloud(tmp_path, caplog):
    save_scenes(saved(as_voc, tmp_path, {"a": [("hole", BOX)]}), ["docs/plot.png"])
    assert found(tmp_path) == {"a": HOLE}
    assert "left out 1 image(s)" in caplog.text


def test_notes_beside_class_folders_are_no_annotations(tmp_path):
    save_scenes(tmp_path, ["cat/a.jpg", "dog/b.jpg"])
    for name, content in {"a.txt": "1 cat", "a.json": {"title": "x"}, "a.xml": "<a/>"}.items():
        write(tmp_path / "cat" / name, content)
    assert found(tmp_path) == {"a": ("cat", []), "b": ("dog", [])}


def test_marks_from_elsewhere_join_a_table(tmp_path):
    labels = {"a": "hole", "b": "hole", "c": "clean"}
    rows = [{"path": f"{stem}.jpg", "label": label} for stem, label in labels.items()]
    data = write_table(save_scenes(tmp_path, [row["path"] for row in rows]) / "t.csv", rows)
    write(tmp_path / "drawn/other.json", labelme(("Hole", "polygon", corners(BOX))))
    with pytest.raises(InputError, match="has no annotation for any image"):
        read_dataset(data, marks=tmp_path / "drawn")
    write(tmp_path / "drawn/a.json", labelme(("Hole", "polygon", corners(BOX))))
    assert found(data, marks=tmp_path / "drawn") == {
        "a": HOLE,
        "b": ("hole", []),
        "c": ("clean", []),
    }
    write(tmp_path / "drawn/c.json", labelme(("Hole", "polygon", corners(BOX))))
    with pytest.raises(InputError, match=r"c\.jpg is labelled 'clean' and also has 'hole'"):
        read_dataset(data, marks=tmp_path / "drawn")


def test_deeppcb_keeps_a_board_with_its_twin(tmp_path):
    save_scenes(tmp_path, ["g/1/10_test.jpg", "g/1/10_temp.jpg"])
    write(tmp_path / "g/1_not/10.txt", "8 6 24 18 2\n")
    write(tmp_path / "trainval.txt", "g/1/10.jpg g/1_not/10.txt\n")
    assert found(tmp_path) == {"10_test": ("short", [("short", BOX)]), "10_temp": GOOD}
    assert len(set(read_dataset(tmp_path).groups)) == 1


def test_mvtec_says_that_training_needs_defects(tmp_path):
    save_scenes(tmp_path, ["train/good/000.png", "test/good/001.png", "test/hole/000.png"])
    save_mask(tmp_path / "ground_truth/hole/000_mask.png", (255, BOX))
    with pytest.raises(InputError, match=r"training needs defects too.*test as the data"):
        prepare_splits(tmp_path, hold_out_test=True)
    assert found(tmp_path) == found(tmp_path / "test") == {"000": HOLE, "001": GOOD}


@pytest.mark.parametrize(
    ("name", "value", "options"),
    [
        ("masks/a.png", 1, {}),
        ("masks/a.png", 1, {"mode": "1"}),
        ("masks/a.png", 300, {"mode": "I;16"}),
        ("masks/a.jpg", 255, {}),
        ("labels/a.bmp", (0, 0, 128), {"mode": "RGB"}),
        ("masks/a.png", (0, 0, 0, 255), {"mode": "RGBA"}),
        ("masks/a.png", (255,) * 4, {"mode": "RGBA", "background": (255, 255, 255, 0)}),
        ("masks/a.png", (255,) * 4, {"mode": "RGBA", "background": (0, 0, 0, 255)}),
        ("masks/a.png", 1, {"mode": "P", "palette": [68, 1, 84, 253, 231, 36]}),
        ("masks/a.png", 0, {"mode": "P", "palette": [255] * 3 + [0] * 3, "background": 1}),
        ("images/a_GT.png", 255, {}),
        ("images/a.png", 255, {}),
    ],
)
@pytest.mark.parametrize("scale", [1, 2])
def test_masks_as_tools_write_them(tmp_path, name, value, options, scale):
    save_scenes(tmp_path, ["images/a.jpg", "images/b.jpg"])
    patch = (value, tuple(scale * side for side in BOX))
    save_mask(tmp_path / name, patch, size=(scale * WIDTH, scale * HEIGHT), **options)
    assert found(tmp_path) == {"a": ("defect", [("defect", BOX)]), "b": GOOD}


LABELMAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nhole:128,0,0::\nstain:0,128,0::"
PALETTE = {"mode": "P", "palette": [0, 0, 0, 128, 0, 0, 0, 128, 0, 9, 9, 9]}


@pytest.mark.parametrize(
    ("legend", "content", "values", "options"),
    [
        ("labelmap.txt", LABELMAP, [(128, 0, 0), (0, 128, 0), (9, 9, 200)], {"mode": "RGB"}),
        ("labelmap.txt", LABELMAP, [1, 2, 3], PALETTE),
        ("labelmap.txt", LABELMAP, [1, 2, 3], {}),
        ("class_names.txt", "_background_\nhole\nstain", [1, 2, 3], PALETTE),
        ("_classes.csv", "Pixel Value, Class\n0, background\n5, hole\n2, stain", [5, 2, 3], {}),
    ],
)
def test_a_legend_gives_each_colour_its_class(tmp_path, legend, content, values, options):
    write(save_scenes(tmp_path, ["JPEGImages/a.jpg"]) / legend, content)
    mask = tmp_path / "SegmentationClass/a.png"
    save_mask(mask, (values[0], BOX), (values[1], OTHER), **options)
    assert found(tmp_path) == {"a": ("hole; stain", [("hole", BOX), ("stain", OTHER)])}
    save_mask(mask, (values[2], BOX), **options)
    with pytest.raises(InputError, match=f"{legend} does not name"):
        read_dataset(tmp_path)


def test_a_missing_mask_and_a_missing_image_are_named_together(tmp_path):
    rows = [
        {"path": "a.jpg", "label": "hole", "mask": "lost.png"},
        {"path": "gone.jpg", "label": "good", "mask": ""},
    ]
    with pytest.raises(InputError, match=r"(?s)lost\.png: no such.*gone\.jpg: no such"):
        read_dataset(write_table(save_scenes(tmp_path, ["a.jpg"]) / "t.csv", rows))
