"""Training, validation and test data, checked before any long work."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from pathlib import Path
from textwrap import shorten

from vitfit.contract import SampleRange
from vitfit.data.classes import normal_candidates
from vitfit.data.dataset import (
    Dataset,
    check_one_label_each,
    datasets_of,
    judging_part,
    marked_classes,
)
from vitfit.data.layouts import Part, read_parts
from vitfit.data.leaks.duplicates import Fingerprints, Leak, find_copies, find_leaks
from vitfit.data.partition import groups_to_hold_out, join_groups
from vitfit.data.split_record import (
    DataHistory,
    SplitRecord,
    all_digests,
    digests,
    joined_record,
)
from vitfit.data.survey import Survey, survey_each
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images.samples import shared_range
from vitfit.progress import log

_PARTS: tuple[Part, ...] = ("train", "validation", "test")
_HELD_OUT = 0.2
_FEW_LEAKS = 0.1
"""Up to this share of each part, a leak is mended by leaving out the images that it comes from."""
_ONE_DESIGN = 0.4
"""The same share, where the matches are different parts that were made alike."""


@dataclass(frozen=True)
class Splits:
    train: Dataset
    validation: Dataset
    test: Dataset | None
    sizes: Sequence[Size]
    """Of the training and validation images, as is `seen`."""
    seen: Fingerprints
    record: SplitRecord
    sample_range: SampleRange | None
    """Of the images that were given to train on, for the contract."""


@dataclass(frozen=True)
class _Images:
    dataset: Dataset
    sizes: Sequence[Size]
    prints: Fingerprints

    def __add__(self, other: "_Images") -> "_Images":
        sizes = [*self.sizes, *other.sizes]
        return _Images(self.dataset + other.dataset, sizes, self.prints + other.prints)

    def subset(self, indices: list[int]) -> "_Images":
        sizes = [self.sizes[index] for index in indices]
        return _Images(self.dataset.subset(indices), sizes, self.prints.subset(indices))

    def groups_of(self, leaks: Sequence[Leak]) -> set[str]:
        names = {leak.tested for leak in leaks}
        pairs = zip(self.prints.names, self.dataset.groups, strict=True)
        return {group for name, group in pairs if name in names}

    def only(self, groups: set[str]) -> "_Images":
        return self.subset([at for at, each in enumerate(self.dataset.groups) if each in groups])


def prepare_splits(
    data: str | Path,
    *,
    test: str | Path | None = None,
    group: str | None = None,
    no_group: bool = False,
    seed: int = 0,
    hold_out_test: bool,
    histories: Sequence[DataHistory] = (),
    marks: str | Path | None = None,
    normal: str | None = None,
) -> Splits:
    """Keep the parts that the user made, and hold out those that are missing.

    An image stays on the side where any of the `histories` had it, and none that they saw is
    ever tested on.
    """
    earlier = joined_record(histories)
    tables = read_parts(Path(data), marks)
    if test is not None:
        tables["test"] = judging_part(test, marks, need_marks=False)
    read = datasets_of(
        list(tables.values()), group=group, no_group=no_group, earlier=earlier, normal=normal
    )
    datasets = _with_training_classes(
        data, dict(zip(tables, read, strict=True)), judged=hold_out_test
    )
    datasets = _with_normal_class(data, datasets)
    log.info("%s", _described(datasets["train"]))
    surveys = survey_each([dataset.paths for dataset in datasets.values()])
    _note_bands(surveys)
    check_one_label_each(
        list(datasets.values()), [found.fingerprints.records["digest"] for found in surveys]
    )
    given = {
        part: _Images(
            dataset, found.sizes, found.fingerprints.grouped(dataset.group_column, dataset.groups)
        )
        for (part, dataset), found in zip(datasets.items(), surveys, strict=True)
    }
    if hold_out_test and "test" in given:
        _check_unseen(given["test"], histories)
    train = given["train"]
    joined = join_groups(train.dataset.groups, find_copies(train.prints))
    given["train"] = replace(train, dataset=replace(train.dataset, groups=tuple(joined)))
    given = _without_leaks(given)

    made = _divided(given, histories, seed, hold_out_test=hold_out_test)
    train, validation = ((given | made)[part] for part in _PARTS[:2])
    seen = train.prints + validation.prints
    checked = reduce(add, (given[part].prints for part in _PARTS[:2] if part in given))
    if len(checked) == len(seen):
        seen = checked  # Near ties depend on the order, and the gate must find what was found here.
    if "test" in made:
        made["test"] = _unseen(made["test"], seen)
    parts = given | made
    column = train.dataset.group_column
    record = SplitRecord(
        group=column,
        no_group=column is None and (no_group or earlier.no_group),
        train=all_digests(train.prints),
        validation=all_digests(validation.prints),
        test=all_digests(made["test"].prints) if "test" in made else (),
    )
    return Splits(
        train=train.dataset,
        validation=validation.dataset,
        test=parts["test"].dataset if "test" in parts else None,
        sizes=[*train.sizes, *validation.sizes],
        seen=seen,
        record=earlier.then(record),
        sample_range=shared_range(surveys[list(datasets).index("train")].ranges),
    )


def held_out_part(dataset: Dataset, history: DataHistory) -> Dataset:
    """The images of `dataset` that were held out for testing when a bundle was made."""
    split = history.split or SplitRecord()
    held = set(split.test) - {*split.train, *split.validation}
    prints = survey_each([dataset.paths])[0].fingerprints
    known = digests(prints.grouped(dataset.group_column, dataset.groups))
    if indices := [index for index, each in enumerate(known) if each & held]:
        return dataset.subset(indices)
    raise InputError(
        f"{dataset.source} has no image that {history.name} held out for testing: name the data "
        "that it was fitted on, or leave out --held-out"
    )


def _with_training_classes(
    data: str | Path, datasets: dict[Part, Dataset], *, judged: bool
) -> dict[Part, Dataset]:
    """Every part with its classes spelled as in training. An unused test part may have others."""
    if "train" not in datasets:
        raise InputError(f"{data} has no train part: add one, or name the data to train on")
    known = datasets["train"].classes
    held = datasets.get("test")
    if held and known == (held.normal,) and len(held.classes) > 1:
        raise InputError(
            f"{data} has only {known[0]!r} images to train on, and training needs defects too: "
            f"move some defective objects from test to train, or give {held.source} as the data, "
            "of which vitfit then holds out a part"
        )
    if len(known) < 2:
        raise InputError(
            f"{data} has only one class, {known[0]!r}: a classifier needs images of at least two"
        )
    datasets = {part: dataset.spelled_as(known) for part, dataset in datasets.items()}
    for part, dataset in datasets.items():
        unknown = sorted(set(dataset.classes) - set(known))
        if unknown and (judged or part != "test"):
            raise InputError(
                f"the {part} data in {dataset.source} has class {', '.join(map(repr, unknown))}, "
                "and the training data has not: spell it as there, add images of it, or remove it"
            )
    return datasets


def _with_normal_class(data: str | Path, datasets: dict[Part, Dataset]) -> dict[Part, Dataset]:
    """Every part with the normal class of the training data, which must not be in doubt."""
    train = datasets["train"]
    candidates = (
        [train.normal]
        if train.normal
        else normal_candidates(train.classes, marked_classes(datasets.values()))
    )
    if len(candidates) > 1:
        raise InputError(
            f"{data} has classes {' and '.join(map(repr, candidates))}, and each could be the one "
            "without defects: name it with --normal"
        )
    normal = candidates[0] if candidates else None
    return {part: replace(dataset, normal=normal) for part, dataset in datasets.items()}


def _described(dataset: Dataset) -> str:
    counts = Counter(name for names in dataset.label_sets for name in names).most_common()
    classes = ", ".join(f"{name}{' (normal)' * (name == dataset.normal)} {n}" for name, n in counts)
    marks = f", {count} marks" if (count := sum(map(len, dataset.marks))) else ""
    labels = "Several labels" if dataset.several_labels else "One label"
    return f"{labels} an image, {len(dataset)} images{marks}: {shorten(classes, 200)}"


def _note_bands(surveys: list[Survey]) -> None:
    bands = max(found.bands for found in surveys)
    if bands > 3:
        log.info(
            "some images have %d bands: a colour model reads the first three, and one made with "
            "vitfit transfer --channels %d reads them all",
            bands,
            bands,
        )


def _check_unseen(test: _Images, histories: Sequence[DataHistory]) -> None:
    for history in histories:
        if history.seen and (leaks := find_leaks(history.seen, test.prints)):
            raise InputError(
                f"{len(leaks)} test image(s) leak from what {history.name} learned from "
                f"({_examples(leaks)}), so no verdict could pass: test on other images"
            )


def _without_leaks(given: dict[Part, _Images]) -> dict[Part, _Images]:
    """The user's parts, less the few images through which an earlier one leaks into a later."""
    parts = dict(given)
    for at, later in enumerate(present := [part for part in _PARTS if part in parts]):
        if at:
            parts |= _clear_of({part: parts[part] for part in present[:at]}, later, parts[later])
    return parts


