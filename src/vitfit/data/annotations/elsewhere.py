"""Annotations that lie apart from the data, joined to its images by name."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from vitfit.data.annotations import yolo
from vitfit.data.annotations.coco import read_coco
from vitfit.data.annotations.entries import Entry
from vitfit.data.annotations.formats import files_under, is_image, mask_entries, read_entries
from vitfit.data.annotations.joining import join
from vitfit.data.masks import paired
from vitfit.data.part_columns import Part
from vitfit.data.tables import Table
from vitfit.errors import InputError


def with_marks(
    parts: Mapping[Part, Table], marks: Path, read_table: Callable[[Path], Table]
) -> dict[Part, Table] | None:
    """The parts with `marks` in place of their own annotations, or None if it covers no image.

    It may cover other images too, such as those of a test table.
    """
    if not marks.exists():
        raise InputError(f"{marks} does not exist: name a file or a folder of annotations")
    images = {part: table.files() for part, table in parts.items()}
    every = [image for own in images.values() for image in own]
    found, _ = join(_entries(marks, every, read_table), every)
    if not found:
        return None
    return {
        part: replace(
            table,
            annotations=[
                tuple(each for entry in found.get(image, ()) for each in entry.annotations)
                for image in images[part]
            ],
        )
        for part, table in parts.items()
    }


def _entries(marks: Path, images: list[Path], read_table: Callable[[Path], Table]) -> list[Entry]:
    if marks.is_dir():
        files = files_under(marks)
        return read_entries(files, images) or _masks(marks, files, images)
    if marks.suffix.lower() in yolo.YAML_SUFFIXES:
        files = [file for file in files_under(marks.parent) if file.suffix == ".txt"]
        return read_entries(files, images, yolo.class_names(marks))
    if marks.suffix.lower() in (".json", ".xml", ".txt"):
        return read_entries([marks], images) or (
            read_coco(marks) if marks.suffix == ".json" else []
        )
    table = read_table(marks)
    if table.annotations is None:
        raise InputError(f"{marks} has no boxes or masks: add columns x0, y0, x1 and y1, or mask")
    pairs = zip(table.annotations, table.paths, strict=True)
    return [Entry(marks, annotations, name) for annotations, name in pairs]


def _masks(folder: Path, files: list[Path], images: list[Path]) -> list[Entry]:
    own = {image.resolve() for image in images}
    masks = [file for file in files if is_image(file) and file.resolve() not in own]
    names = paired(
        [image.as_posix() for image in images], [m.relative_to(folder).as_posix() for m in masks]
    )
    pairs = [(image, folder / name) for image, name in zip(images, names, strict=True) if name]
    entries = mask_entries([mask for _, mask in pairs], images)
    return [entry._replace(file=image) for (image, _), entry in zip(pairs, entries, strict=True)]
