"""Which image an annotation is for, by its name and the folders that they share."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePosixPath

from vitfit.data.annotations.entries import Entry, part_in
from vitfit.data.annotations.shapes import Fault


def join(
    entries: Iterable[Entry], images: Iterable[Path]
) -> tuple[dict[Path, list[Entry]], list[Entry]]:
    """The entries of each image that has any, and the entries that are for none of `images`."""
    namesakes = defaultdict(list)
    for image in dict.fromkeys(images):
        namesakes[image.stem].append(image)
    claims: dict[Path, list[tuple[tuple[int, ...], Entry]]] = defaultdict(list)
    unmatched = []
    for entry in entries:
        name = PurePosixPath(entry.image or entry.file.name)
        candidates = namesakes.get(name.stem) or namesakes.get(name.name, [])
        fits = {image: fit for image in candidates if (fit := _fit(entry, name, image))}
        if not fits:
            unmatched.append(entry)
            continue
        best = max(fits.values())
        first, *others = (image for image, fit in fits.items() if fit == best)
        if others:
            message = f"{entry.file} could be for {first} or for {others[0]}: rename one of them"
            entry = entry._replace(annotations=(Fault(message),))
        claims[first].append((best, entry))
    return {image: _best(own) for image, own in claims.items()}, unmatched


def _fit(entry: Entry, name: PurePosixPath, image: Path) -> tuple[int, ...] | None:
    """Higher is likelier. None if the two are in different parts, which may number files alike."""
    ours, theirs = entry.file.absolute().parts, image.absolute().parts
    pairs = zip(ours[:-1], theirs[:-1], strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    folders = [*name.parts[:-1], *ours[shared:-1], *([entry.file.stem] if entry.image else [])]
    part, image_part = part_in(folders), part_in(theirs[shared:-1])
    # A file that lists images may well divide those of one folder into parts of its own.
    if part and image_part and part != image_part and not entry.image:
        return None
    spelled_out = theirs[-len(name.parts) :] == name.parts
    return spelled_out, shared + len({*folders} & {*theirs[shared:-1]}), part == image_part


def _best(claims: list[tuple[tuple[int, ...], Entry]]) -> list[Entry]:
    """An entry that fits worse than another is for a namesake that is not among the images."""
    best = max(fit for fit, _ in claims)
    return [entry for fit, entry in claims if fit == best]
