"""Pascal VOC: an XML file of boxes for each image, and lists of the parts."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from vitfit.data.annotations.entries import lines_of, stated_size
from vitfit.data.annotations.shapes import Shape
from vitfit.data.part_columns import Part

SIGNATURE = re.compile(rb"<annotation[\s>]")
_LISTS: dict[str, Part] = {
    "trainval": "train",
    "train": "train",
    "val": "validation",
    "test": "test",
}


def read_voc(file: Path) -> Iterator[Shape]:
    root = ElementTree.parse(file).getroot()
    canvas = stated_size(root.findtext("size/height"), root.findtext("size/width"))
    for number, each in enumerate(root.findall("object"), 1):
        corners = [float(_text(each, f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")]
        yield Shape(f"{file} object {number}", _text(each, "name"), (corners,), canvas=canvas)


def _text(element: ElementTree.Element, tag: str) -> str:
    if text := element.findtext(tag, "").strip():
        return text
    raise KeyError(tag)


def listed_parts(files: list[Path]) -> dict[str, Part]:
    """The part of each image's stem, from ImageSets/Main."""
    lists = [file for file in files if file.parts[-3:-1] == ("ImageSets", "Main")]
    return {
        stem: part
        for name, part in _LISTS.items()
        for file in lists
        if file.name == f"{name}.txt"
        for stem in lines_of(file)
    }
