"""Each image's classes and marks, from its label and its annotations together."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from vitfit.contract import NORMAL_NAMES
from vitfit.data.annotations.checking import checked_marks, refuse
from vitfit.data.annotations.columns import annotations_in_columns, masks_beside
from vitfit.data.classes import (
    GOOD,
    SEPARATOR,
    joined,
    normal_candidates,
    same_but_for_case,
    spelled_twice,
)
from vitfit.data.marks import Mark
from vitfit.data.tables import Table, tidy
from vitfit.errors import InputError
from vitfit.progress import log

_UNNAMED = "defect"
"""The class of a mark where neither it nor its image has one."""


class Labelled(NamedTuple):
    label: str
    marks: tuple[Mark, ...]


def labelled_images(tables: Sequence[Table], normal: str | None) -> list[Labelled]:
    """For the rows of all the tables in turn. One error names all that cannot be used."""
    files = [file for table in tables for file in table.paths]
    labels = [label for table in tables for label in table.labels]
    annotations = [
        table.annotations or annotations_in_columns(table) or masks_beside(table)
        for table in tables
    ]
    marks, faults = checked_marks(tables, annotations)
    stated = {name for label in set(labels) - {""} for name in label.split(SEPARATOR)}
    written = sorted({mark.label for own in marks for mark in own} - {""})
    spelled = {name: tidy(name).replace(";", ",") for name in written}
    spelled |= same_but_for_case(written, stated)
    if clash := spelled_twice(names := sorted(set(spelled.values()))):
        first, second = (names[at] for at in clash)
        faults.append(f"the marks have classes {first!r} and {second!r}: spell each class one way")
    every = sorted(stated | set(names))
    if normal is None:
        usual = [name for name in every if name.casefold() in NORMAL_NAMES]
        normals = normal_candidates(usual, names) or [GOOD]
    else:
        normals = [same_but_for_case([normal], every).get(normal, normal)]

    images, unused = [], []
    for file, label, own in zip(files, labels, marks, strict=True):
        named = [replace(mark, label=spelled.get(mark.label, "")) for mark in own]
        try:
            images.append(_settled(file, label, named, stated, normals))
        except InputError as error:
            faults.append(str(error))
            continue
        if not images[-1].marks and any(not mark.label for mark in own):
            unused.append(file)
    refuse(faults)
    if unused:
        log.warning(
            "left out the marks of %d image(s), such as %s: a mark that names no class needs an "
            "image with one class of defect",
            len(unused),
            unused[0],
        )
    return images


def _settled(
    file: str, label: str, marks: list[Mark], stated: Collection[str], normals: Sequence[str]
) -> Labelled:
    """A mark takes its image's class, unless the image has none or labels use the mark's too."""
    classes = set(label.split(SEPARATOR)) - {""}
    marks = [mark for mark in marks if mark.label not in normals]
    if not classes:
        marks = [replace(mark, label=mark.label or _UNNAMED) for mark in marks]
    elif len(classes) == 1 and label not in normals:
        marks = [mark if mark.label in stated else replace(mark, label=label) for mark in marks]
    else:
        marks = [mark for mark in marks if mark.label]
    classes |= {mark.label for mark in marks}
    if len(classes) > 1 and (both := classes.intersection(normals)):
        raise InputError(
            f"{file} is labelled {min(both)!r} and also has {min(classes - {min(both)})!r}: "
            "remove one of the two"
        )
    return Labelled(joined(classes) or normals[0], tuple(marks))
