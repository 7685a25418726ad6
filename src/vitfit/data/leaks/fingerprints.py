"""What is kept of each image to know it again, and how a bundle stores that."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vitfit.data.groups import group_key
from vitfit.data.leaks.matching import Gallery, Records
from vitfit.data.leaks.thumbnails import SIDE, Thumbnail
from vitfit.errors import InputError
from vitfit.geometry import Size

TRAINED_ON = "trained_on.npz"

_FILE = [("digest", "<u8"), ("size", "<u4", 2)]
RECORD = np.dtype([*_FILE, ("thumbnail", "u1", (SIDE, SIDE))])
_FORMAT_1 = np.dtype([*_FILE, ("tones", "u1", 256)])

Digests = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class Fingerprints:
    names: Sequence[str]
    records: Records
    objects: Digests | None = None
    """A digest of each image's group and that column's name; zero, or None, where there is none."""

    def __len__(self) -> int:
        return len(self.records)

    def __add__(self, other: Self) -> Self:
        records = np.concatenate([self.records, other.records])
        objects = np.concatenate([self.object_digests(), other.object_digests()])
        return replace(self, names=(*self.names, *other.names), records=records, objects=objects)

    def object_digests(self) -> Digests:
        return np.zeros(len(self), np.uint64) if self.objects is None else self.objects

    def grouped(self, column: str | None, groups: Sequence[str]) -> Self:
        """With the object that each image shows, if a column names them."""
        if column is None:
            return self
        names = (f"{column}={group_key(group)}".encode(errors="replace") for group in groups)
        digests = [int.from_bytes(hashlib.sha256(name).digest()[:8]) for name in names]
        return replace(self, objects=np.array(digests, np.uint64))

    def subset(self, indices: list[int]) -> Self:
        names = [self.names[index] for index in indices]
        objects = self.object_digests()[indices]
        return replace(self, names=names, records=self.records[indices], objects=objects)

    def distinct(self) -> Self:
        """Each file once for each object that it shows, under its first name.

        An entry with no object gives way to one with, and gains a thumbnail from any that has one.
        """
        digests, objects = self.records["digest"].tolist(), self.object_digests().tolist()
        grouped = {digest for digest, shown in zip(digests, objects, strict=True) if shown}
        first: dict[tuple[int, int], int] = {}
        for index, (digest, shown) in enumerate(zip(digests, objects, strict=True)):
            if shown or digest not in grouped:
                first.setdefault((digest, shown), index)
        pictured = {digests[index]: index for index in self.pictured}
        sources = [pictured.get(digest, index) for (digest, _), index in first.items()]
        return replace(self.subset(list(first.values())), records=self.records[sources])

    @cached_property
    def pictured(self) -> list[int]:
        """The first entry of each file that has a thumbnail."""
        shown = np.flatnonzero(self.records["thumbnail"].any(axis=(1, 2)))
        first = np.unique(self.records["digest"][shown], return_index=True)[1]
        return sorted(shown[first].tolist())

    @cached_property
    def gallery(self) -> Gallery:
        """Kept, as a large test set is checked against it a stretch at a time."""
        return Gallery(self.records, self.pictured)

    def to_bytes(self) -> bytes:
        """For the bundle. Names lose the folders of an absolute path, which are private."""
        paths = map(Path, self.names)
        names = np.array([path.name if path.is_absolute() else str(path) for path in paths], str)
        file = io.BytesIO()
        np.savez_compressed(file, names=names, records=self.records, objects=self.object_digests())
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            with np.load(io.BytesIO(content)) as saved:
                records = _upgraded(saved["records"])
                return cls(saved["names"].tolist(), records, saved.get("objects"))
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"the bundle's {TRAINED_ON} is damaged: copy it again") from error


def fingerprint(path: Path, size: Size, thumbnail: Thumbnail) -> Records:
    """One record, from the file and its picture."""
    with path.open("rb") as file:
        digest = int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
    return np.array((digest, size, thumbnail), RECORD)


def _upgraded(stored: Records) -> Records:
    """Format 1 kept only coarse tones, which different objects share, so it gives no thumbnail."""
    if stored.dtype != _FORMAT_1:
        return stored.astype(RECORD, casting="no", copy=False)
    records = np.zeros(len(stored), RECORD)
    records["digest"], records["size"] = stored["digest"], stored["size"]
    return records