def _clear_of(whole: dict[Part, _Images], name: Part, held: _Images) -> dict[Part, _Images]:
    """The earlier parts, judged together as the gate judges them, less what leaks into `held`."""
    parts, most, first = whole, None, " and ".join(whole)
    # A match is judged against its look-alikes, so leaving some out can show others.
    while leaks := find_leaks((seen := reduce(add, parts.values())).prints, held.prints):
        names = {leak.seen for leak in leaks}
        pairs = zip(seen.prints.names, seen.dataset.groups, strict=True)
        culprits = {group for image, group in pairs if image in names}
        if most is None:
            culprits |= seen.groups_of(find_leaks(held.prints, seen.prints))
            most = _ONE_DESIGN if _labels_differ(leaks, seen, held) else _FEW_LEAKS
        parts = {part: own.only(set(own.dataset.groups) - culprits) for part, own in parts.items()}
        kept, given = (sum(len(own.dataset) for own in each.values()) for each in (parts, whole))
        found = f"{len(leaks)} {name} image(s) leak from the {first} data ({_examples(leaks)})"
        lost = any(parts[part].dataset.classes != whole[part].dataset.classes for part in parts)
        if lost or max(len(leaks) / len(held.dataset), 1 - kept / given) > most:
            raise InputError(f"{found}: keep each object, with its copies, in one part")
        log.warning("%s, so %d %s image(s) are left out", found, len(seen.dataset) - kept, first)
    return parts


