"""How often the intervals cover the truth, and how often the gate is wrong, on simulated data.

    python -m benchmarks.simulations [--trials 2000]

Nothing is timed. Each row is the worst of many seeded settings.
"""

import argparse
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from vitfit.evaluation.compare import DECISION_CONFIDENCE, joint_confidence, looks_worse
from vitfit.evaluation.intervals import Sample

MARGIN = 0.02
GROUPS = (8, 20, 50, 200)
# The share of the variance, in how hard an image is, that it has in common with its group.
LIKENESS = (0.0, 0.2, 0.6, 1.0)


class Layout(NamedTuple):
    name: str
    classes: np.ndarray
    groups: np.ndarray

    @property
    def sample(self):
        return Sample(self.classes, self.groups)


def mixed(groups, size=24):
    """Every group holds all four classes, as one receipt does with each defect."""
    images = np.arange(groups * size)
    return Layout(f"{groups} groups of {size}", images % 4, images // size)


def independent(images):
    return Layout(f"{images} independent images", np.arange(images) % 4, np.arange(images))


def rare(groups):
    """Groups of uneven size with one class each. The last class is rare."""
    rare_groups = max(1, groups // 40)
    classes = np.append(np.arange(groups - rare_groups) % 2, [2] * rare_groups)
    members = np.repeat(np.arange(groups), 2 + np.arange(groups) * 5 % 9)
    return Layout(f"{groups} uneven groups, a rare class", classes[members], members)


def layouts(groups):
    return [mixed(groups, 24 if groups <= 20 else 8), rare(groups), independent(max(groups, 12))]


def hardness(layout, likeness, trials, seed):
    """Trials x images, each standard normal."""
    random = np.random.default_rng(seed)
    shared = random.standard_normal((trials, layout.groups.max() + 1))[:, layout.groups]
    own = random.standard_normal((trials, len(layout.groups)))
    return np.sqrt(likeness) * shared + np.sqrt(1 - likeness) * own


def draw_changes(hard, fixed, broken):
    """+1 for a share `fixed` of the images, -1 for a share `broken`."""
    return (hard < ndtri(fixed)).astype(float) - (hard > ndtri(1 - broken))


def accuracy_coverage(layout, hard, recall, last_recall):
    recalls = np.where(layout.classes == layout.classes.max(), last_recall, recall)
    sample = layout.sample
    _, low, high = sample.accuracy_bounds((hard < ndtri(recalls)).astype(float), 0.95)
    truth = recalls @ sample.weights
    return np.mean((low <= truth) & (truth <= high))


def difference_coverage(layout, hard, fixed, broken):
    _, low, high = layout.sample.difference_bounds(draw_changes(hard, fixed, broken), 0.95)
    return np.mean((low <= fixed - broken) & (fixed - broken <= high))


def passes(layout, changes):
    return layout.sample.difference_bounds(changes, DECISION_CONFIDENCE).low >= -MARGIN


def slice_columns(layout):
    """Twenty slices: ten that cut across groups, and ten made of whole groups."""
    random = np.random.default_rng(0)
    across = [random.permutation(len(layout.groups)) % 2 for _ in range(5)]
    whole = [(random.permutation(layout.groups.max() + 1) % 2)[layout.groups] for _ in range(5)]
    return across + whole


def parts_of(layout):
    """A mask and a sample for each class, and for each of twenty slices."""
    masks = [
        column == value
        for column in [layout.classes, *slice_columns(layout)]
        for value in np.unique(column)
    ]
    return masks, [Sample(layout.classes[mask], layout.groups[mask]) for mask in masks]


def held_back(layout, changes):
    """Whether a class or a slice looks worse, so that the gate asks for more evidence."""
    doubted = np.zeros(len(changes), bool)
    for mask, sample in zip(*parts_of(layout), strict=True):
        value, _, high = sample.difference_bounds(changes[:, mask], 0.95)
        lost = -changes[:, mask].sum(axis=1)
        doubted |= looks_worse(np.round(100 * value, 6), 100 * high, lost, 100 * MARGIN)
    return doubted


def fails(layout, changes):
    """Whether the overall rule fails, or a class or one of twenty slices is clearly worse."""
    masks, samples = parts_of(layout)
    failed = layout.sample.difference_bounds(changes, DECISION_CONFIDENCE).high < -MARGIN
    for mask, sample in zip(masks, samples, strict=True):
        if not sample.too_small:
            bounds = sample.difference_bounds(changes[:, mask], joint_confidence(samples))
            failed |= bounds.high < -MARGIN
    return failed


def error_rates(groups, trials):
    """Yield (question, rate, setting) for every setting with this many groups."""
    for seed, (layout, likeness) in enumerate(product(layouts(groups), LIKENESS)):
        hard = hardness(layout, likeness, trials, seed)
        setting = f"{layout.name}, likeness {likeness}"
        for recalls in [
            (0.5, 0.5),
            (0.8, 0.8),
            (0.9, 0.9),
            (0.97, 0.97),
            (0.995, 0.995),
            (0.98, 0.7),
        ]:
            missed = 1 - accuracy_coverage(layout, hard, *recalls)
            yield "95% interval misses the accuracy", missed, f"{setting}, recalls {recalls}"
        for shares in [(0.01, 0.01), (0.05, 0.0), (0.12, 0.02), (0.15, 0.15), (0.3, 0.05)]:
            missed = 1 - difference_coverage(layout, hard, *shares)
            yield "95% interval misses the difference", missed, f"{setting}, changes {shares}"
        for fixed in (0.0, 0.02, 0.1):
            passed = passes(layout, draw_changes(hard, fixed, fixed + MARGIN + 0.001)).mean()
            yield "passes a model 2.1 points worse", passed, f"{setting}, fixes {fixed}"
        for share in (0.03, 0.2):
            failed = fails(layout, draw_changes(hard, share, share)).mean()
            yield "fails an equal model, 20 slices", failed, f"{setting}, swaps {share}"


def pass_rate(layout, likeness, fixed, broken, trials):
    changes = draw_changes(hardness(layout, likeness, trials, 0), fixed, broken)
    return np.mean(passes(layout, changes) & ~fails(layout, changes) & ~held_back(layout, changes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    print("| groups | error | worst rate | in the setting |\n| --- | --- | --- | --- |")
    for groups in GROUPS:
        worst = {}
        for question, *found in error_rates(groups, trials):
            worst[question] = max(worst.get(question, found), found)
        for question, (rate, setting) in worst.items():
            print(f"| {groups} | {question} | {rate:.1%} | {setting} |")
    print("\n| data | likeness | fixed | broken | passes |\n| --- | --- | --- | --- | --- |")
    better = [(0.1, 0.0), (0.15, 0.05), (0.2125, 0.1125), (0.05, 0.0), (0.25, 0.01)]
    cases = [(mixed(8), likeness, *each) for each in better for likeness in (0.0, 0.1)]
    for layout, likeness, fixed, broken in [*cases, (independent(1000), 0.0, 0.01, 0.01)]:
        rate = pass_rate(layout, likeness, fixed, broken, trials)
        print(f"| {layout.name} | {likeness} | {fixed:.1%} | {broken:.1%} | {rate:.1%} |")


if __name__ == "__main__":
    main()
