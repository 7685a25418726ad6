import pytest
from PIL import Image, ImageFilter

import vitfit
from tests.pictures import write_table
from tests.tiny import tiny_bundle
from vitfit.data.dataset import read_dataset
from vitfit.workflows.drawn_receipts import draw_receipts


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """A model, and 20 photos in each of reference, new/same and new/blurred."""
    folder = tmp_path_factory.mktemp("audit")
    tiny_bundle(folder / "model", labels=("clean", "ink", "stain", "tear"))
    drawn = read_dataset(
        draw_receipts(folder, train_receipts=15, test_receipts=0).train, group="receipt"
    )
    rows = {"reference": [], "new": []}
    for index, (path, label) in enumerate(zip(drawn.paths, drawn.labels, strict=True)):
        side = ("reference", "new/same", "new/blurred")[index % 3]
        (folder / side).mkdir(parents=True, exist_ok=True)
        blur = ImageFilter.GaussianBlur(1.5 * side.endswith("blurred"))
        Image.open(path).reduce(2).filter(blur).save(folder / side / path.name)
        row = {"path": f"{side}/{path.name}", "label": label, "receipt": drawn.groups[index]}
        rows[side.partition("/")[0]].append(row | {"camera": side.rpartition("/")[2]})
    for side, listed in rows.items():
        write_table(folder / f"{side}.csv", listed)
    return folder


def test_the_drifted_folder_is_named_and_shown(cli, place, tmp_path):
    sides = "--reference", place / "reference", "--images", place / "new"
    done = cli("audit", place / "model", *sides, "-o", tmp_path / "examples.jpg")
    assert done.status == 0
    assert done.out.startswith("Drift")
    assert f"Least familiar of folder {place / 'new/blurred'}" in done.out
    assert f"Least familiar of folder {place / 'new/same'}" not in done.out
    assert "lower sharpness" in done.out
    assert Image.open(tmp_path / "examples.jpg").height > 600


def test_like_images_have_not_drifted(place):
    result = vitfit.audit(place / "model", reference=place / "reference", images=place / "new/same")
    assert (result.drifted, result.too_small, result.overall.accuracy) == (False, False, None)


def test_tables_bring_cameras_groups_and_accuracy(cli, place):
    sides = "--reference", place / "reference.csv", "--images", place / "new.csv"
    result = cli("audit", place / "model", *sides, "--json").json
    cameras = {each["value"]: each for each in result["sources"] if each["column"] == "camera"}
    assert (cameras["blurred"]["drifted"], cameras["same"]["drifted"]) == (True, False)
    assert cameras["blurred"]["accuracy"]["groups"] == 15
    lost = result["reference_accuracy"]["value"] - result["overall"]["accuracy"]["value"]
    assert result["overall"]["loss"]["value"] == pytest.approx(lost)


def test_one_image_is_too_few(cli, place):
    sides = "--reference", place / "images/0000.jpg", "--images", place / "images/0001.jpg"
    assert cli("audit", place / "model", *sides).out.startswith("Too few to judge")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--images", "nowhere.jpg"], "nowhere.jpg: no such file"),
        (["--slice", "shop"], "no column 'shop'"),
        (["--group", "receipt"], "no column 'receipt'"),
        (["-o", "examples.txt"], ".jpg or .png"),
    ],
)
def test_bad_input(cli, place, extra, message):
    sides = "--reference", place / "reference", "--images", place / "new"
    done = cli("audit", place / "model", *sides, *extra)
    assert done.status == 2
    assert message in done.err
