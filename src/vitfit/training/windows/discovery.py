"""From image labels alone: the scale at which the defects show, and a guess at where each lies."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from vitfit.data.dataset import Dataset
from vitfit.geometry import Size
from vitfit.images.decode import Box
from vitfit.images.framing import scaled_by, scaled_size
from vitfit.images.preprocess import Pixels, decode, normalise
from vitfit.images.stream import read_all
from vitfit.images.windows import Level, WindowPixels
from vitfit.models.model import Model
from vitfit.training.examples import reading
from vitfit.training.windows.flaws import with_flaws
from vitfit.training.windows.guesses import Guessed, best_patches
from vitfit.training.windows.instances import Bags, UsualPatches

DEPTH_SHARE = 2 / 3
"""Of the model's blocks. Middle blocks show a flaw in a surface more plainly than later ones."""
_BAG = 256
_FLAWED = 0.05
"""The share of a patch that a drawn flaw must cover."""
_WHITENING_FRAMES, _WHITENING_WINDOWS = 16, 4
_ROWS_AT_ONCE = 8


class Discovery(TypedDict):
    scale: float
    """Zero if the view of the whole frame shows every defect best."""
    score: float
    """The defects' mean AUROC in cross-validation, in points."""
    guesses: dict[str, list[Guessed]]
    """By the image's path."""


class _Bag(NamedTuple):
    patches: Tensor
    flawedness: Tensor
    places: list[int]
    windows: list[Box]
    frame: Size


def discover(
    model: Model, dataset: Dataset, scales: Sequence[float], device: torch.device
) -> Discovery:
    """Read the images with the frozen encoder at each of `scales`, the finest first."""
    contract, scales = model.contract, [*scales, 0.0]
    assert contract.grid, "windows are read by plain transformers"
    defects = [label for label in dataset.classes if label != contract.normal]
    present = np.array([[label in own for label in defects] for own in dataset.label_sets])
    good = ~present.any(axis=1)
    with reading(model.module, device):
        levels = _bags(model, dataset.paths, scales, device)
    fits = [Bags(*_stacked(bags), present, dataset.groups).odds() for bags in levels]
    aurocs = np.array([each for _, each in fits])
    objects = [len({*np.asarray(dataset.groups)[own]}) for own in present.T]
    chosen = [*map(_best_level, (aurocs + aurocs.mean(axis=1, keepdims=True)).T / 2, objects)]

    guesses: dict[str, list[Guessed]] = {}
    for image in np.flatnonzero(~good).tolist():
        found = []
        for defect in np.flatnonzero(present[image]).tolist():
            bag, odds = levels[chosen[defect]][image], fits[chosen[defect]][0][..., defect].numpy()
            own = odds[image, : len(bag.places)]
            # An image that looks better than most good ones would only teach a wrong place.
            if own.max() > np.median(odds[good].max(axis=1)):
                found += best_patches(
                    defects[defect], own, bag.places, bag.windows, contract.grid, bag.frame
                )
        guesses[str(dataset.paths[image])] = found
    score = 100 * float(aurocs[chosen, range(len(defects))].mean())
    return Discovery(scale=scales[min(chosen)], score=score, guesses=guesses)


def _best_level(aurocs: NDArray[np.float64], objects: int) -> int:
    """The finest that is within a standard error of the best. Among perfect ones, the coarsest.

    With few objects, a coarse level can score well by knowing them, without showing any defect.
    """
    best = len(aurocs) - 1 - int(aurocs[::-1].argmax())
    error = math.sqrt(aurocs[best] * (1 - aurocs[best]) / max(objects, 1))
    return min([best, *np.flatnonzero(aurocs > aurocs[best] - error).tolist()])


def _bags(
    model: Model, paths: Sequence[Path], scales: Sequence[float], device: torch.device
) -> list[list[_Bag]]:
    """For each scale, a bag for each image."""
    contract, block = model.contract, math.ceil(DEPTH_SHARE * model.depth) - 1

    def levels(path: Path) -> tuple[Size, list[WindowPixels]]:
        decoded = decode(path, contract)
        frame = decoded.size
        sizes = [scaled_by(frame, s) if s else scaled_size(frame, contract) for s in scales]
        found = [Level(size, decoded.reduced_for(size)) for size in sizes]
        return frame, [WindowPixels.of([level], contract) for level in found]

    def patches(windows: Iterable[Pixels]) -> Iterator[Tensor]:
        cut = iter(windows)
        while rows := list(islice(cut, _ROWS_AT_ONCE)):
            batch = torch.from_numpy(normalise(np.stack(rows), contract)).to(device)
            yield model.features(batch, block).permute(0, 2, 3, 1).flatten(0, 2).float().cpu()

    random, samples = np.random.default_rng(0), [list[Pixels]() for _ in scales]
    few = [paths[index] for index in random.permutation(len(paths))[:_WHITENING_FRAMES]]
    for _, every in read_all(levels, few, "Sampling patches"):
        for sample, windows in zip(samples, every, strict=True):
            sample += [windows[at] for at in random.permutation(len(windows))[:_WHITENING_WINDOWS]]
    usual = []
    for sample in samples:
        flawed, covers = zip(*(with_flaws(each, random) for each in sample), strict=True)
        cover = functional.avg_pool2d(torch.from_numpy(np.stack(covers)), contract.patch or 1)
        drawn = torch.cat([*patches(flawed)])[cover.flatten() > _FLAWED]
        usual.append(UsualPatches.fit(torch.cat([*patches(sample)]), drawn))

    bags = [list[_Bag]() for _ in scales]
    for frame, every in read_all(levels, paths, "Looking for the defects"):
        for own, windows, known in zip(bags, every, usual, strict=True):
            found = torch.cat([known.whitened(each) for each in patches(windows)])
            places, boxes = known.suspects(found, _BAG), [box for _, box in windows.windows]
            suspects = found[places]
            own.append(
                _Bag(suspects.half(), known.flawedness(suspects), places.tolist(), boxes, frame)
            )
    return bags


def _stacked(bags: Sequence[_Bag]) -> tuple[Tensor, Tensor]:
    """A small image's bag is filled up with the mean patch, which is zero."""
    stack = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
    return stack([bag.patches for bag in bags]), stack([bag.flawedness for bag in bags])
