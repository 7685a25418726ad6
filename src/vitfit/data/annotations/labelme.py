"""LabelMe: a JSON file of shapes for each image."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vitfit.data.annotations.entries import stated_size
from vitfit.data.annotations.shapes import Shape

SIGNATURE = re.compile(rb'"shapes"\s*:')
_NO_CLASSES = ("__ignore__", "_background_")
_CIRCLE = np.exp(np.linspace(0, 2j * np.pi, 64, endpoint=False)).view(np.float64).reshape(-1, 2)


def read_labelme(file: Path) -> Iterator[Shape]:
    content = json.loads(file.read_bytes())
    canvas = stated_size(content.get("imageHeight"), content.get("imageWidth"))
    for number, shape in enumerate(content["shapes"], 1):
        if shape["label"] in _NO_CLASSES:
            continue
        points = np.array(shape["points"], np.float64).reshape(-1, 2)
        kind = shape.get("shape_type") or "polygon"
        if kind == "circle":
            centre, rim = points
            points = centre + np.linalg.norm(rim - centre) * _CIRCLE
            # The circle around a defect at the edge reaches beyond the image.
            if canvas and (centre >= 0).all() and (centre <= canvas[::-1]).all():
                points = points.clip(0, canvas[::-1])
        elif kind in ("line", "linestrip"):
            points = np.concatenate([points, points[::-1]])  # There and back encloses nothing.
        outlined = kind not in ("rectangle", "point", "points", "mask")
        yield Shape(f"{file} shape {number}", str(shape["label"]), (points,), outlined, canvas)
