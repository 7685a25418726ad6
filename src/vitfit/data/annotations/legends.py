"""The files in which labelling tools say which colour or index of a mask is which class."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from vitfit.data.annotations.bitmaps import Legend, MaskFile
from vitfit.data.annotations.entries import lines_of

_RGB = r"(?P<r>\d+)[\s,]+(?P<g>\d+)[\s,]+(?P<b>\d+)"
_LINES = {
    "labelmap.txt": re.compile(rf"(?P<name>[^#:][^:]*):{_RGB}(:.*)?"),  # CVAT
    "label_colors.txt": re.compile(rf"{_RGB}\s+(?P<name>.+)"),  # CamVid
    "class_dict.csv": re.compile(rf"(?P<name>[^,]+),\s*{_RGB}"),
    "_classes.csv": re.compile(r"(?P<index>\d+),\s*(?P<name>[^,]+)"),  # Roboflow
    "class_names.txt": re.compile(r"(?!__ignore__)(?P<name>.+)"),  # LabelMe
    "label_names.txt": re.compile(r"(?!__ignore__)(?P<name>.+)"),
}
_BACKGROUND = re.compile(r"_*(background|bg|void|unlabell?ed|ignore)_*", re.IGNORECASE)


def mask_files(paths: Iterable[Path | None]) -> list[MaskFile | None]:
    """Each mask with the legend that lies in its folder, or in one of the two above it."""
    legend_near = cache(_legend_near)
    return [MaskFile(path, legend_near(path.parent)) if path else None for path in paths]


def is_legend(file: Path) -> bool:
    return _read(file, _LINES[file.name]) is not None


def _legend_near(folder: Path) -> Legend | None:
    for place in [folder, *folder.absolute().parents[:2]]:
        for name, pattern in _LINES.items():
            if (place / name).is_file() and (legend := _read(place / name, pattern)):
                return legend
    return None


def _read(file: Path, pattern: re.Pattern[str]) -> Legend | None:
    indices, colours = {}, {}
    for position, found in enumerate(filter(None, map(pattern.fullmatch, lines_of(file)))):
        fields = found.groupdict()
        name = "" if _BACKGROUND.fullmatch(fields["name"].strip()) else fields["name"].strip()
        indices[int(fields.get("index", position))] = name
        if "r" in fields:
            colours[int(fields["r"]) << 16 | int(fields["g"]) << 8 | int(fields["b"])] = name
    # A list of names that has no background is the classes of the images, and not of pixels.
    return Legend(file, indices, colours) if colours or "" in indices.values() else None
