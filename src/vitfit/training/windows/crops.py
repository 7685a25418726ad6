"""Training windows, cut at random from frames that are decoded once and kept on disk."""

import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from vitfit.contract import Contract
from vitfit.data.marks import Mark, draw_marks
from vitfit.geometry import Size
from vitfit.images.preprocess import Pixels, blank, decode, resized_pixels
from vitfit.images.windows import levels, pyramid
from vitfit.training.cache import spare_bytes

Point = tuple[float, float]
"""Down and across, in fractions of the frame."""
_POINTS_A_MARK = 64
_Stored = tuple[int, np.dtype[Any], tuple[int, ...]]


class MarkedPixels(NamedTuple):
    """A window, or a whole frame at one level."""

    pixels: Pixels
    owners: NDArray[Any]
    """For each pixel, one more than the index of its mark, or zero."""


class Frames:
    """The images of a data set at each level of a contract's windows, with their marks drawn."""

    def __init__(
        self,
        paths: Sequence[Path],
        marks: Sequence[Sequence[Mark]],
        contract: Contract,
        folder: Path | None,
    ) -> None:
        self.paths, self.marks, self.contract = paths, marks, contract
        self._sizes: dict[int, Size] = {}
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._room, self._lock = spare_bytes(folder), threading.Lock()
        self._stored: dict[int, list[tuple[_Stored, _Stored | None]]] = {}
        self._points: dict[int, list[NDArray[Any]]] = {}

    def pyramid(self, index: int) -> list[MarkedPixels]:
        """The finest level first."""
        if index in self._stored:
            return [self._mapped(*level) for level in self._stored[index]]
        decoded, marks = decode(self.paths[index], self.contract), self.marks[index]
        grey = [layer.mode for layer in decoded.layers] == ["L"] and not decoded.profile
        made = [
            MarkedPixels(
                resized_pixels(source, size, self.contract)[..., : 1 if grey else None],
                draw_marks(marks, decoded.size, size),
            )
            for size, source in pyramid(decoded, self.contract)
        ]
        self._sizes[index] = decoded.size
        self._points[index] = _points_on(made[0].owners, len(marks))
        with self._lock:
            if self._file.seek(0, 2) < self._room:
                self._stored[index] = [
                    (self._store(pixels), self._store(owners) if marks else None)
                    for pixels, owners in made
                ]
        return made

    def point_on(self, index: int, mark: int, random: np.random.Generator) -> Point | None:
        """Once the image's pyramid has been read. None if other marks hide this one."""
        points = self._points[index][mark]
        return tuple(random.choice(points)) if len(points) else None

    def level_of(self, index: int, guess: Mark) -> int:
        """The level at which a guessed mark is nearest to one patch in size."""
        size, patch = self._sizes[index], self.contract.patch
        assert patch, "windows are read by plain transformers"
        heights = np.array([level.height for level in levels(size, self.contract)])
        return int(np.abs(np.log(guess.box.height * heights / size.height / patch.height)).argmin())

    def are_grey(self, indices: Sequence[int]) -> bool:
        coarse = (self.pyramid(index)[0].pixels[::3, ::3] for index in indices)
        bands = self.contract.channel_order == "bands"
        return not bands and all((each == each[..., :1]).all() for each in coarse)

    def crop(
        self,
        level: MarkedPixels,
        around: Point | None,
        zoom: Sequence[float],
        random: np.random.Generator,
    ) -> MarkedPixels:
        """A window that holds `around`, if given. `zoom` is frame pixels to a window's, by axis."""
        size = self.contract.size
        spans = Size(*(max(round(side * each), 1) for side, each in zip(size, zoom, strict=True)))
        inside, outside = [], []
        for axis, (span, length) in enumerate(zip(spans, level.owners.shape, strict=True)):
            if (spare := span - length) >= 0:
                start = -int(np.clip(spare / 2 + random.integers(-8, 9), 0, spare))
            else:
                # Starts past either end are moved to it, as served windows lie against the edges.
                point = random.random() if around is None else around[axis]
                start = int(np.clip(point * length - random.uniform(0.06, 0.94) * span, 0, -spare))
            inside.append(slice(max(start, 0), min(start + span, length)))
            outside.append(slice(max(-start, 0), max(-start, 0) + min(span, length)))
        pixels, owners = blank(self.contract, spans), np.zeros(spans, np.int32)
        pixels[*outside], owners[*outside] = level.pixels[*inside], level.owners[*inside]
        picture = torch.from_numpy(pixels).permute(2, 0, 1)[None]
        with torch.autocast("cpu", enabled=False):
            picture = functional.interpolate(picture, size, mode="bicubic", antialias=True)
        rows, columns = (
            ((np.arange(side) + 0.5) * span / side).astype(int)
            for side, span in zip(size, spans, strict=True)
        )
        return MarkedPixels(picture[0].permute(1, 2, 0).numpy(), owners[rows][:, columns])

    def _store(self, array: NDArray[Any]) -> _Stored:
        offset = self._file.seek(0, 2)
        self._file.write(array.tobytes())
        self._file.flush()
        return offset, array.dtype, array.shape

    def _mapped(self, pixels: _Stored, owners: _Stored | None) -> MarkedPixels:
        """Mapped for one crop and then dropped, so that the pages do not count as memory."""

        def mapped(offset: int, kind: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
            with self._lock:  # Mapping moves the file's position.
                return np.memmap(self._file, kind, "r", offset, shape)

        return MarkedPixels(
            mapped(*pixels), mapped(*owners) if owners else np.broadcast_to(0, pixels[2][:2])
        )


def _points_on(owners: NDArray[Any], marks: int) -> list[NDArray[Any]]:
    """For each mark, an even sample of its pixels as points."""
    places = np.argwhere(owners)
    own = owners[*places.T]
    found = [(places[own == mark + 1] + 0.5) / owners.shape for mark in range(marks)]
    return [points[:: len(points) // _POINTS_A_MARK + 1].copy() for points in found]
