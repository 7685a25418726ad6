"""A table as people save it gives what a clean one gives, or a message that names the row."""

import json
import unicodedata

import pytest

from vitfit.data.dataset import read_dataset
from vitfit.errors import InputError

CLEAN = "path,label,camera\nimg/a b.jpg,NA,x\nimg/é.jpg,01,y\n"


def read(folder, text, name="labels.csv", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    data = read_dataset(folder / name, **options)
    return list(data.paths), data.labels, data.columns


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("NA", "NA\u00a0"),
        CLEAN.replace("NA", "NA\0"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("img/", "./img/"),
        CLEAN.replace("path,label,camera", ' Path , "LABEL",Camera'),
        CLEAN.replace("path", "filename"),
        CLEAN.replace("path", "File Name"),
        CLEAN.replace("path,label", "image,class"),
        CLEAN + "path,label,camera\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        'Labels, "March; draft\nImage,,\n\n' + CLEAN,
        ",path,label,camera\n0,img/a b.jpg,NA,x\n1,img/é.jpg,01,y",
        unicodedata.normalize("NFD", CLEAN),
    ],
)
def test_forms_of_one_table(tmp_path, text):
    paths = [tmp_path / "img/a b.jpg", tmp_path / "img/é.jpg"]
    paths[1].parent.mkdir()
    paths[1].touch()
    assert read(tmp_path, text) == (paths, ("NA", "01"), {"camera": ("x", "y")})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\npath,label\na.jpg,Stain\n\nb.jpg,stain", "'Stain' in row 3 and 'stain' in row 5"),
        ("path,label\na.jpg,x\nb.jpg,\n", "row 3 has no label"),
        ("path,label\na.jpg,torn\nb.jpg,torn.\n", "spell each class one way"),
        ("path,label\n,x\n", "row 2 has no path"),
        ("path,label\na.jpg,x\na.jpg,y\n", "a.jpg 'x' in row 2 and 'y' in row 3"),
        ("path,label\na.jpg,torn, wet\n", "row 2 has more cells"),
        ('path,label\na.jpg,"x\nb.jpg,y\n', "row 2 cannot be read"),
        ("path,label,Label\na.jpg,x,y\n", "two columns named 'label'"),
        ("path,kind\na.jpg,x\n", "no label column, only path, kind"),
        ("a.jpg,x\nb.jpg,y\n", "no header"),
        ("", "no header"),
        ("path,label\n", "no rows"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("path,label,split\na.jpg,x,train\nb.jpg,y,tset\n", "row 3 has split 'tset'"),
    ],
)
def test_ambiguity_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_note_may_span_lines(tmp_path):
    text = 'path,label,note\na.jpg,x,"wet,\ntorn"\nb.jpg,y,\n'
    assert read(tmp_path, text)[2] == {"note": ("wet, torn", "")}


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_hugging_face_folders(tmp_path, name):
    rows = [{"file_name": "a.png", "label": 3}, {"label": 10, "file_name": "b.png"}]
    lines = ["file_name,label", "a.png,3", "b.png,10"] if "csv" in name else map(json.dumps, rows)
    (tmp_path / name).write_text("\n".join(lines))
    data = read_dataset(tmp_path)
    assert (list(data.paths), data.labels) == (
        [tmp_path / "a.png", tmp_path / "b.png"],
        ("3", "10"),
    )


def with_column(name, values):
    rows = (f"{index}.jpg,x,{value}" for index, value in enumerate(values))
    return "\n".join([f"path,label,{name}", *rows])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("receipt", ["r000", "r003"] * 24),
        ("tile", ["t0", "t1", "t2", "t2"]),
        ("Patient ID", [17, 17, 20, 31]),
        ("sheet", [f"S{number}" for number in range(8)] * 3),
        ("sheet", list(range(40)) * 3),
    ],
)
def test_a_repeated_object_id_must_be_declared(tmp_path, name, values):
    text = with_column(name, values)
    with pytest.raises(InputError, match=r"--group .* or --no-group"):
        read(tmp_path, text)
    file = tmp_path / "labels.csv"
    assert read_dataset(file, group=name).groups == tuple(map(str, values))
    assert len(set(read_dataset(file, no_group=True).groups)) == len(values)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("camera", [f"cam{number}" for number in range(20)] * 3),
        ("exposure", list(range(7)) * 20),
        ("defect_size", ["small", "large", ""] * 9),
        ("x0", list(range(40)) * 3),
        ("shop", ["north", "south", "east"] * 9),
        ("weight", [number + 0.5 for number in range(40)] * 2),
        ("id", range(30)),
        ("note", [f"remark {number}" for number in range(15)] * 2 + [""] * 30),
    ],
)
def test_other_columns_are_not_asked_about(tmp_path, name, values):
    assert name in read(tmp_path, with_column(name, values))[2]


def test_group_names_that_a_spreadsheet_changed_stay_one_group(tmp_path):
    (tmp_path / "t.csv").write_text(with_column("receipt", ["R7", "r7", "007", "7.0", "70"]))
    groups = read_dataset(tmp_path / "t.csv", group="receipt").groups
    assert groups == ("R7", "R7", "007", "007", "70")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "receipt"}, "row 3 has no receipt"),
        ({"group": "reciept"}, "no column 'reciept'.*receipt"),
        ({"group": "receipt", "no_group": True}, "contradict"),
    ],
)
def test_bad_groups(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, with_column("receipt", ["r1", ""]), **options)
