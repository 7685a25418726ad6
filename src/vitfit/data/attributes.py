"""What results can be sliced by: the user's columns, and what the files themselves tell."""

from collections.abc import Iterable, Sequence

import numpy as np

from vitfit.data.classes import spelled_twice
from vitfit.data.dataset import Dataset
from vitfit.data.defects import Defect, find_defects
from vitfit.data.survey import Survey
from vitfit.data.tables import column_name
from vitfit.errors import InputError
from vitfit.geometry import Size

Column = tuple[str, ...]

_OF_IMAGES = ("exif_camera", "image_size", "brightness")
_OF_DEFECTS = ("defect_size", "edge")

_SMALL_DEFECT = 0.005
_EDGE = 0.05
_FEW_SIZES = 6
_MEGAPIXELS = (0.05, 0.1, 0.3, 1, 4, 16)
_BRIGHTNESS = {0.33: "dark", 0.67: "medium", np.inf: "bright"}


def slice_columns(dataset: Dataset, survey: Survey, wanted: Iterable[str]) -> dict[str, Column]:
    """The wanted columns, then each automatic one that tells some images from others.

    An empty value puts an image in no slice of that column.
    """
    automatic = automatic_columns(survey) | _defect_columns(find_defects(dataset), survey.sizes)
    return _with_telling_columns(dataset, automatic, wanted)


def check_slices(dataset: Dataset, wanted: Iterable[str]) -> None:
    """Refuse, before any long work, all that `slice_columns` would: names, boxes and masks."""
    automatic = _OF_IMAGES + _OF_DEFECTS * any(find_defects(dataset))
    _with_telling_columns(dataset, dict.fromkeys(automatic, ()), wanted)


def check_slice_names(dataset: Dataset, wanted: Iterable[str]) -> None:
    """The part of `check_slices` that reads no file."""
    wanted_columns(dataset, dict.fromkeys(_OF_IMAGES + _OF_DEFECTS, ()), wanted)


def absent_slices(dataset: Dataset, wanted: Iterable[str]) -> list[str]:
    """Those of `wanted` that neither the table nor the images can give."""
    known = {"label", *dataset.columns, *_OF_IMAGES}
    absent = [name for name in wanted if column_name(name) not in known]
    if set(map(column_name, absent)) & set(_OF_DEFECTS) and any(find_defects(dataset)):
        return [name for name in absent if column_name(name) not in _OF_DEFECTS]
    return absent


def _with_telling_columns(
    dataset: Dataset, automatic: dict[str, Column], wanted: Iterable[str]
) -> dict[str, Column]:
    chosen = wanted_columns(dataset, automatic, wanted)
    for key, values in automatic.items():
        if len(set(dataset.columns.get(key, values)) - {""}) > 1:
            chosen |= wanted_columns(dataset, automatic, [key])
    return chosen


def wanted_columns(
    dataset: Dataset, automatic: dict[str, Column], wanted: Iterable[str]
) -> dict[str, Column]:
    """The columns that were asked for by name, from the table or else from `automatic`."""
    chosen = {}
    for name in [wanted] if isinstance(wanted, str) else wanted:
        key = column_name(name)
        computed = key in automatic and key not in dataset.columns  # A written one knows better.
        values = chosen[key] = automatic[key] if computed else dataset.column(name)
        if not computed and (clash := spelled_twice(values)):
            first, second = (f"{values[at]!r} for {dataset.paths[at].name}" for at in clash)
            raise InputError(f"{dataset.source} has {key} {first} and {second}: spell it one way")
    return chosen


def automatic_columns(survey: Survey) -> dict[str, Column]:
    """What needs no labels: the camera that EXIF names, the image's size and its brightness."""
    levels = list(_BRIGHTNESS.values())
    cameras = tuple(camera or "unknown" for camera in survey.cameras)
    brightness = tuple(levels[at] for at in np.digitize(survey.brightness, list(_BRIGHTNESS)))
    return dict(zip(_OF_IMAGES, (cameras, _size_column(survey.sizes), brightness), strict=True))


def _size_column(sizes: Sequence[Size]) -> Column:
    distinct = set(sizes)
    names = {size: str(size) if len(distinct) <= _FEW_SIZES else _band(size) for size in distinct}
    return tuple(names[size] for size in sizes)


def _band(size: Size) -> str:
    megapixels = size.height * size.width / 1e6
    for low, high in zip((0, *_MEGAPIXELS), _MEGAPIXELS, strict=False):
        if megapixels < high:
            return f"{low} to {high} MP"
    return f"over {_MEGAPIXELS[-1]} MP"


def _defect_columns(defects: Sequence[Defect | None], sizes: Sequence[Size]) -> dict[str, Column]:
    if not any(defects):
        return {}
    extents, edges = [], []
    for defect, (height, width) in zip(defects, sizes, strict=True):
        if defect is None:
            extents.append("")
            edges.append("")
            continue
        left, top, right, bottom = defect.box
        gap = min(left / width, top / height, 1 - right / width, 1 - bottom / height)
        extents.append("small" if defect.area < _SMALL_DEFECT * height * width else "large")
        edges.append("yes" if gap < _EDGE else "no")
    return dict(zip(_OF_DEFECTS, (tuple(extents), tuple(edges)), strict=True))
