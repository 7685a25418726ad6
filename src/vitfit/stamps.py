"""Stamps, by which a file shows that vitfit wrote it and that nobody has changed it since.

A stamp is 64 bits of the file's SHA-256, spelt in spaces and tabs so that every reader skips it.
It ends the file or, in safetensors, pads the header. The index of a folder also holds one for each
file beside it. A stamp guards against accidents, and is not a signature.
"""

import hashlib
import os
import unicodedata
from collections.abc import Iterable
from io import BufferedIOBase
from pathlib import Path

BLANK = b" " * 64
"""The room for a stamp, which a writer leaves itself in a format that allows no trailing bytes."""

_LENIENT = (".html", ".jpeg", ".jpg", ".json", ".pdf", ".png", ".svg", ".txt")
_SPELLING = bytes.maketrans(b"01", b" \t")


def stamp(file: Path, others: Iterable[Path] = ()) -> None:
    """Stamp a file, if its format has room. It then vouches for the `others`, which lie below."""
    if file.suffix.lower() in _LENIENT:
        with file.open("ab") as stream:
            stream.write(b"".join([b"\n", *(_entry(each, file.parent) for each in others), BLANK]))
    with file.open("r+b") as stream:
        place, found, due = _read(stream)
        if found == BLANK:
            stream.seek(place)
            stream.write(due)


def is_stamped(file: Path) -> bool:
    with file.open("rb") as stream:
        _, found, due = _read(stream)
    return found == due


def vouched_for(index: Path, files: Iterable[Path]) -> set[Path]:
    """The index and those of `files` that are as they were when it was stamped."""
    if not is_stamped(index):
        return set()
    line = index.read_bytes().rpartition(b"\n")[2]
    entries = {line[start : start + len(BLANK)] for start in range(0, len(line), len(BLANK))}
    return {index, *(file for file in files if _entry(file, index.parent) in entries)}


def _read(stream: BufferedIOBase) -> tuple[int, bytes, bytes]:
    """Where the stamp belongs, what is there, and what the rest of the file says it should be."""
    end = os.fstat(stream.fileno()).st_size
    if (head := stream.read(9)).endswith(b"\0\0\0\0{"):  # The length of a safetensors header.
        end = min(end, 8 + int.from_bytes(head[:8], "little"))
    place, digest = max(end - len(BLANK), 0), hashlib.sha256()
    stream.seek(0)
    while chunk := stream.read(min(place - stream.tell(), 2**20)):
        digest.update(chunk)
    found = stream.read(len(BLANK))
    return place, found, _spelt(hashlib.file_digest(stream, lambda: digest).digest())


def _entry(file: Path, folder: Path) -> bytes:
    name = unicodedata.normalize("NFC", file.relative_to(folder).as_posix())
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, lambda: hashlib.sha256(os.fsencode(name) + b"\0"))
    return _spelt(digest.digest())


def _spelt(digest: bytes) -> bytes:
    return f"{int.from_bytes(digest[:8]):064b}".encode().translate(_SPELLING)
