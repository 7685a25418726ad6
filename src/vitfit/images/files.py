"""Finding the images in folders as they come."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from vitfit.errors import InputError
from vitfit.progress import log

_READABLE = (
    ".avif .bmp .gif .heic .heif .hif .j2k .jfif .jp2 .jpe .jpeg .jpg .mpo .pbm .pgm .png .pnm "
    ".ppm .tif .tiff .webp"
)
# These are pictures too. They are kept so that they are reported as unreadable, not left out.
_UNREADABLE = ".arw .cr2 .cr3 .dcm .dng .exr .jxl .nef .orf .psd .raf .rw2 .svg .tga"
PICTURES = frozenset(f"{_READABLE} {_UNREADABLE}".split())
_NOTES = frozenset({".csv", ".json", ".jsonl", ".md", ".tsv", ".txt", ".xml", ".xmp", ".aae"})
_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "icon\r"})


def find_images(paths: str | Path | Iterable[str | Path]) -> list[Path]:
    """Files in the order given, and each folder's images in the order of their names.

    A file that is named is kept whatever it is, so that reading it can say what is wrong.
    """
    found = []
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        if not path.is_dir():
            found.append(path)
        elif names := images_under(path):
            found += [path / name for name in names]
        else:
            raise InputError(f"{path} holds no images: check the folder")
    if not found:
        raise InputError("no images were given: name a file or a folder")
    return found


def images_under(folder: Path) -> list[str]:
    """The images at any depth, relative to `folder`. Files of unknown kinds are pointed out."""
    names, others = [], Counter[str]()
    for name in walk(folder, "", frozenset()):
        suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122 (no Path for each file)
        if suffix in PICTURES:
            names.append(name)
        elif suffix not in _NOTES:
            others[suffix or "no extension"] += 1
    if others:
        kinds = ", ".join(f"{count} with {suffix}" for suffix, count in others.most_common())
        log.warning("%s: left out files that are not named as images (%s)", folder, kinds)
    return names


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a person sees in a folder, sorted by name."""
    with os.scandir(folder) as listing:
        shown = [
            entry
            for entry in listing
            if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER
        ]
    return sorted(shown, key=lambda entry: entry.name)


def walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:
        return  # A link back to a folder that holds this one.
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name
