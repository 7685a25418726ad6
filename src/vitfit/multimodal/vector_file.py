"""Vectors streamed into a NumPy .npz or a safetensors file.

Both formats state a shape before its data, and both libraries write only what is in memory. So the
vectors go to a spool on disk, and are copied in behind a header once their number is known.
"""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from vitfit import staging, stamps
from vitfit.errors import InputError
from vitfit.geometry import Grid, Size
from vitfit.runtime import Floats

Kind = Literal["class", "patches"]


@dataclass(frozen=True)
class Embedded:
    path: Path
    size: Size
    tiles: Grid
    vectors: Floats
    """N x D."""


class VectorWriter:
    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._paths: list[str] = []
        self._sizes: list[Size] = []
        self._tiles: list[Grid] = []
        self._offsets = [0]
        self.width = 0

    @property
    def images(self) -> int:
        return len(self._paths)

    @property
    def vectors(self) -> int:
        return self._offsets[-1]

    def add(self, image: Embedded) -> None:
        self._spool.write(image.vectors.astype("<f4").tobytes())
        self._paths.append(str(image.path))
        self._sizes.append(image.size)
        self._tiles.append(image.tiles)
        self._offsets.append(self.vectors + len(image.vectors))
        self.width = image.vectors.shape[1]

    def finish(self, file: Path, grid: Grid, settings: dict[str, Any]) -> None:
        whole = {"offsets": self._offsets, "sizes": self._sizes, "tiles": self._tiles, "grid": grid}
        arrays = {name: np.array(values, "<i8") for name, values in whole.items()}
        self._spool.seek(0)
        write = self._write_npz if file.suffix.lower() == ".npz" else self._write_safetensors
        write(file, arrays, json.dumps(settings))

    def _write_npz(self, file: Path, arrays: dict[str, NDArray[Any]], settings: str) -> None:
        with file.open("wb") as stream:
            np.savez(stream, allow_pickle=False, paths=self._paths, settings=settings, **arrays)
        header = {"descr": "<f4", "fortran_order": False, "shape": (self.vectors, self.width)}
        with (
            zipfile.ZipFile(file, "a") as archive,
            archive.open("vectors.npy", "w", force_zip64=True) as member,
        ):
            np.lib.format.write_array_header_1_0(member, header)
            shutil.copyfileobj(self._spool, member)
            archive.comment = stamps.BLANK

    def _write_safetensors(
        self, file: Path, arrays: dict[str, NDArray[Any]], settings: str
    ) -> None:
        # The paths are a tensor too, since readers refuse a header of over 100 MB.
        paths = np.frombuffer(json.dumps(self._paths).encode(), np.uint8)
        contents = [
            *((name, "I64", array.shape, array.nbytes) for name, array in arrays.items()),
            ("vectors", "F32", (self.vectors, self.width), 4 * self.vectors * self.width),
            ("paths", "U8", paths.shape, paths.nbytes),
        ]
        header: dict[str, object] = {"__metadata__": {"settings": settings}}
        start = 0
        for name, dtype, shape, length in contents:
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, start + length]}
            start += length
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8) + stamps.BLANK
        with file.open("wb") as stream:
            stream.write(len(text).to_bytes(8, "little") + text)
            stream.writelines(array.tobytes() for array in arrays.values())
            shutil.copyfileobj(self._spool, stream)
            stream.write(paths.tobytes())


def check_vector_file(file: Path, *, overwrite: bool, inputs: staging.Inputs = ()) -> None:
    if file.suffix.lower() not in (".npz", ".safetensors"):
        raise InputError(f"{file} names no format for vectors: end it in .npz or .safetensors")
    staging.reserve(file, overwrite=overwrite, inputs=inputs)


@contextmanager
def vector_file(
    file: Path, grid: Grid, settings: dict[str, Any], *, overwrite: bool
) -> Iterator[VectorWriter]:
    """Yield a writer. `file` appears, whole, when the block succeeds."""
    with (
        staging.staged(file, overwrite=overwrite) as path,
        tempfile.TemporaryFile(dir=path.parent) as spool,
    ):
        writer = VectorWriter(spool)
        yield writer
        writer.finish(path, grid, settings)


class StoredVectors(Sequence[Floats]):
    """The N x D vectors of each image in a file. Those of a safetensors file stay on disk."""

    def __init__(self, file: str | Path) -> None:
        if Path(file).suffix.lower() == ".npz":
            with np.load(file) as arrays:
                self._vectors, self._offsets = arrays["vectors"], arrays["offsets"]
                self.paths: list[str] = arrays["paths"].tolist()
        else:
            tensors = safe_open(file, "numpy")
            self._vectors, self._offsets = (
                tensors.get_slice("vectors"),
                tensors.get_tensor("offsets"),
            )
            self.paths = json.loads(tensors.get_tensor("paths").tobytes())

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        return self._vectors[int(self._offsets[place]) : int(self._offsets[place + 1])]
