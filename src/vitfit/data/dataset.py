"""Labelled images: what every command that takes DATA works on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from textwrap import shorten
from typing import Self, overload

import numpy as np
from numpy.typing import NDArray

from vitfit.data.classes import SEPARATOR, class_named, joined, normal_candidates, same_but_for_case
from vitfit.data.groups import group_images
from vitfit.data.labelling import labelled_images
from vitfit.data.layouts import Part, read_parts
from vitfit.data.marks import Mark, find_marks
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
    """Each image's class. Several are sorted and joined by "; "."""
    groups: tuple[str, ...]
    """The physical object that each image shows; the image's own name if there is no column."""
    columns: dict[str, tuple[str, ...]]
    group_column: str | None = None
    normal: str | None = None
    """The class that means "no defect", if there is one. A subset may have no image of it."""
    several_labels: bool = False
    """Whether an image may have several classes. A subset may have no such image."""
    marks: tuple[tuple[Mark, ...], ...] = ()
    """Empty if the data has none; `find_marks` always gives an entry for each image."""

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
            normal=self.normal or other.normal,
            several_labels=self.several_labels or other.several_labels,
            marks=(*find_marks(self), *find_marks(other)) if self.marks or other.marks else (),
        )

    @cached_property
    def label_sets(self) -> Sequence[tuple[str, ...]]:
        """Each image's classes, sorted."""
        sets = {label: self._classes_in(label) for label in set(self.labels)}
        return tuple(sets[label] for label in self.labels)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({name for each in set(self.labels) for name in self._classes_in(each)}))

    def _classes_in(self, label: str) -> tuple[str, ...]:
        return tuple(label.split(SEPARATOR)) if self.several_labels else (label,)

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
            marks=tuple(self.marks[index] for index in chosen) if self.marks else (),
        )

    def spelled_as(self, classes: Iterable[str]) -> Self:
        """With each label that differs from one of `classes` only by case spelled like it."""
        names = same_but_for_case({*self.classes, self.normal or ""}, classes)
        if all(label == name for label, name in names.items()):
            return self
        labels = {
            label: joined(names.get(name, name) for name in self._classes_in(label))
            for label in set(self.labels)
        }
        return replace(
            self,
            labels=tuple(labels[label] for label in self.labels),
            normal=self.normal and names.get(self.normal, self.normal),
            marks=tuple(
                tuple(replace(mark, label=names.get(mark.label, mark.label)) for mark in marks)
                for marks in self.marks
            ),
        )

    def column(self, name: str) -> tuple[str, ...]:
        """A column by any spelling of its name."""
        key = column_name(name)
        if key in self.columns:
            return self.columns[key]
        if key == "label":
            return self.labels
        others = f"use one of {', '.join(self.columns)}" if self.columns else "add it to a table"
        raise InputError(f"{self.source} has no column {name!r}: {others}")


def match_classes(dataset: Dataset, labels: Sequence[str]) -> NDArray[np.intp]:
    """Each image's label, taken whole, as an index into a model's `labels`."""
    indices = class_indices(dataset, labels)
    return np.array([indices.get(label, UNKNOWN) for label in dataset.labels], np.intp)


def class_indices(dataset: Dataset, labels: Sequence[str]) -> dict[str, int]:
    """The data's classes as indices into a model's `labels`, matched by name in any case.

    ImageNet's classes go by their indices too. For a smaller head that would be a guess.
    """
    positions = {label: index for index, label in enumerate(labels)}
    written = {*dataset.classes, *dataset.labels}
    names = same_but_for_case(written, labels)
    indices = {label: positions[name] for label, name in names.items()}
    if len(labels) >= IMAGENET_CLASSES and not indices:
        indices = {str(index): index for index in range(len(labels))}
    if written.isdisjoint(indices):
        raise InputError(
            f"no class in {dataset.source} ({shorten(', '.join(dataset.classes), 60)}) is one of "
            f"the model's ({shorten(', '.join(labels), 60)}): use the model's names, or train it "
            "on these classes"
        )
    return indices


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
    marks: str | Path | None = None,
    normal: str | None = None,
) -> Dataset:
    """Read a table or a folder. If it is split already, take the part that is fittest to judge."""
    table = judging_part(data, marks)
    return dataset_of(table, group=group, no_group=no_group, earlier=earlier, normal=normal)


def judging_part(data: str | Path, marks: str | Path | None, *, need_marks: bool = True) -> Table:
    parts = read_parts(Path(data), marks, need_marks=need_marks)
    order: tuple[Part, ...] = ("test", "validation", "train")
    part = next(part for part in order if part in parts)
    if len(parts) > 1:
        log.info("%s is split already: using its %s part", data, part)
    return parts[part]


def dataset_of(
    table: Table,
    *,
    group: str | None,
    no_group: bool,
    earlier: SplitRecord | None = None,
    normal: str | None = None,
) -> Dataset:
    return datasets_of([table], group=group, no_group=no_group, earlier=earlier, normal=normal)[0]


def datasets_of(
    tables: Sequence[Table],
    *,
    group: str | None,
    no_group: bool,
    earlier: SplitRecord | None = None,
    normal: str | None = None,
) -> list[Dataset]:
    """The parts of one data set, with their marks. They agree on the normal class."""
    datasets = [listed(table, group=group, no_group=no_group, earlier=earlier) for table in tables]
    images = labelled_images(tables, normal)
    several_labels, rest = any(SEPARATOR in image.label for image in images), iter(images)
    for at, dataset in enumerate(datasets):
        labels, marks = zip(*islice(rest, len(dataset)), strict=True)
        datasets[at] = replace(
            dataset, labels=labels, several_labels=several_labels, marks=marks if any(marks) else ()
        )
    classes = {name for dataset in datasets for name in dataset.classes}
    if normal is not None:
        normal = class_named(normal, classes, tables[0].file)
    elif len(candidates := normal_candidates(classes, marked_classes(datasets))) == 1:
        normal = candidates[0]
    return [replace(dataset, normal=normal) for dataset in datasets]


def marked_classes(datasets: Iterable[Dataset]) -> set[str]:
    return {mark.label for dataset in datasets for marks in dataset.marks for mark in marks}


def listed(
    table: Table, *, group: str | None, no_group: bool, earlier: SplitRecord | None = None
) -> Dataset:
    """A table's images without their marks, for which no file is read.

    Where neither `group` nor `no_group` is given, images are grouped as they were `earlier`.
    """
    if earlier and group is None and not no_group:
        group = earlier.group if earlier.group in table.columns else None
        no_group = earlier.no_group
    return Dataset(
        source=table.file,
        paths=Paths(table.root, tuple(table.paths)),
        labels=tuple(table.labels),
        groups=group_images(table, group=group, no_group=no_group),
        columns={name: tuple(values) for name, values in table.columns.items()},
        group_column=None if group is None else column_name(group),
        several_labels=any(SEPARATOR in label for label in table.labels),
    )
