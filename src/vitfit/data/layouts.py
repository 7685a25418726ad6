"""The ways in which DATA is laid out: tables, class folders, and either of them split in parts."""

import os
import unicodedata
from dataclasses import replace
from functools import partial
from pathlib import Path

from vitfit.data.annotations.columns import Annotations, annotations_in_columns, with_a_row_an_image
from vitfit.data.annotations.elsewhere import with_marks
from vitfit.data.annotations.legends import is_legend
from vitfit.data.annotations.sets import read_annotated_set
from vitfit.data.classes import NUMBER, SEPARATOR, spelled_twice
from vitfit.data.label_cells import with_label_sets, with_one_hot_labels
from vitfit.data.masks import MASK_FOLDER, masks_in, paired, without_masks
from vitfit.data.part_columns import PARTS, Part, divided, parts_of_rows
from vitfit.data.tables import Table, read_table, tidy
from vitfit.errors import InputError
from vitfit.images.files import entries, images_under
from vitfit.progress import log

__all__ = [
    "TABLE_SUFFIXES",
    "Part",
    "read_checked_table",
    "read_parts",
    "table_in",
]

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")

# NA and none are left out, because people name classes so.
_MISSING = frozenset({"nan", "NaN", "<NA>", "\\N", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!"})
_MISSING_NUMBER = frozenset({"null", "NULL", "NAN", "Nan"})
_ROWS_SHOWN = 5
_ROBOFLOW_TABLES = ("_annotations.csv", "_classes.csv")


def read_parts(
    data: Path, marks: str | Path | None = None, *, need_marks: bool = True
) -> dict[Part, Table]:
    """The tables in DATA, with the annotations in `marks`. Data that is not split is all "train".

    Unless it `need_marks`, data with labels of its own may be one that `marks` does not cover.
    """
    if not data.exists():
        raise InputError(f"{data} does not exist: name a CSV table or a folder of class folders")
    if marks is None:
        return _read_parts(data, marked_elsewhere=False)
    parts = _read_parts(data, marked_elsewhere=True)
    if marked := with_marks(parts, Path(marks), partial(read_checked_table, need_labels=False)):
        return marked
    if need_marks or not all(any(t.labels) or any(t.annotations or ()) for t in parts.values()):
        raise InputError(
            f"{marks} has no annotation for any image in {data}: name a file or folder of YOLO, "
            "COCO, Pascal VOC or LabelMe annotations or of masks, named like the images"
        )
    return parts


def _read_parts(data: Path, *, marked_elsewhere: bool) -> dict[Part, Table]:
    read = partial(read_checked_table, marked_elsewhere=marked_elsewhere)
    if not _has_tables(data) and (
        annotated := read_annotated_set(data, marked_elsewhere=marked_elsewhere)
    ):
        return annotated
    listed = table_in(data) if data.is_dir() else data
    if listed:
        return _split_table(read(listed))
    places = _places_of_parts(data)
    if not places:
        whole: dict[Part, Table] = {"train": _read_class_folders(data)}
        return _with_shared_masks(data.parent, whole) if data.name.lower() in PARTS else whole
    files = {part: table_in(place) if place.is_dir() else place for part, place in places.items()}
    parts = {
        part: read(file) if file else _read_class_folders(places[part])
        for part, file in files.items()
    }
    if all(table.file.is_dir() for table in parts.values()):
        return _with_shared_masks(data, parts)
    for part, table in _split_table(parts.pop("train")).items() if "train" in parts else ():
        if parts.setdefault(part, table) is not table:
            raise InputError(
                f"{table.file} marks row {table.rows[0]} as {part}, and {places[part]} is the "
                f"{part} part too: move the marked rows there, or remove their column"
            )
    return {part: parts[part] for part in dict.fromkeys(PARTS.values()) if part in parts}


def _has_tables(data: Path) -> bool:
    """Whether a folder, or its parts, are listed in tables, which go before any annotations."""
    listing = [Path(entry.path) for entry in entries(data)] if data.is_dir() else []
    named = [path for path in listing if path.stem.lower() in PARTS]
    return any(path.suffix.lower() in TABLE_SUFFIXES or table_in(path) for path in [data, *named])


def table_in(folder: Path) -> Path | None:
    """The table of a Hugging Face image folder, or of a part that Roboflow exported."""
    names = (*(f"metadata{suffix}" for suffix in TABLE_SUFFIXES), *_ROBOFLOW_TABLES)
    found = [folder / name for name in names if (folder / name).is_file()]
    # Beside masks, Roboflow's _classes.csv is their legend.
    found = [file for file in found if file.name != "_classes.csv" or not is_legend(file)]
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}: name the one")
    return found[0] if found else None


def _places_of_parts(folder: Path) -> dict[Part, Path]:
    """Tables or subfolders named train, val or test. A table goes before a folder."""
    listing = [Path(entry.path) for entry in entries(folder)]
    folders = [path for path in listing if path.is_dir()]
    tables = [path for path in listing if path.suffix.lower() in TABLE_SUFFIXES]
    named = [path for path in tables if path.stem.lower() in PARTS]
    if not named:
        named = [path for path in folders if path.name.lower() in PARTS]
        # Beside "invalid" or "bus", a folder of images called "valid" or "train" is a class.
        if len(named) < len(folders) and not any(map(_holds_classes, named)):
            return {}
        for other in sorted(set(folders) - set(named)):
            if not MASK_FOLDER.fullmatch(other.name):
                log.warning("left out %s, which is not named train, val or test", other)
    places: dict[Part, Path] = {}
    for path in named:
        part = PARTS[path.stem.lower()]
        if places.setdefault(part, path) != path:
            raise InputError(f"{places[part]} and {path} are both the {part} part: keep one")
    return places


def _holds_classes(folder: Path) -> bool:
    return bool(table_in(folder)) or any(entry.is_dir() for entry in entries(folder))


def _read_class_folders(folder: Path) -> Table:
    names, masks = without_masks(folder, images_under(folder))
    if not names:
        raise InputError(f"{folder} holds no images: check the folder")
    if loose := [name for name in names if "/" not in name]:
        raise InputError(
            f"{folder / loose[0]} is in no class folder ({len(loose)} such image(s)): move each "
            "into a folder named after its class, or name a table of labels in place of the folder"
        )
    classes = {name: tidy(name) for name in {name.partition("/")[0] for name in names}}
    labels = [classes[name.partition("/")[0]] for name in names]
    if clash := spelled_twice(labels):
        raise InputError(
            f"{folder} has class folders {labels[clash[0]]!r} and {labels[clash[1]]!r}, which "
            "look like one class: join them, or rename one"
        )
    for entry in entries(folder):
        if entry.is_dir() and entry.name not in classes and not MASK_FOLDER.fullmatch(entry.name):
            log.warning("%s holds no images, so it is not a class", entry.path)
    columns = {"mask": paired(names, masks)} if masks else {}
    return Table(folder, list(range(1, len(names) + 1)), names, labels, columns)


def _with_shared_masks(data: Path, parts: dict[Part, Table]) -> dict[Part, Table]:
    """MVTec keeps the masks of every part in one folder beside them."""
    if masks := masks_in(data):
        images = [f"{table.file.name}/{name}" for table in parts.values() for name in table.paths]
        found = (mask and f"../{mask}" for mask in paired(images, masks))
        for table in parts.values():
            table.columns.setdefault("mask", [next(found) for _ in table.paths])
    return parts


def read_checked_table(
    file: Path, *, need_labels: bool = True, marked_elsewhere: bool = False
) -> Table:
    """Read a table, with a row for each image, and refuse labels that contradict each other."""
    table = read_table(file)
    if need_labels and not table.has_label_column:
        table = with_one_hot_labels(table) or table
    table = with_label_sets(table)
    missing = set(table.labels) & _MISSING
    if all(map(NUMBER.fullmatch, set(table.labels) - _MISSING - _MISSING_NUMBER)):
        missing |= set(table.labels) & _MISSING_NUMBER
    if not need_labels:
        table = replace(table, labels=["" if label in missing else label for label in table.labels])
    annotations = annotations_in_columns(table)
    if need_labels and (table.has_label_column or not (annotations or marked_elsewhere)):
        _check_labelled(table, annotations)
    faults = []
    pairs = zip(table.labels, table.rows, strict=True)
    named = [(name, row) for label, row in pairs for name in label.split(SEPARATOR)]
    if clash := spelled_twice([name for name, _ in named]):
        first, second = ("{!r} in row {}".format(*named[at]) for at in clash)
        faults.append(f"label {first} and {second}: spell each class one way")
    if blank := [at for at, label in enumerate(table.labels) if label in missing]:
        rows = ", ".join(f"row {table.rows[at]}" for at in blank[:_ROWS_SHOWN])
        more = f" and {len(blank) - _ROWS_SHOWN} more" if len(blank) > _ROWS_SHOWN else ""
        faults.append(
            f"{table.labels[blank[0]]!r}, which stands for a missing label, in {rows}{more}: "
            "fill in or delete each, or give the class another name"
        )
    if faults:
        raise InputError(f"{file} has {'. It also has '.join(faults)}")
    table = replace(table, paths=[_as_on_disk(file.parent, name) for name in table.paths])
    if annotations:
        return with_a_row_an_image(table, annotations)
    first_rows: dict[str, int] = {}
    for index, name in enumerate(table.paths):
        earlier = first_rows.setdefault(name, index)
        if table.labels[earlier] != table.labels[index]:
            first, second = (
                f"{table.labels[at]!r} in row {table.rows[at]}" for at in (earlier, index)
            )
            raise InputError(f"{file} labels {name} {first} and {second}: keep one row")
    return table


def _check_labelled(table: Table, annotations: Annotations | None) -> None:
    """In a table whose every labelled row has a box, a row with neither is a good image."""
    if not table.has_label_column and not any(table.labels):
        raise InputError(
            f"{table.file} has no label column, only {', '.join(table.headings)}: name one of "
            "them 'label'"
        )
    pairs = zip(table.labels, annotations or (), strict=False)
    if "" in table.labels and not (annotations and all(bool(a) == bool(b) for a, b in pairs)):
        row = table.rows[table.labels.index("")]
        raise InputError(f"{table.file} row {row} has no label: fill it in or delete the row")


def _as_on_disk(folder: Path, name: str) -> str:
    """macOS and other systems store one accent in different ways, and pasted spaces vary too."""
    name = name.removeprefix("./")
    if name.isascii() or os.path.lexists(folder / name):
        return name
    forms = (unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name), tidy(name))
    return next((form for form in forms if os.path.lexists(folder / form)), name)


def _split_table(table: Table) -> dict[Part, Table]:
    """Divide a table by the columns that say how, or else by the top folders of its paths."""
    parts = parts_of_rows(table)
    if parts is None:
        tops = [name.partition("/")[0].lower() for name in table.paths]
        if table.file.stem != "metadata" or not PARTS.keys() >= set(tops):
            return {"train": table}
        parts = [PARTS[top] for top in tops]
    return divided(table, parts)
