"""Choosing whole groups to hold out, so that every class is held out in about the same share."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from vitfit.data.classes import SEPARATOR
from vitfit.data.dataset import Dataset

Indices = NDArray[np.intp]

_ATTEMPTS = 12
# A class with nothing to train on is worst, then one with nothing held out, then imbalance.
_UNLEARNT, _UNSCORED = 1e6, 1e3


def join_groups(groups: Sequence[str], pairs: Iterable[tuple[int, int]]) -> list[str]:
    """The groups after those of each pair of images have been joined, under the first name."""
    joined = DisjointSet(groups)
    for first, second in pairs:
        joined.merge(groups[first], groups[second])
    names = {joined[name]: name for name in map(min, joined.subsets())}
    return [names[joined[group]] for group in groups]


def groups_to_hold_out(dataset: Dataset, share: float, seed: int, *, keep: int = 1) -> set[str]:
    """Each label is balanced on its own, since most combinations of labels are too rare for that.

    So is the absence of a label that most images have.
    """
    counts = Counter(name for names in dataset.label_sets for name in names)
    usual = [name for name in counts if dataset.several_labels and 2 * counts[name] > len(dataset)]
    pairs = [
        (name, group)
        for names, group in zip(dataset.label_sets, dataset.groups, strict=True)
        for name in (*names, *(SEPARATOR + each for each in usual if each not in names))
    ]
    labels, groups = zip(*pairs, strict=True)
    return {groups[index] for index in hold_out(labels, groups, share, seed, keep=keep)[1].tolist()}


def hold_out(
    labels: Sequence[str], groups: Sequence[str], share: float, seed: int, *, keep: int = 1
) -> tuple[Indices, Indices]:
    """The images that stay and those that are held out, whatever the order of the rows.

    Where they exist, `keep` groups of each class stay, and one more is held out. scikit-learn's
    `StratifiedGroupKFold` promises neither, and refuses a set with fewer groups than folds.
    """
    class_of = np.unique(labels, return_inverse=True)[1]
    group_of = np.unique(groups, return_inverse=True)[1]
    members: list[dict[int, int]] = [{} for _ in range(group_of.max() + 1)]
    for group, label in zip(group_of.tolist(), class_of.tolist(), strict=True):
        members[group][label] = members[group].get(label, 0) + 1

    random = np.random.default_rng(seed)
    attempts = _ATTEMPTS if len(members) < 2000 else 1
    choices = (_Choice(members, share, keep).improved(random) for _ in range(attempts))
    held = np.array(min(choices, key=_Choice.cost).held)[group_of]
    return np.flatnonzero(~held), np.flatnonzero(held)


class _Choice:
    """A set of held-out groups, improved by moving one group at a time."""

    def __init__(self, members: list[dict[int, int]], share: float, keep: int) -> None:
        self.members, self.share, self.keep = members, share, keep
        classes = 1 + max(max(counts) for counts in members)
        self.images, self.groups = [0] * classes, [0] * classes
        for counts in members:
            for label, count in counts.items():
                self.images[label] += count
                self.groups[label] += 1
        self.held = [False] * len(members)
        self.held_images, self.held_groups = [0] * classes, [0] * classes

    def improved(self, random: np.random.Generator) -> "_Choice":
        moved = True
        while moved:
            moved = False
            for group in random.permutation(len(self.members)).tolist():
                before = self.cost(self.members[group])
                self._move(group)
                if self.cost(self.members[group]) < before - 1e-12:
                    moved = True
                else:
                    self._move(group)
        return self

    def cost(self, classes: Iterable[int] | None = None) -> float:
        total = 0.0
        for label in range(len(self.images)) if classes is None else classes:
            staying = self.groups[label] - self.held_groups[label]
            total += (
                _UNLEARNT * max(min(self.keep, self.groups[label]) - staying, 0)
                + _UNSCORED * (self.held_groups[label] == 0)
                + (self.held_images[label] / self.images[label] - self.share) ** 2
            )
        return total

    def _move(self, group: int) -> None:
        step = -1 if self.held[group] else 1
        self.held[group] = not self.held[group]
        for label, count in self.members[group].items():
            self.held_images[label] += step * count
            self.held_groups[label] += step
