"""Laying annotations on their images, so that one error names all that do not fit."""

from collections.abc import Sequence
from pathlib import Path

from vitfit.data.annotations.shapes import Annotation, Frame
from vitfit.data.marks import Mark
from vitfit.errors import InputError
from vitfit.images.headers import open_header
from vitfit.images.stream import read_ahead
from vitfit.progress import track

Entry = tuple[Path, tuple[Annotation, ...]]


def checked_marks(entries: Sequence[Entry]) -> list[tuple[Mark, ...]]:
    """The marks of each image."""
    marks: list[tuple[Mark, ...]] = [()] * len(entries)
    annotated = [index for index, (_, annotations) in enumerate(entries) if annotations]
    results = read_ahead(_laid_on_image, (entries[index] for index in annotated))
    faults: list[str] = []
    for index, result in zip(
        annotated, track(results, "Reading marks", len(annotated)), strict=True
    ):
        marks[index], own = ((), [str(result)]) if isinstance(result, InputError) else result
        faults += own
    if faults:
        faults += [
            f"{path}: no such file: check the path"
            for path, annotations in entries
            if not annotations and not path.exists()
        ]
    refuse(faults)
    return marks


def refuse(faults: Sequence[str]) -> None:
    """Raise one error for all of `faults`, if there are any."""
    faults = list(dict.fromkeys(faults))
    if len(faults) == 1:
        raise InputError(faults[0])
    if faults:
        heading = f"{len(faults)} marks or files cannot be used: mend or remove them"
        raise InputError("\n  ".join([heading, *faults]))


def _laid_on_image(entry: Entry) -> tuple[tuple[Mark, ...], list[str]]:
    path, annotations = entry
    with open_header(path) as header:
        frame = Frame(path.name, header.size, header.orientation)
    marks, faults = [], []
    for annotation in annotations:
        try:
            marks += annotation.marks(frame)
        except InputError as error:
            faults.append(str(error))
    return tuple(dict.fromkeys(marks)), faults
