"""COCO: one JSON file that lists images, and their boxes, polygons and run-length masks."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitfit.data.annotations.bitmaps import laid_on, mark_of
from vitfit.data.annotations.entries import MALFORMED, Entry, attempt, malformed, stated_size
from vitfit.data.annotations.shapes import Annotation, Fault, Frame, Shape
from vitfit.data.marks import Mark
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images.headers import MAX_PIXELS

# Each run is characters that say "more follows", and then one that does not. The decoder, which is
# written in C, trusts its input to be so.
_RUNS = re.compile(r"(?:[P-o]{0,6}[0-O])+")


def is_coco(file: Path) -> bool:
    content = file.read_bytes()
    keys = (b'"images"', b'"categories"', b'"file_name"')
    return file.name.endswith(".coco.json") or all(key in content for key in keys)


def read_coco(file: Path) -> list[Entry]:
    """A category that no annotation uses, such as the one that Roboflow adds, is no class."""
    try:
        return list(_entries(file, json.loads(file.read_bytes())))
    except MALFORMED as error:
        raise InputError(malformed(file, "COCO JSON", error)) from None


def _entries(file: Path, content: dict[str, Any]) -> Iterator[Entry]:
    names = {str(category["id"]): str(category["name"]) for category in content["categories"]}
    of_image = defaultdict(list)
    for number, annotation in enumerate(content["annotations"], 1):
        source = f"{file} annotation {annotation.get('id', number)}"
        of_image[str(annotation["image_id"])].append((source, annotation))
    if len({str(image["id"]) for image in content["images"]}) < len(content["images"]):
        raise ValueError("two images have one id")
    for image in content["images"]:
        canvas = stated_size(image.get("height"), image.get("width"))
        annotations = tuple(
            each
            for source, raw in of_image.pop(str(image["id"]), [])
            for each in attempt(source, "a box or an outline", _shape, source, raw, names, canvas)
        )
        yield Entry(file, annotations, image["file_name"].replace("\\", "/"))
    for key, ((source, _), *_) in of_image.items():
        fault = Fault(f"{source} is for image {key}, which the file does not list: add it")
        yield Entry(file, (fault,), f"image {key}")


def _shape(
    source: str, annotation: dict[str, Any], names: dict[str, str], canvas: Size | None
) -> Iterator[Annotation]:
    category, outline = str(annotation["category_id"]), annotation.get("segmentation") or []
    if category not in names:
        raise InputError(f"{source} has category {category}, which the file does not list: add it")
    if isinstance(outline, dict):
        yield _RunLengths(
            source, names[category], Size(*map(int, outline["size"])), outline["counts"]
        )
        return
    flat = outline and not isinstance(outline[0], list)
    rings = [np.array(ring, np.float64).reshape(-1, 2) for ring in ([outline] if flat else outline)]
    if polygons := tuple(ring for ring in rings if len(ring) > 2):
        yield Shape(source, names[category], polygons, outlined=True, canvas=canvas)
        return
    left, top, width, height = map(float, annotation["bbox"])
    yield Shape(source, names[category], ([left, top, left + width, top + height],), canvas=canvas)


@dataclass(frozen=True)
class _RunLengths:
    source: str
    label: str
    size: Size
    counts: str | list[int]

    def marks(self, frame: Frame) -> list[Mark]:
        try:
            marked = laid_on(self._decoded(), frame, self.source)
        except (*MALFORMED, OverflowError) as error:
            raise InputError(malformed(self.source, "a run-length mask", error)) from None
        return [mark_of(self.label, marked, (0, 0), marked.shape, frame)] if marked.any() else []

    def _decoded(self) -> NDArray[np.bool_]:
        from pycocotools import mask

        height, width = self.size
        if min(self.size) < 1 or height * width > MAX_PIXELS:
            raise ValueError(f"its size is {self.size}")
        encoded = {"size": [height, width], "counts": self.counts}
        if isinstance(self.counts, list):
            encoded = mask.frPyObjects(encoded, height, width)
        elif not _RUNS.fullmatch(self.counts):
            raise ValueError("its counts are cut short or garbled")
        return np.asarray(mask.decode(encoded), np.bool_)
