"""Which transforms keep an image's label, measured on held-out images for each pair of classes.

A transform is harmful to a pair if it makes one class look like the other, as a mirror does to left
and right arrows. Only a model that tells the pair apart can show that it does not.
"""

import zlib
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import special
from torch import nn

from vitfit.images.preprocess import Pixels
from vitfit.runtime import Floats
from vitfit.task import Targets
from vitfit.training.augment import Transform, transformed
from vitfit.training.distributed import Distributed
from vitfit.training.examples import Examples, balanced_sample

_PLAIN_READINGS = 3
"""Unchanged images cost one pass each, so this many times as many of them are read."""
PASSES_EACH = _PLAIN_READINGS + len(Transform) + 1
"""The most forward passes that `vet` makes for each image that it is asked to transform."""
_STANDARD_ERRORS = 2.0
_CLEAR_MARGIN = 3.0
"""In logits. With one or two images a class no rank test can pass, so this margin also counts."""
_LEAST_SEPARATION = 0.25
_KEPT_SHARE = 0.8


def vet(
    network: nn.Module,
    validation: Examples,
    count: int,
    distributed: Distributed,
    tried: Transform = ~Transform(0),  # noqa: B008 (a flag is immutable)
) -> tuple[NDArray[np.uint8], Floats, int]:
    """Try the transforms on `count` images.

    Returns the flags of the transforms shown harmless and the model's confusion, both symmetric
    and classes x classes, and the number of forward passes made.
    """
    many = validation.sample(_PLAIN_READINGS * count)
    logits = np.nan_to_num(many.logits(network, distributed))
    known, passes = told_apart(logits, many.truth), len(many)
    confusion = _class_means(many.truth, logits.shape[1]) @ special.softmax(logits, axis=1)
    few, plain = many.sample(count), logits[balanced_sample(many.truth, count)]

    def shown(transforms: Transform, pairs: NDArray[np.bool_]) -> NDArray[np.bool_]:
        nonlocal passes
        if not pairs.any():
            return pairs
        passes += len(few)
        changed = few.logits(network, distributed, partial(_strongly_transformed, transforms))
        return pairs & kept_apart(plain, changed, few.truth)

    found = {transform: shown(transform, known & (transform in tried)) for transform in Transform}
    # If a half turn makes a 6 a 9, a mirrored 6 is an upended 9, so only one of the flips is used.
    both = found[Transform.MIRROR] & found[Transform.UPEND]
    found[Transform.UPEND] = found[Transform.UPEND] & ~both
    found[Transform.UPEND] |= shown(Transform.MIRROR | Transform.UPEND, both)
    harmless = sum(int(flag) * (pairs & pairs.T) for flag, pairs in found.items())
    return np.asarray(harmless, np.uint8), confusion + confusion.T, passes


def told_apart(logits: Floats, truth: Targets) -> NDArray[np.bool_]:
    """Classes x classes: the pairs that the logits separate by more than luck would."""
    counts = np.bincount(truth, minlength=logits.shape[1]).clip(min=1)
    # The Mann-Whitney statistic's standard error when the two classes are alike.
    error = np.sqrt((counts[:, None] + counts + 1) / (3 * np.outer(counts, counts)))
    significant = separation(logits, logits, truth) >= _STANDARD_ERRORS * error
    clear = separation(logits, logits, truth, _CLEAR_MARGIN) > 0.999
    return np.asarray(significant | clear)


def kept_apart(plain: Floats, changed: Floats, truth: Targets) -> NDArray[np.bool_]:
    """Classes x classes: the pairs that stay apart when either class is changed, or both are.

    The bar rises with the square of the unchanged separation, since that of a pair which is barely
    told apart is noisy, while a pair that was perfectly apart has no other reason to overlap.
    """
    one = separation(changed, plain, truth)
    worst = np.minimum(np.minimum(one, one.T), separation(changed, changed, truth))
    bar = np.maximum(_KEPT_SHARE * separation(plain, plain, truth) ** 2, _LEAST_SEPARATION)
    return np.asarray(worst >= bar)


def separation(first: Floats, second: Floats, truth: Targets, margin: float = 0.0) -> Floats:
    """Somers' D, which is 2 x AUROC - 1, of each pair of classes' logit difference.

    `first` and `second` are images x classes. Entry (a, b) compares the images of class a in
    `first` with those of class b in `second`. It is 0 where a class has no image.
    """
    ours, theirs = (logits[:, truth] for logits in (first, second))
    gaps = (ours.diagonal()[:, None] - ours) + (theirs.diagonal()[:, None] - theirs).T
    means = _class_means(truth, first.shape[1])
    result: Floats = means @ np.sign(gaps - margin) @ means.T
    return result


def _class_means(truth: Targets, classes: int) -> Floats:
    """Classes x images: the matrix that averages over each class."""
    members = np.arange(classes)[:, None] == truth
    means: Floats = (members / members.sum(axis=1, keepdims=True).clip(min=1)).astype(np.float32)
    return means


def _strongly_transformed(transforms: Transform, pixels: Pixels) -> Pixels:
    """Strengths lie near an end of their range, more often the upper, which alone shrinks.

    They are not quite at the end, since a shift by a whole patch hides what other shifts do. The
    pixels seed the draw, so that any number of processes agree.
    """
    random = np.random.default_rng(zlib.crc32(pixels.tobytes()))
    return transformed(
        pixels, transforms, lambda count: random.choice([-1, 1, 1], count) * random.power(4, count)
    )
