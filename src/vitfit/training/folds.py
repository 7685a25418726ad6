"""Cross-validation, for data whose validation part is too small to score a model on."""

import warnings
from dataclasses import replace

from vitfit.data.splits import Splits
from vitfit.evaluation.metrics import class_weights

_ENOUGH_IMAGES = 11.9
"""An effective sample size. With two classes, each image of a rare one counts as about four."""
_MOST_FOLDS = 4


def scarce_folds(splits: Splits) -> list[Splits]:
    """Further splits that hold out each training image once; none if validation is enough."""
    train, validation = splits.train, splits.validation
    weights = class_weights(validation.labels)
    if 1 / (weights @ weights) >= _ENOUGH_IMAGES:
        return []
    objects = [label for label, _ in set(zip(train.labels, train.groups, strict=True))]
    count = min(_MOST_FOLDS, *map(objects.count, train.classes))
    if count < 2:
        return []
    from sklearn.model_selection import StratifiedGroupKFold

    with warnings.catch_warnings(action="ignore"):
        folds = list(StratifiedGroupKFold(count).split(train.labels, train.labels, train.groups))
    others = [
        replace(splits, train=train.subset(staying) + validation, validation=train.subset(held))
        for staying, held in folds
    ]
    return [fold for fold in others if len(fold.validation) and fold.train.classes == train.classes]
