"""Telling which format some files are in, and reading them."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from vitfit.data.annotations import labelme, voc, yolo
from vitfit.data.annotations.coco import is_coco, read_coco
from vitfit.data.annotations.entries import Entry, attempt
from vitfit.data.annotations.legends import mask_files
from vitfit.data.annotations.shapes import Annotation
from vitfit.data.masks import image_stem
from vitfit.images.files import PICTURES, walk

_SAMPLED = 20
_SIGNATURE_WITHIN_BYTES = 65536
_SUFFIXES = (".json", ".xml", ".txt")


def names_under(folder: Path) -> list[str]:
    """Every file at any depth, relative to `folder`."""
    return list(walk(folder, "", frozenset()))


def files_under(folder: Path) -> list[Path]:
    return [folder / name for name in names_under(folder)]


def may_annotate(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES + yolo.YAML_SUFFIXES)


def is_image(file: Path) -> bool:
    return file.suffix.lower() in PICTURES


def read_entries(
    files: Sequence[Path], images: Iterable[Path], names: yolo.Names | None = None
) -> list[Entry]:
    """What the annotation files among `files` say. Of several formats, the richest is read."""
    notes = [file for file in files if file.suffix.lower() in _SUFFIXES]
    stems = {image.stem for image in images} if notes else set()
    lists = [file for file in notes if file.suffix.lower() == ".json" and file.stem not in stems]
    if entries := [entry for file in lists if is_coco(file) for entry in read_coco(file)]:
        return entries
    names_near = cache(yolo.names_near)

    def read_yolo(file: Path) -> Iterable[Annotation]:
        return yolo.read_yolo(file, names or names_near(file.parent))

    formats: list[tuple[str, str, re.Pattern[bytes], Callable[[Path], Iterable[Annotation]]]] = [
        ("a LabelMe file", ".json", labelme.SIGNATURE, labelme.read_labelme),
        ("a Pascal VOC file", ".xml", voc.SIGNATURE, voc.read_voc),
        ("a YOLO file", ".txt", yolo.SIGNATURE, read_yolo),
    ]
    for form, suffix, signature, read in formats:
        own = [file for file in notes if file.suffix.lower() == suffix]
        filled = (file for file in own if file.stem in stems and file.stat().st_size)
        if names or any(_has(signature, file) for file in islice(filled, _SAMPLED)):
            own = [file for file in own if file.stem in stems or _has(signature, file)]
            if own:
                return [Entry(file, attempt(file, form, read, file)) for file in own]
    return []


def mask_entries(masks: Sequence[Path], images: Iterable[Path]) -> list[Entry]:
    """An entry for each mask, under a name whose stem is its image's."""
    stems = {image.stem for image in images}
    return [
        Entry(path if path.stem in stems else path.with_stem(image_stem(path.name)), (mask,))
        for path, mask in zip(masks, mask_files(masks), strict=True)
        if mask
    ]


def _has(signature: re.Pattern[bytes], file: Path) -> bool:
    with file.open("rb") as stream:
        return bool(signature.search(stream.read(_SIGNATURE_WITHIN_BYTES)))
