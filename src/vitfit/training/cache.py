"""Arrays that are costly to make, kept on disk so that memory does not grow with their number."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitfit.contract import Contract
from vitfit.errors import InputError
from vitfit.images.preprocess import load_pixels
from vitfit.images.stream import read_ahead

Row = NDArray[Any]


def spare_bytes(folder: Path | None) -> int:
    """The disk that one cache may take: a quarter of what is free."""
    return shutil.disk_usage(folder or tempfile.gettempdir()).free // 4


class DiskCache:
    """Arrays of one shape, by number, in a temporary file that vanishes with the process."""

    def __init__(self, folder: Path | None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._offsets: dict[int, int] = {}
        self._like: Row = np.empty(0)
        self._lock = threading.Lock()  # Threads share the file's position.

    def __del__(self) -> None:
        self._file.close()

    def __contains__(self, index: int) -> bool:
        return index in self._offsets

    @property
    def bytes(self) -> int:
        return len(self._offsets) * self._like.nbytes

    def put(self, index: int, row: Row) -> None:
        with self._lock:
            self._like, self._offsets[index] = row, self._file.seek(0, 2)
            self._file.write(row.tobytes())

    def take(self, indices: Sequence[int]) -> Row:
        # Read, not mapped: mapped pages would count as the process's memory.
        rows = np.empty((len(indices), *self._like.shape), self._like.dtype)
        for place, index in enumerate(indices):
            with self._lock:
                self._file.seek(self._offsets[index])
                self._file.readinto(rows[place : place + 1].data)
        return rows


class Cache:
    """Makes rows on first use, and keeps them on disk while there is room."""

    def __init__(self, make: Callable[[list[int]], Iterable[Row]], folder: Path | None) -> None:
        self._make, self._disk = make, DiskCache(folder)
        self._room = spare_bytes(folder)

    def take(self, indices: Sequence[int]) -> Row:
        missing = [index for index in dict.fromkeys(indices) if index not in self._disk]
        made = dict(zip(missing, self._make(missing), strict=True)) if missing else {}
        for index, row in made.items():
            if self._disk.bytes < self._room:
                self._disk.put(index, row)
        return np.stack([made[i] if i in made else self._disk.take([i])[0] for i in indices])


def pixel_cache(paths: Sequence[Path], contract: Contract, folder: Path | None) -> Cache:
    """The images as the model's preprocessing frames them, each decoded once."""

    def decode(indices: list[int]) -> Iterable[Row]:
        for pixels in read_ahead(lambda index: load_pixels(paths[index], contract), indices):
            if isinstance(pixels, InputError):
                raise pixels
            yield pixels

    return Cache(decode, folder)
