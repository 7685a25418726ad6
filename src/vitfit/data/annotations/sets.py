"""Data sets whose annotations are their labels: finding their images and their parts."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from vitfit.contract import NORMAL_NAMES
from vitfit.data.annotations import voc, yolo
from vitfit.data.annotations.bitmaps import MaskFile
from vitfit.data.annotations.coco import read_coco
from vitfit.data.annotations.deeppcb import read_deeppcb
from vitfit.data.annotations.entries import CONTENT_FOLDER, Entry, part_in
from vitfit.data.annotations.formats import (
    files_under,
    is_image,
    mask_entries,
    may_annotate,
    names_under,
    read_entries,
)
from vitfit.data.annotations.joining import join
from vitfit.data.annotations.shapes import Fault
from vitfit.data.masks import masks_among
from vitfit.data.part_columns import Part, divided
from vitfit.data.tables import Table, tidy
from vitfit.errors import InputError
from vitfit.progress import log

_MASK_FOLDER = re.compile(
    r"(\w+[_-])?(masks?|ground[ _-]?truths?|gt|labels?|annotations?)|segmentation\w*", re.IGNORECASE
)


def read_annotated_set(data: Path, *, marked_elsewhere: bool = False) -> dict[Part, Table]:
    """Its parts, or none if `data` is no such set. The labels are left to the marks.

    If it is `marked_elsewhere`, a folder of images in no class folders is such a set too.
    """
    if parts := read_deeppcb(data):
        return parts
    if data.suffix.lower() in yolo.YAML_SUFFIXES and data.is_file():
        return _from_yaml(data)
    if data.suffix.lower() == ".json" and data.is_file():
        return _from_coco_file(data)
    names = names_under(data) if data.is_dir() else []
    tops = {name.partition("/")[0] for name in names if "/" in name}
    if not names or not (any(map(may_annotate, names)) or _are_no_classes(tops, masks=True)):
        return {}
    files = [data / name for name in names]
    described = [file for file in files if file.parent == data and yolo.is_data_yaml(file)]
    described = [file for file in described if file.stem == "data"] or described
    if len(described) > 1:
        raise InputError(f"{data} has {described[0].name} and {described[1].name}: name the one")
    if described and yolo.names_parts(described[0]):
        return _from_yaml(described[0])
    images, masks = _images_and_masks(data, files)
    entries = read_entries(files, images)
    if not entries:
        folders = {name for image in images for name in image.parent.parts[len(data.parts) :]}
        if not images or not _are_no_classes(folders):
            return {}
        entries = mask_entries(masks, images)
        if not marked_elsewhere and not join(entries, images)[0]:
            return {}
    return _tables(data, images, entries, voc.listed_parts(files))


def _are_no_classes(folders: Iterable[str], *, masks: bool = False) -> bool:
    return all(
        CONTENT_FOLDER.fullmatch(name)
        or part_in([name])
        or (masks and _MASK_FOLDER.fullmatch(name))
        for name in folders
    )


def _images_and_masks(root: Path, files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    pictures = list(filter(is_image, files))
    folders = {
        folder
        for folder in {picture.parent for picture in pictures}
        if any(map(_MASK_FOLDER.fullmatch, folder.parts[len(root.parts) :]))
    }
    names = {os.path.relpath(each, root): each for each in pictures if each.parent not in folders}
    beside = {names[name] for name in masks_among(root, list(names))}
    masks = [each for each in pictures if each.parent in folders or each in beside]
    return [each for each in names.values() if each not in beside], masks


def _from_coco_file(file: Path) -> dict[Part, Table]:
    """The images may lie below the file's folder, or beside it if that is called annotations."""
    entries, folder = read_coco(file), file.parent
    images = [path for entry in entries if (path := folder / str(entry.image)).is_file()]
    if len(images) < len(entries):
        above = _MASK_FOLDER.fullmatch(folder.absolute().name)
        root = Path(os.path.normpath(folder / "..")) if above else folder
        images = _images_and_masks(root, files_under(root))[0]
    if not entries:
        raise InputError(f"{file} lists no images: export it again")
    return _tables(file, images, entries, {}, dict.fromkeys(images, "train"))


