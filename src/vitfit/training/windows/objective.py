"""Each patch of a window learns its own class: that of the mark that it lies on, or normal."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from vitfit.images.preprocess import Pixels, normalise
from vitfit.models.model import Model
from vitfit.training.augment import Transform, transformed, uniform_strengths
from vitfit.training.distributed import Distributed
from vitfit.training.examples import Examples
from vitfit.training.invariance import vet
from vitfit.training.loop import Objective, Plan, Run
from vitfit.training.rates import layered_groups
from vitfit.training.sampling import Batch
from vitfit.training.windows.crops import Frames, MarkedPixels, Point
from vitfit.training.windows.reading import false_alarms, read_frames

_RATE_SCALE = 2.0
_ON_A_MARK, _ON_A_FALSE_ALARM, _COARSE, _FLIPPED = 0.85, 0.5, 0.2, 0.8
"""Shares of the windows: of a marked frame, of a good frame, and of all."""
_ZOOM, _STRETCH = 0.15, 0.07
_COVERED = 0.3
"""A patch belongs to a mark if it holds this share of as much of it as the best patch does."""
_FAINTEST = 0.03
_WORST_PATCHES = 2
_MINED = 256
_ROUNDS_AT = (0.15, 0.35, 0.55, 0.75)
"""The fractions of the run at which flips are vetted and, but for the first, alarms are mined."""
_MINING_SHARE, _VETTING_SHARE = 0.12, 0.006
"""The windows that a round reads, for each window that the whole run learns from."""
_FLIPS = Transform.MIRROR | Transform.UPEND
_LEFT_OUT = -1e4


class _Example(NamedTuple):
    pixels: Pixels
    clean: NDArray[np.bool_]
    marked: list[tuple[int, NDArray[np.bool_]]]
    """For each mark that shows, its class and its patches."""
    compared: NDArray[np.bool_]
    """Classes x classes: the pairs that this window's flips do not confuse."""


