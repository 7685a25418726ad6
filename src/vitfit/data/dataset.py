"""Labelled images: what every command that takes DATA works on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from textwrap import shorten
from typing import Self, overload

import numpy as np
from numpy.typing import NDArray

from vitfit.data.groups import group_images
from vitfit.data.layouts import Part, read_parts
from vitfit.data.split_record import SplitRecord
from vitfit.data.tables import Table, column_name
from vitfit.errors import InputError
from vitfit.progress import log

UNKNOWN = -1
"""In place of the index of a class that a model lacks."""
IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class Paths(Sequence[Path]):
    """Paths made on demand, since a Path takes five times the memory of its name."""

    root: Path
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Path]:
        return (self.root / name for name in self.names)

    @overload
    def __getitem__(self, index: int) -> Path: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Path | Self:
        if isinstance(index, slice):
            return replace(self, names=self.names[index])
        return self.root / self.names[index]

    def __add__(self, other: Iterable[Path]) -> list[Path]:
        return [*self, *other]


@dataclass(frozen=True)
class Dataset:
    source: Path
    """The table or folder that lists the images."""
    paths: Sequence[Path]
    labels: tuple[str, ...]
    groups: tuple[str, ...]
    """The physical object that each image shows; the image's own name if there is no column."""
    columns: dict[str, tuple[str, ...]]
    group_column: str | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def __add__(self, other: Self) -> Self:
        """The images of both, with the columns that they share."""
        shared = self.columns.keys() & other.columns.keys()
        return replace(
            self,
            paths=(*self.paths, *other.paths),
            labels=self.labels + other.labels,
            groups=self.groups + other.groups,
            columns={name: self.columns[name] + other.columns[name] for name in shared},
        )

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.labels)))

    def subset(self, indices: Iterable[int]) -> Self:
        chosen = list(indices)

        def pick(values: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(values[index] for index in chosen)

        return replace(
            self,
            paths=replace(self.paths, names=pick(self.paths.names))
            if isinstance(self.paths, Paths)
            else tuple(self.paths[index] for index in chosen),
            labels=pick(self.labels),
            groups=pick(self.groups),
            columns={name: pick(values) for name, values in self.columns.items()},
        )

    def spelled_as(self, classes: Iterable[str]) -> Self:
        """With each label that differs from one of `classes` only by case spelled like it."""
        names = same_but_for_case(self.classes, classes)
        return replace(self, labels=tuple(names.get(label, label) for label in self.labels))

    def column(self, name: str) -> tuple[str, ...]:
        """A column by any spelling of its name."""
        key = column_name(name)
        if key in self.columns:
            return self.columns[key]
        if key == "label":
            return self.labels
        others = f"use one of {', '.join(self.columns)}" if self.columns else "add it to a table"
        raise InputError(f"{self.source} has no column {name!r}: {others}")


def same_but_for_case(labels: Iterable[str], classes: Iterable[str]) -> dict[str, str]:
    """For each label, the class with its spelling, or else the only one with it in another case."""
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(name)
    found = ((label, spellings[label.casefold()]) for label in labels)
    return {
        label: label if label in names else names[0]
        for label, names in found
        if label in names or len(names) == 1
    }


def match_classes(dataset: Dataset, labels: Sequence[str]) -> NDArray[np.intp]:
    """Each image's class as an index into a model's `labels`, matched by name in any case.

    ImageNet's classes go by their indices too. For a smaller head that would be a guess.
    """
    positions = {label: index for index, label in enumerate(labels)}
    names = same_but_for_case(dataset.classes, labels)
    indices = {label: positions[name] for label, name in names.items()}
    if len(labels) >= IMAGENET_CLASSES and indices.keys().isdisjoint(dataset.classes):
        indices = {str(index): index for index in range(len(labels))}
    if indices.keys().isdisjoint(dataset.classes):
        raise InputError(
            f"no class in {dataset.source} ({shorten(', '.join(dataset.classes), 60)}) is one of "
            f"the model's ({shorten(', '.join(labels), 60)}): use the model's names, or train it "
            "on these classes"
        )
    return np.array([indices.get(label, UNKNOWN) for label in dataset.labels], np.intp)


def check_one_label_each(datasets: Sequence[Dataset], digests: Sequence[Iterable[int]]) -> None:
    """Refuse one file's bytes under two labels. Each data set has a digest for each image."""
    first: dict[int, tuple[Dataset, int]] = {}
    for dataset, own in zip(datasets, digests, strict=True):
        for index, digest in enumerate(own):
            other, at = first.setdefault(digest, (dataset, index))
            if other.labels[at] != dataset.labels[index]:
                raise InputError(
                    f"{other.paths[at]} ({other.labels[at]!r}) and {dataset.paths[index]} "
                    f"({dataset.labels[index]!r}) are the same image with two labels: remove one"
                )


def read_dataset(
    data: str | Path,
    *,
    group: str | None = None,
    no_group: bool = False,
    earlier: SplitRecord | None = None,
) -> Dataset:
    """Read a table or a folder. If it is split already, take the part that is fittest to judge."""
    parts = read_parts(Path(data))
    order: tuple[Part, ...] = ("test", "validation", "train")
    part = next(part for part in order if part in parts)
    if len(parts) > 1:
        log.info("%s is split already: using its %s part", data, part)
    return dataset_of(parts[part], group=group, no_group=no_group, earlier=earlier)


def dataset_of(
    table: Table, *, group: str | None, no_group: bool, earlier: SplitRecord | None = None
) -> Dataset:
    """Where neither `group` nor `no_group` is given, images are grouped as they were `earlier`."""
    if earlier and group is None and not no_group:
        group = earlier.group if earlier.group in table.columns else None
        no_group = earlier.no_group
    root = table.file if table.file.is_dir() else table.file.parent
    return Dataset(
        source=table.file,
        paths=Paths(root, tuple(table.paths)),
        labels=tuple(table.labels),
        groups=group_images(table, group=group, no_group=no_group),
        columns={name: tuple(values) for name, values in table.columns.items()},
        group_column=None if group is None else column_name(group),
    )
