"""YOLO: a text file of boxes or polygons for each image, and data.yaml."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from vitfit.data.annotations.entries import CONTENT_FOLDER, MALFORMED, attempt, lines_of, malformed
from vitfit.data.annotations.shapes import Annotation, Shape
from vitfit.data.part_columns import PARTS, Part
from vitfit.errors import InputError
from vitfit.progress import log

SIGNATURE = re.compile(
    rb"\A(\xef\xbb\xbf)?\s*\d+(\.0+)?([ \t]+-?[01]?\.?\d+(e-\d+)?){4,}\s*$", re.M
)
YAML_SUFFIXES = (".yaml", ".yml")
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")

Names = Mapping[int, str]


@dataclass(frozen=True)
class DataYaml:
    names: Names
    places: list[tuple[Part, Path]]
    """Folders of images, and single images."""


def is_data_yaml(file: Path) -> bool:
    return file.suffix.lower() in YAML_SUFFIXES and bool(
        re.search(rb"^(\xef\xbb\xbf)?names\s*:", file.read_bytes(), re.M)
    )


def read_yolo(file: Path, names: Names | None) -> Iterator[Annotation]:
    """Without `names`, a class is called by its index."""
    for number, line in enumerate(lines_of(file), 1):
        if line:
            source = f"{file} line {number}"
            yield from attempt(source, "a class and a box or polygon", _shape, source, line, names)


def _shape(source: str, line: str, names: Names | None) -> Iterator[Shape]:
    index, *numbers = map(float, line.split())
    if not index.is_integer() or index < 0 or (names is not None and int(index) not in names):
        known = f"the set names {len(names)}, from 0" if names else "classes count from 0"
        raise InputError(f"{source} has class {index:g}, and {known}: mend it, or name the class")
    label = names[int(index)] if names else str(int(index))
    if len(numbers) in (4, 5):  # A fifth is a detector's confidence.
        x, y, width, height = numbers[:4]
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        yield Shape(source, label, (corners,), in_fractions=True)
    elif len(numbers) >= 6 and len(numbers) % 2 == 0:
        yield Shape(source, label, (numbers,), outlined=True, in_fractions=True)
    else:
        raise ValueError(f"it has {len(numbers) + 1} numbers")


def names_near(folder: Path) -> Names | None:
    """The classes that a file in a folder of labels, or in one of the two above it, lists."""
    for place in [folder, *folder.absolute().parents[:2]]:
        for file in sorted(place.glob("*.y*ml")):
            if is_data_yaml(file):
                return class_names(file)
        for name in _NAME_FILES:
            if (place / name).is_file():
                return {at: line for at, line in enumerate(lines_of(place / name)) if line}
    return None


def class_names(data_yaml: Path) -> Names:
    return _parsed(data_yaml)[0]


def names_parts(data_yaml: Path) -> bool:
    return bool(_parsed(data_yaml)[2])


def read_data_yaml(file: Path) -> DataYaml:
    names, base, listed = _parsed(file)
    places = []
    for part, written in listed:
        place = _found(file.parent, base, written)
        if place is None and part == "train":
            raise InputError(f"{file} names {written} to train on, which is not there: mend it")
        if place is None:  # Roboflow names all three parts, whichever it exports.
            log.warning("%s names %s, which is not there: it has no %s part", file, written, part)
        elif place.is_dir():
            places.append((part, place))
        else:
            lines = filter(None, lines_of(place))
            places += [(part, _found(place.parent, "", at) or place.parent / at) for at in lines]
    return DataYaml(names, places)


def label_folder(images: Path) -> Path:
    """Where YOLO keeps the labels of a folder of images, if not beside them."""
    parts = list(images.parts)
    if found := [at for at, name in enumerate(parts) if name.lower() == "images"]:
        parts[found[-1]] = "labels"
    return Path(*parts)


def _parsed(file: Path) -> tuple[Names, str, list[tuple[Part, str]]]:
    import yaml

    try:
        # This loader leaves every value as text, so that a class called "no" or "01" stays so.
        content = yaml.load(file.read_bytes(), yaml.BaseLoader)
        names = content["names"]
        if isinstance(names, str):
            raise TypeError("its names are not a list")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        listed = [
            (part, str(each))
            for key, part in PARTS.items()
            for each in (content[key] if isinstance(content.get(key), list) else [content.get(key)])
            if each not in (None, "", "null", "~")
        ]
        return {int(at): str(name) for at, name in pairs}, str(content.get("path", "")), listed
    except (*MALFORMED, yaml.YAMLError) as error:
        raise InputError(malformed(file, "a YOLO data set", error)) from None


def _found(folder: Path, base: str, written: str) -> Path | None:
    """A path as written, or else its longest end that lies in `folder`.

    The file often holds paths from another machine, and Roboflow's begin with a wrong "../".
    """
    base, written = base.replace("\\", "/"), written.replace("\\", "/")
    steps = [step for step in PurePosixPath(base, written).parts if step not in ("/", "..")]
    ends = [folder.joinpath(*steps[at:]) for at in range(len(steps))]
    if len(ends) > 1 and CONTENT_FOLDER.fullmatch(steps[-1]) and "/" in written:
        ends.pop()  # A folder that is only called "images" may belong to any part.
    literal = Path(os.path.normpath(folder / base / written))
    places = [*ends[:1], literal, *ends[1:]]
    return next((place for place in places if place.exists()), None)
