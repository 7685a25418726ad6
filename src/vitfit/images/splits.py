"""Training, validation and test data, checked before any long work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vitfit.contract import SampleRange
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images.dataset import Dataset, dataset_of, read_dataset
from vitfit.images.duplicates import Fingerprints, Leak, find_copies, find_leaks
from vitfit.images.layouts import Part, read_parts, spelled_twice
from vitfit.images.partition import hold_out, join_groups
from vitfit.images.samples import shared_range
from vitfit.images.survey import Survey, survey_each
from vitfit.progress import log

_HELD_OUT = 0.2
_LEAKS_SHOWN = 5


@dataclass(frozen=True)
class Splits:
    train: Dataset
    validation: Dataset
    test: Dataset | None
    sizes: Sequence[Size]
    """Of the training and validation images, as is `seen`."""
    seen: Fingerprints
    leaks: list[Leak]
    """Between parts that the user made. Those made here have none."""
    sample_range: SampleRange | None
    """Of the images that were given to train on, for the contract."""


@dataclass(frozen=True)
class _Images:
    dataset: Dataset
    sizes: Sequence[Size]
    prints: Fingerprints

    def subset(self, indices: list[int]) -> "_Images":
        sizes = [self.sizes[index] for index in indices]
        return _Images(self.dataset.subset(indices), sizes, self.prints.subset(indices))


def prepare_splits(
    data: str | Path,
    *,
    test: str | Path | None = None,
    group: str | None = None,
    no_group: bool = False,
    seed: int = 0,
    hold_out_test: bool,
) -> Splits:
    """Keep the parts that the user made, and hold out those that are missing."""
    datasets = {
        part: dataset_of(table, group=group, no_group=no_group)
        for part, table in read_parts(Path(data)).items()
    }
    if test is not None:
        datasets["test"] = read_dataset(test, group=group, no_group=no_group)
    _check_classes(data, datasets)
    surveys = survey_each([dataset.paths for dataset in datasets.values()])
    _note_bands(surveys)
    parts = {
        part: _Images(
            dataset, found.sizes, found.fingerprints.grouped(dataset.group_column, dataset.groups)
        )
        for (part, dataset), found in zip(datasets.items(), surveys, strict=True)
    }
    leaks = _leaks_between(parts)

    train = parts["train"]
    joined = join_groups(train.dataset.groups, find_copies(train.prints))
    train = replace(train, dataset=replace(train.dataset, groups=tuple(joined)))
    if hold_out_test and "test" not in parts:
        train, parts["test"] = _divide(train, "test", seed, keep=1 if "validation" in parts else 2)
    if "validation" not in parts:
        train, parts["validation"] = _divide(train, "validation", seed, keep=1)
    validation = parts["validation"]
    return Splits(
        train=train.dataset,
        validation=validation.dataset,
        test=parts["test"].dataset if "test" in parts else None,
        sizes=[*train.sizes, *validation.sizes],
        seen=train.prints + validation.prints,
        leaks=leaks,
        sample_range=shared_range(surveys[list(datasets).index("train")].ranges),
    )


def _check_classes(data: str | Path, datasets: dict[Part, Dataset]) -> None:
    if "train" not in datasets:
        raise InputError(f"{data} has no train part: add one, or name the data to train on")
    known = datasets["train"].classes
    if len(known) < 2:
        raise InputError(
            f"{data} has only one class, {known[0]!r}: a classifier needs images of at least two"
        )
    for part, dataset in datasets.items():
        labels = (*known, *dataset.classes)
        if clash := spelled_twice(labels):
            raise InputError(
                f"class {labels[clash[0]]!r} is {labels[clash[1]]!r} in {dataset.source}: "
                "spell each class one way"
            )
        if unknown := sorted(set(dataset.classes) - set(known)):
            fault = (
                f"the {part} data in {dataset.source} has class {', '.join(map(repr, unknown))}, "
                "and the training data has not"
            )
            if part != "test" or len(unknown) == len(dataset.classes):
                raise InputError(f"{fault}: add images of it, or remove it")
            log.warning("%s: those images cannot be scored", fault)


def _note_bands(surveys: list[Survey]) -> None:
    bands = max(found.bands for found in surveys)
    if bands > 3:
        log.info(
            "some images have %d bands: a colour model reads the first three, and one made with "
            "vitfit transfer --channels %d reads them all",
            bands,
            bands,
        )


def _leaks_between(parts: dict[Part, _Images]) -> list[Leak]:
    leaks: list[Leak] = []
    pairs: list[tuple[Part, Part]] = [
        ("train", "validation"),
        ("train", "test"),
        ("validation", "test"),
    ]
    for earlier, later in pairs:
        if earlier not in parts or later not in parts:
            continue
        found = find_leaks(parts[earlier].prints, parts[later].prints)
        if found:
            shown = "; ".join(map(str, found[:_LEAKS_SHOWN]))
            log.warning("%d %s image(s) leak from %s: %s", len(found), later, earlier, shown)
        leaks += found
    return leaks


def _divide(images: _Images, part: Part, seed: int, *, keep: int) -> tuple[_Images, _Images]:
    dataset = images.dataset
    staying, held = hold_out(dataset.labels, dataset.groups, _HELD_OUT, seed, keep=keep)
    if not len(held):
        raise InputError(
            f"{dataset.source} has too few different objects ({len(set(dataset.groups))} left, "
            f"counting copies as one) to hold some out for {part}: add images of other objects"
        )
    divided = images.subset(staying.tolist()), images.subset(held.tolist())
    if unscored := sorted(set(dataset.classes) - set(divided[1].dataset.classes)):
        log.warning(
            "too few objects show %s to hold one out, so the %s data has none",
            ", ".join(map(repr, unscored)),
            part,
        )
    return divided