class PatchObjective(Objective):
    """The normal class's evidence stays constant, so a window's logits pool its defects alone."""

    mined: Tensor
    """Rows of an image, a level, and the place of a false alarm there. Unused rows are negative."""
    harmless: Tensor
    """Classes x classes: the flips that vetting has shown to keep the two apart."""
    rounds: Tensor

    def __init__(
        self,
        model: Model,
        frames: Frames,
        *,
        vetted_on: Examples | None,
        exclusive: bool,
        views: float,
        distributed: Distributed,
    ) -> None:
        """Frames without marks are good. With no windows to be `vetted_on`, nothing is augmented.

        `views` is the usual number of windows in a frame.
        """
        super().__init__()
        self.model, self.network, self.frames = model, model.module, frames
        self.vetted_on, self.exclusive = vetted_on, exclusive
        self.views, self.distributed = views, distributed
        labels = model.contract.labels
        self.normal = labels.index(model.contract.normal or "")
        self.classes = [[labels.index(mark.label) for mark in marks] for marks in frames.marks]
        self.rarity = 1 / np.bincount([each for own in self.classes for each in own]).clip(min=1)
        self.register_buffer("mined", torch.full((_MINED, 4), -1.0))
        self.register_buffer("harmless", torch.zeros(len(labels), len(labels), dtype=torch.uint8))
        self.register_buffer("rounds", torch.zeros(()))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return layered_groups(self.model, scale=_RATE_SCALE)

    def before_step(self, plan: Plan, run: Run) -> bool:
        done = int(self.rounds)
        if done == len(_ROUNDS_AT) or run.fraction < _ROUNDS_AT[done]:
            return False
        self.rounds += 1
        windows = plan.batch_size * run.steps / run.fraction
        if self.vetted_on and (count := int(_VETTING_SHARE * windows)) >= 8:
            found = vet(self.network, self.vetted_on, max(count, 24), self.distributed, _FLIPS)[0]
            self.harmless.copy_(torch.from_numpy(found))
        if done:
            self._mine(math.ceil(_MINING_SHARE * windows / self.views), [plan.seed, done])
        return True

    def prepare(self, batch: Batch) -> Batch:
        examples = list(map(self._example, batch.indices, batch.generators))
        marks = [(at, *mark) for at, each in enumerate(examples) for mark in each.marked]
        arrays = (
            normalise(np.stack([each.pixels for each in examples]), self.model.contract),
            np.stack([each.clean for each in examples]),
            np.stack([each.compared for each in examples]),
            np.array([mark[:2] for mark in marks], np.int64).reshape(-1, 2),
            np.array([mark[2] for mark in marks], bool).reshape(-1, len(examples[0].clean)),
        )
        return replace(batch, tensors=tuple(map(torch.from_numpy, arrays)))

    def forward(self, batch: Batch) -> Tensor:
        pixels, clean, compared, marks, patches = batch.tensors
        evidence = self.model.read(pixels)["heatmap"].float().flatten(2)
        is_normal = (torch.arange(evidence.shape[1], device=self.device) == self.normal)[:, None]
        evidence = torch.where(is_normal, evidence.detach(), evidence)

        def among(logits: Tensor, kept: Tensor) -> Tensor:
            return logits.masked_fill(~kept[..., None], _LEFT_OUT)

        alarms = -among(evidence, compared[:, self.normal]).log_softmax(1)[:, self.normal] * clean
        usual = alarms.sum(dim=1) / clean.sum(dim=1).clamp(min=1)
        worst = alarms.topk(min(_WORST_PATCHES, alarms.shape[1]), dim=1).values.mean(dim=1)

        windows, labels = marks.T
        rivals, each = among(evidence[windows], compared[windows, labels]), range(len(labels))
        misses = -rivals.log_softmax(dim=1)[each, labels]
        if not self.exclusive:  # Each label is decided alone, so the others must stay below normal.
            others = among(rivals, ~functional.one_hot(labels, rivals.shape[1]).bool())
            misses = misses - others.log_softmax(dim=1)[:, self.normal] / 2
        # A mark is drawn loosely, so its best patch counts as much as all the others.
        mean = (misses * patches).sum(dim=1) / patches.sum(dim=1)
        best = misses.masked_fill(~patches, math.inf).amin(dim=1)
        crowding = windows.bincount(minlength=len(pixels))[windows].sqrt()
        loss: Tensor = (usual + worst / 2).sum() + ((mean + best) / 2 / crowding).sum()
        return loss / len(pixels)

    def _mine(self, count: int, seed: Sequence[int]) -> None:
        """Read that many frames, and keep the third of their false alarms that are strongest.

        Marked frames count too, since what comes with a defect, such as grime, shows only there.
        """
        chosen = np.random.default_rng(seed).permutation(len(self.classes))[:count].tolist()
        paths = [self.frames.paths[index] for index in chosen]
        results = read_frames(self.model, paths, self.device, "Mining false alarms")
        alarms = sorted(
            (-evidence, index, *place)
            for index, result in zip(chosen, results, strict=True)
            for evidence, *place in false_alarms(
                result, self.frames.marks[index], self.model.contract
            )
        )
        kept = np.array(alarms)[: int(np.clip(len(alarms) // 3, 8, _MINED // 2)), 1:]
        self.mined.copy_(torch.cat([torch.from_numpy(kept).to(self.mined), self.mined])[:_MINED])

    def _example(self, index: int, random: np.random.Generator) -> _Example:
        around: Point | None = None
        level, mined = None, self.mined[self.mined[:, 0] >= 0]
        if not self.classes[index] and len(mined) and random.random() < _ON_A_FALSE_ALARM:
            image, at, down, across = mined[random.integers(len(mined))].tolist()
            index, level, around = int(image), int(at), (down, across)
        pyramid, classes = self.frames.pyramid(index), self.classes[index]
        if classes and not around and random.random() < _ON_A_MARK:
            chances = self.rarity[classes] / self.rarity[classes].sum()
            around = self.frames.point_on(index, random.choice(len(classes), p=chances), random)
        if level is None:
            level = int(random.integers(1, len(pyramid))) if random.random() < _COARSE else 0
        zoom = np.exp(random.uniform(-_ZOOM, _ZOOM) + random.uniform(-_STRETCH, _STRETCH, 2))
        zooms = zoom.tolist() if self.vetted_on else (1, 1)
        crop = self.frames.crop(pyramid[level], around, zooms, random)
        return self._labelled(crop, classes, random)

    def _labelled(
        self, crop: MarkedPixels, classes: list[int], random: np.random.Generator
    ) -> _Example:
        harmless, (pixels, owners) = self.harmless.cpu().numpy(), crop
        shown = np.flatnonzero(np.bincount(owners.ravel())[1:]).tolist()
        flips = int(random.integers(_FLIPS + 1)) * (random.random() < _FLIPPED)
        flips &= int(np.bitwise_or.reduce(harmless[self.normal]))
        for mark in shown:
            flips &= int(harmless[self.normal, classes[mark]])
        if self.vetted_on:
            strengths = uniform_strengths(random)
            pixels = transformed(pixels, Transform(flips) | Transform.TONE, strengths)
            owners = transformed(owners, Transform(flips), strengths)

        assert self.model.contract.grid, "windows are read by plain transformers"
        (rows, columns), marked = self.model.contract.grid, []
        cells = owners.reshape(rows, -1, columns, owners.shape[1] // columns)
        for mark in shown:
            cover = (cells == mark + 1).mean(axis=(1, 3)).ravel()
            if cover.max() >= _FAINTEST:
                marked.append((classes[mark], cover >= _COVERED * cover.max()))
        compared = (harmless & flips == flips) | np.eye(len(harmless), dtype=bool)
        return _Example(pixels, ~cells.any(axis=(1, 3)).ravel(), marked, compared)
