"""Cross-validation, for data whose validation part is too small to score a model on."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vitfit.data.dataset import Dataset
from vitfit.data.partition import Indices, groups_to_hold_out
from vitfit.data.splits import Splits
from vitfit.evaluation.metrics import class_weights

_ENOUGH_IMAGES = 11.9
"""An effective sample size. With two classes, each image of a rare one counts as about four."""
_MOST_FOLDS = 4
_MANY_OBJECTS = 60


def has_few_objects(train: Dataset) -> bool:
    """Whether the validation objects are worth more to learn from than to keep apart."""
    return min(_objects_by_class(train).values()) < _MANY_OBJECTS


def _objects_by_class(dataset: Dataset) -> Counter[str]:
    shown = zip(dataset.label_sets, dataset.groups, strict=True)
    return Counter(name for name, _ in {(name, group) for names, group in shown for name in names})


def scarce_folds(splits: Splits) -> list[Splits]:
    """Further splits that hold out each training image once; none if validation is enough."""
    train, validation = splits.train, splits.validation
    weights = class_weights([name for names in validation.label_sets for name in names])
    if 1 / (weights @ weights) >= _ENOUGH_IMAGES:
        return []
    count = min(_MOST_FOLDS, *_objects_by_class(train).values())
    if count < 2:
        return []
    folds = (_folds_by_label if train.several_labels else _folds_by_class)(train, count)
    others = [
        replace(splits, train=train.subset(staying) + validation, validation=train.subset(held))
        for staying, held in folds
    ]
    return [fold for fold in others if len(fold.validation) and fold.train.classes == train.classes]


def _folds_by_class(data: Dataset, count: int) -> list[tuple[Indices, Indices]]:
    from sklearn.model_selection import StratifiedGroupKFold

    with warnings.catch_warnings(action="ignore"):
        return list(StratifiedGroupKFold(count).split(data.labels, data.labels, data.groups))


def _folds_by_label(data: Dataset, count: int) -> Iterator[tuple[Indices, Indices]]:
    """Each fold takes its share of every label, and leaves an object of it for each later one."""
    free = np.ones(len(data), bool)
    for later in reversed(range(count)):
        held = free.copy()
        if later and free.any():
            rest = data.subset(np.flatnonzero(free).tolist())
            groups = groups_to_hold_out(rest, 1 / (later + 1), seed=0, keep=later)
            held = np.array([group in groups for group in data.groups])
        free &= ~held
        yield np.flatnonzero(~held), np.flatnonzero(held)