def _labels_differ(leaks: Sequence[Leak], source: _Images, held: _Images) -> bool:
    """Whether many matches have another label, as boards of one design do, and copies do not."""
    seen, tested = (
        dict(zip(each.prints.names, each.dataset.labels, strict=True)) for each in (source, held)
    )
    differing = sum(
        leak.kind == "copy" and seen[leak.seen] != tested[leak.tested] for leak in leaks
    )
    return differing > len(leaks) / 4


def _unseen(test: _Images, seen: Fingerprints) -> _Images:
    """The held-out images less any that the gate would call leaked.

    A match is judged against its look-alikes, so a part of a set can show one that the whole hid.
    """
    images = len(test.dataset)
    while leaks := find_leaks(seen, test.prints):
        test = test.only(set(test.dataset.groups) - test.groups_of(leaks))
        if not len(test.dataset):
            raise InputError(
                f"every image that could be held out has a copy in training ({_examples(leaks)}): "
                "add images of other objects"
            )
    if dropped := images - len(test.dataset):
        log.info("%d held-out image(s) have a near copy in training, and are left out", dropped)
    return test


def _examples(leaks: Sequence[Leak]) -> str:
    return "; ".join(map(str, leaks[:3]))


def _divided(
    given: dict[Part, _Images], histories: Sequence[DataHistory], seed: int, *, hold_out_test: bool
) -> dict[Part, _Images]:
    """The training data as the parts that the user did not make."""
    images, earlier = given["train"], joined_record(histories)
    dataset, known = images.dataset, digests(images.prints)
    seen: set[str] = set()
    for history in histories:
        seen |= images.groups_of(find_leaks(history.seen, images.prints) if history.seen else [])
    # A group that was on two sides stays on the one that learned most from it.
    sides: dict[str, Part] = {}
    for part in reversed(_PARTS):
        recorded = set(getattr(earlier, part))
        groups = {
            group for group, each in zip(dataset.groups, known, strict=True) if each & recorded
        }
        if part == "train" or part not in given:
            sides |= dict.fromkeys(groups - seen if part == "test" else groups, part)
    if not hold_out_test and (count := sum(sides.get(g) == "test" for g in dataset.groups)):
        log.info("%d images were held out for testing before, and stay out", count)

    wanted: list[Part] = ["test", "validation"] if hold_out_test else ["validation"]
    for part in (part for part in wanted if part not in given):
        free = set(dataset.groups) - sides.keys() - (seen if part == "test" else set())
        keep = 2 if part == "test" and "validation" not in given else 1
        if new := images.only(free).dataset:
            sides |= dict.fromkeys(groups_to_hold_out(new, _HELD_OUT, seed, keep=keep), part)
        _check_held_out(dataset, sides, part, [each.name for each in histories if each.seen])
    members = {
        part: {group for group in dataset.groups if sides.get(group, "train") == part}
        for part in _PARTS
    }
    divided = {part: images.only(groups) for part, groups in members.items() if groups}
    learnable = divided["train"].dataset.classes if "train" in divided else ()
    if lacking := sorted(set(dataset.classes) - set(learnable)):
        raise InputError(
            f"every image of {lacking[0]!r} in {dataset.source} was held out when "
            f"{histories[0].name} was made, and stays so: add images of other objects"
        )
    return divided


def _check_held_out(
    dataset: Dataset, sides: dict[str, Part], part: Part, trained: Sequence[str]
) -> None:
    pairs = zip(dataset.label_sets, dataset.groups, strict=True)
    classes = {name for names, group in pairs if sides.get(group) == part for name in names}
    if not classes and trained:
        raise InputError(
            f"{dataset.source} has too few objects that are new to {' and '.join(trained)} to hold "
            f"some out for {part}: add images of other objects, or give a {part} part of your own"
        )
    if not classes:
        raise InputError(
            f"{dataset.source} has too few different objects ({len(set(dataset.groups))}, "
            f"counting copies as one) to hold some out for {part}: add images of other objects"
        )
    if unscored := sorted(set(dataset.classes) - classes):
        names = ", ".join(map(repr, unscored))
        log.warning("too few objects show %s to hold one out, so the %s data has none", names, part)