def _from_yaml(file: Path) -> dict[Part, Table]:
    described = yolo.read_data_yaml(file)
    parts: dict[Path, Part] = {}
    for part, place in described.places:
        for image in filter(is_image, files_under(place)) if place.is_dir() else [place]:
            parts.setdefault(image, part)  # A set with no validation images names train twice.
    if not parts:
        raise InputError(f"{file} names no images: give their folder as train")
    folders = {each for image in parts for each in (image.parent, yolo.label_folder(image.parent))}
    files = [each for folder in sorted(folders) for each in sorted(folder.glob("[!.]*.txt"))]
    if not all(place.is_dir() for _, place in described.places):
        stems = {image.stem for image in parts}  # A list may take only some of a folder's images.
        files = [each for each in files if each.stem in stems]
    entries = read_entries(files, parts, described.names)
    if not entries:
        raise InputError(f"{file} has no label files: put them in labels/, beside images/")
    return _tables(file, list(parts), entries, {}, parts)


def _tables(
    data: Path,
    images: Sequence[Path],
    entries: Sequence[Entry],
    parts_of_stems: Mapping[str, Part],
    parts_of_images: Mapping[Path, Part] | None = None,
) -> dict[Part, Table]:
    root = data if data.is_dir() else data.parent
    found, unmatched = join(entries, images)
    labels = _labels_from_folders(images, found)
    if entries and entries[0].image:  # Such a file lists the unmarked images too.
        kept = [image for image in images if image in found]
    else:
        folders = {image.parent for image in found}
        kept = [each for each in images if not entries or each.parent in folders or labels[each]]
    if data.is_dir() or not entries[0].image:
        _note_left_out(sorted(set(images) - set(kept)))
    for entry in unmatched:
        missing = entry.file.parent / (entry.image or entry.file.name)
        found[missing], labels[missing] = [entry._replace(annotations=(_no_image(entry),))], ""
        kept.append(missing)

    names = {image: Path(os.path.relpath(image, root)) for image in kept}

    def part_of(image: Path) -> Part:
        if parts_of_images is not None:
            return parts_of_images.get(image, "train")
        lists = [entry.file.stem for entry in found.get(image, ()) if entry.image]
        named = part_in([*lists, *names[image].parts[:-1]])
        return parts_of_stems.get(image.stem) or named or "train"

    table = Table(
        data,
        list(range(1, len(names) + 1)),
        [name.as_posix() for name in names.values()],
        [labels[image] for image in names],
        {},
        [tuple(a for entry in found.get(image, ()) for a in entry.annotations) for image in names],
    )
    return divided(table, list(map(part_of, names)))


def _labels_from_folders(
    images: Sequence[Path], found: Mapping[Path, list[Entry]]
) -> dict[Path, str]:
    """Empty where the marks decide. An unmarked image in a folder of defects is not good."""
    marked = {
        image: names
        for image, entries in found.items()
        if (names := {each.label.casefold() for entry in entries for each in entry.annotations})
    }
    folders = {image: tidy(image.parent.name) for image in images}
    names = {name.casefold() for name in folders.values()}
    if len(names) < 2 or names.isdisjoint(NORMAL_NAMES.union(*marked.values())):
        return dict.fromkeys(images, "")
    normal = {image for image, name in folders.items() if name.casefold() in NORMAL_NAMES}
    if all(image in marked or image in normal for image in images):
        return {image: "" if image in marked else name for image, name in folders.items()}
    return {image: "" if _are_no_classes([name]) else name for image, name in folders.items()}


def _no_image(entry: Entry) -> Fault:
    if faults := [each for each in entry.annotations if isinstance(each, Fault)]:
        return faults[0]
    masks = [each.path for each in entry.annotations if isinstance(each, MaskFile)]
    name = entry.image or f"an image named {entry.file.stem}"
    return Fault(f"{masks[0] if masks else entry.file} is for {name}, which is missing: add it")


def _note_left_out(images: Iterable[Path]) -> None:
    for folder, count in Counter(image.parent for image in images).items():
        log.warning("left out %d image(s) in %s, which the annotations do not cover", count, folder)
