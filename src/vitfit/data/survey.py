"""One cheap pass over the images: can each be read, and what is it like?"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitfit.contract import SampleRange
from vitfit.data.dataset import Paths
from vitfit.data.leaks.fingerprints import RECORD, Fingerprints, fingerprint
from vitfit.data.leaks.thumbnails import shrink, thumbnail
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images.decode import read_picture
from vitfit.images.headers import open_header
from vitfit.images.stream import read_ahead
from vitfit.progress import track

_VIEW = Size(128, 128)


@dataclass(frozen=True)
class Survey:
    sizes: Sequence[Size]
    cameras: Sequence[str]
    """Make and model from EXIF; empty where there are none."""
    brightness: NDArray[np.float32]
    """The mean grey level, from 0 to 1."""
    fingerprints: Fingerprints
    bands: int
    """The most that any of the images has."""
    ranges: Sequence[SampleRange]
    """Of each image that leaves open which value is white."""


class _Look(NamedTuple):
    size: Size
    camera: str
    bands: int
    brightness: float
    record: NDArray[np.void]
    open_range: SampleRange | None


def survey(paths: Sequence[Path]) -> Survey:
    """Decode every file, small. One error lists all that cannot be read."""
    return survey_each([paths])[0]


def survey_each(lists: Sequence[Sequence[Path]]) -> list[Survey]:
    """Survey several lists, so that one error can list the unreadable files of them all."""
    errors: list[InputError] = []
    surveys = [_survey(paths, errors) for paths in lists]
    if len(errors) == 1:
        raise errors[0]
    if errors:
        total = sum(map(len, lists))
        heading = f"{len(errors)} of {total} images cannot be read: mend or remove them"
        raise InputError("\n  ".join([heading, *map(str, errors)]))
    return surveys


def _survey(paths: Sequence[Path], errors: list[InputError]) -> Survey:
    sizes, cameras, ranges, bands = [], [], [], 0
    records = np.zeros(len(paths), RECORD)
    brightness = np.zeros(len(paths), np.float32)
    same_size: dict[Size, Size] = {}  # Equal values share one object, as most values are equal.
    for index, look in enumerate(track(read_ahead(_look, paths), "Checking images", len(paths))):
        if isinstance(look, InputError):
            errors.append(look)
            continue
        sizes.append(same_size.setdefault(look.size, look.size))
        cameras.append(sys.intern(look.camera))
        bands = max(bands, look.bands)
        records[index], brightness[index] = look.record, look.brightness
        if look.open_range:
            ranges.append(look.open_range)
    names = paths.names if isinstance(paths, Paths) else [path.name for path in paths]
    return Survey(sizes, cameras, brightness, Fingerprints(names, records), bands, ranges)


def _look(path: Path) -> _Look:
    with open_header(path) as header:
        decoded = read_picture(header, _VIEW)
    levels = shrink(decoded)
    record = fingerprint(path, decoded.size, thumbnail(levels))
    brightness = float(levels.mean()) / 255
    return _Look(header.size, header.camera, header.bands, brightness, record, decoded.open_range)
