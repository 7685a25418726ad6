"""Intervals for balanced accuracy, and for paired differences in it, that respect groups.

Outcomes have the shape (..., images), so a simulation passes all of its trials at once.
docs/evaluation.md explains the method, and benchmarks/simulations.py checks it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from vitfit.contract import Record
from vitfit.evaluation.metrics import class_weights

Values = NDArray[np.float64]
Codes = NDArray[np.intp]

FEWEST_GROUPS = 5
FEWEST_IMAGES = 10
_TINY = 1e-12


class Estimate(Record):
    """A figure in points, with its interval and the amount of data behind it."""

    value: float
    low: float
    high: float
    confidence: float
    images: int
    groups: int
    too_small: bool
    """Too few groups or images to judge by."""

    def spelled(self, *, signed: bool = False) -> str:
        form = "+z.1f" if signed else "z.1f"
        span = "too few to judge" if self.too_small else f"{self.low:{form}} to {self.high:{form}}"
        return f"{self.value:{form}} ({span})"


class Bounds(NamedTuple):
    """As shares, not points."""

    value: Values
    low: Values
    high: Values


class _Spread(NamedTuple):
    mean: Values
    variance: Values
    """Of the mean, from how much the groups disagree."""
    correlation: Values
    """Between two images of one group."""


class Sample:
    """Which class and which group each image belongs to.

    Where an image has an outcome for each of several labels, `images` says whose each one is.
    """

    def __init__(self, classes: ArrayLike, groups: ArrayLike, images: Codes | None = None) -> None:
        self._classes, self._groups = codes(classes), codes(groups)
        self.weights = class_weights(self._classes)
        self._class_sizes, self._group_sizes = np.bincount(self._classes), np.bincount(self._groups)
        self.images = len(self.weights if images is None else np.unique(images))
        self.groups = len(self._group_sizes)
        self.too_small = self.groups < FEWEST_GROUPS or self.images < FEWEST_IMAGES
        cells = codes(self._groups * len(self._class_sizes) + self._classes)
        self._leverage = np.bincount(cells)[cells] / self._class_sizes[self._classes]
        self._image_share = float(self.weights @ self.weights)
        shares = np.square(_sums(self.weights, self._groups))
        self._group_share = float(shares.sum())
        # Satterthwaite: so many equal groups would tell the variance as well as these do.
        self._even_groups = self._group_share**2 / float(shares @ shares)

    def accuracy(self, correct: ArrayLike, confidence: float = 0.95) -> Estimate:
        bounds = self.accuracy_bounds(np.asarray(correct, float), confidence)
        return self._estimate(bounds, confidence)

    def difference(self, changes: ArrayLike, confidence: float = 0.95) -> Estimate:
        """`changes` is +1 for an image that was fixed, -1 for one that was broken, else 0."""
        bounds = self.difference_bounds(np.asarray(changes, float), confidence)
        return self._estimate(bounds, confidence)

    def accuracy_bounds(self, correct: Values, confidence: float) -> Bounds:
        """Clopper-Pearson, on the number of independent images that the sample is worth."""
        spread = self._spread(correct)
        mean, tail = np.clip(spread.mean, 0, 1), (1 - confidence) / 2
        few_groups = (special.stdtrit(self._freedom(), tail) / special.ndtri(tail)) ** 2
        rarer = np.minimum(mean, 1 - mean) / self._image_share
        share = np.maximum(
            self._share(spread.correlation, floor=1 / (1 + rarer)),
            few_groups * spread.variance / (mean * (1 - mean) + _TINY),
        )
        right, wrong = mean / share + _TINY, (1 - mean) / share + _TINY
        low = special.betaincinv(right, wrong + 1, tail)
        return Bounds(mean, low, special.betaincinv(right + 1, wrong, 1 - tail))

    def difference_bounds(
        self, changes: Values, confidence: float, growth: Values | float = 1.0
    ) -> Bounds:
        """Tango's score interval, on the number of independent pairs that the sample is worth.

        With `growth`, the bounds that so many times as many groups, all like these, would give.
        """
        spread = self._spread(changes)
        gains, losses = (np.maximum(sign * changes, 0) @ self.weights for sign in (1, -1))
        changed = (gains + losses) * growth / self._image_share
        share = np.maximum(
            self._share(spread.correlation, floor=1 / (1 + changed / 2.5) ** 2, growth=growth),
            spread.variance / (gains + losses - spread.mean**2 + _TINY),
        )
        allowance = special.ndtri((1 - confidence) / 2) ** 2 * share / growth
        # A correction for continuity: counts move in whole steps.
        step = share / growth / 2
        low = _score_bound(gains, losses, allowance) - step
        high = step - _score_bound(losses, gains, allowance)
        return Bounds(spread.mean, np.maximum(low, -1), np.minimum(high, 1))

    def _spread(self, outcomes: Values) -> _Spread:
        mean = outcomes @ self.weights
        class_means = (_sums(outcomes, self._classes) / self._class_sizes)[..., self._classes]
        # A group pulls its classes' means towards itself, which hides part of its own deviation.
        # A class that lies in one group hides all of it, so that is taken from the overall mean.
        alone = self._leverage == 1
        residuals = outcomes - np.where(alone, mean[..., None], class_means)
        residuals /= np.sqrt(np.where(alone, 1, 1 - self._leverage))
        variance = np.square(_sums(residuals * self.weights, self._groups)).sum(-1)
        squares = np.square(residuals)
        products = np.square(_sums(residuals, self._groups)).sum(-1) - squares.sum(-1)
        correlation = products / (squares @ (self._group_sizes[self._groups] - 1) + _TINY)
        return _Spread(mean, variance, correlation)

    def _share(self, correlation: Values, floor: Values, growth: Values | float = 1.0) -> Values:
        """One over the number of independent images that the sample is worth.

        A few errors cannot show that errors come singly and not by whole groups, so callers give
        the correlation a floor that starts at one and falls as errors are seen.
        """
        # Where groups differ, a few of them seldom include the worst, so the estimate runs low.
        raised = 1 + np.clip(10 * correlation, 0, 1) * 3 / np.sqrt(self._freedom(growth))
        too_few = (self.groups * growth < FEWEST_GROUPS) | (self.images * growth < FEWEST_IMAGES)
        assumed = np.clip(correlation * raised, np.where(too_few, 1, floor), 1)
        share: Values = self._image_share + assumed * (self._group_share - self._image_share)
        return share

    def _freedom(self, growth: Values | float = 1.0) -> Values:
        return np.maximum(growth * self._even_groups - 1, 1)

    def _estimate(self, bounds: Bounds, confidence: float) -> Estimate:
        value, low, high = (round(100 * float(share), 6) for share in bounds)
        return Estimate(
            value=value,
            low=low,
            high=high,
            confidence=confidence,
            images=self.images,
            groups=self.groups,
            too_small=self.too_small,
        )


def codes(names: ArrayLike) -> Codes:
    """Number the distinct values from zero, in sorted order."""
    return np.unique(np.asarray(names), return_inverse=True)[1]


def _sums(values: Values, bins: Codes) -> Values:
    """(..., images) -> (..., bins). Every bin holds an image."""
    order = np.argsort(bins, kind="stable")
    starts = np.flatnonzero(np.diff(bins[order], prepend=-1))
    return np.add.reduceat(values[..., order], starts, axis=-1)


def _score_bound(gains: Values, losses: Values, allowance: Values) -> Values:
    """The lowest true difference that Tango's score test accepts, found by bisection.

    `allowance` is the squared critical value over the number of independent pairs.
    """
    observed = gains - losses
    rejected, accepted = np.full_like(allowance, -1), observed + np.zeros_like(allowance)
    for _ in range(24):
        true = (rejected + accepted) / 2
        # The likeliest share of losses, were `true` the difference, is the root of a quadratic.
        linear = (2 - observed) * true - gains - losses
        root = np.sqrt(np.maximum(linear**2 + 8 * losses * true * (1 - true), 0))
        variance = (root - linear) / 2 + true * (1 - true)
        inside = (observed - true) ** 2 <= allowance * variance
        rejected, accepted = np.where(inside, rejected, true), np.where(inside, true, accepted)
    return accepted
