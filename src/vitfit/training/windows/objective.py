"""Each patch of a window learns its own class: that of the mark that it lies on, or normal."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from vitfit.geometry import Grid
from vitfit.images.preprocess import Pixels, normalise
from vitfit.images.windows import window_boxes
from vitfit.models.model import Model
from vitfit.training.augment import Transform, transformed, uniform_strengths
from vitfit.training.distributed import Distributed
from vitfit.training.examples import Examples
from vitfit.training.invariance import vet
from vitfit.training.loop import Objective, Plan, Run
from vitfit.training.rates import layered_groups
from vitfit.training.sampling import Batch
from vitfit.training.windows.crops import Frames, MarkedPixels, Point
from vitfit.training.windows.first_look import Looked, with_first_look
from vitfit.training.windows.guesses import are_guessed
from vitfit.training.windows.reading import false_alarms, read_frames
from vitfit.training.windows.scale import frame_cost
from vitfit.training.windows.screen import ScreenNetwork

_RATE_SCALE = 2.0
_ON_A_MARK, _ON_A_FALSE_ALARM, _FLIPPED = 0.85, 0.5, 0.8
"""Shares of the windows: of a marked frame, of a good frame, and of all."""
_COARSE, _COARSE_IF_SMALL = 0.2, 0.08
"""Shares of the windows. If every defect fits into a fine one, coarse ones have little to learn."""
_ZOOM, _STRETCH = 0.15, 0.07
_COVERED = 0.3
"""A patch belongs to a mark if it holds this share of as much of it as the best patch does."""
_FAINTEST = 0.03
_WORST_PATCHES = 2
_MINED = 256
_LOOKED_AT = 12
_SCREEN_RATE, _SCREEN_WEIGHT = 6e-3, 0.02
"""Adam ignores the weight. It only keeps the screen out of the clipping of gradients."""
_MINING_SHARE, _VETTING_SHARE = 0.12, 0.006
"""The windows that a round reads, for each window that the whole run learns from."""
_FLIPS = Transform.MIRROR | Transform.UPEND
_LEFT_OUT = -1e4


@dataclass(frozen=True)
class Phase:
    """What one run of the loop learns from."""

    frames: Frames
    weights: Sequence[float]
    """A frame that has a weight and no marks is good."""
    rounds_at: tuple[float, ...]
    """The fractions of the run at which flips are vetted and, once there are any, alarms mined."""
    share: float
    """Its share of the training that is still to come."""
    rate: float = 1.0
    vetted_on: Examples | None = None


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
    windows_read: Tensor
    """By the encoder, in the mean frame of the last mining."""

    def __init__(
        self,
        model: Model,
        screen: ScreenNetwork,
        *,
        augmented: bool,
        exclusive: bool,
        max_drop: float,
        owed: Callable[[float], float],
        distributed: Distributed,
    ) -> None:
        """`owed` gives the seconds that later work will overrun by, from `windows_read`."""
        super().__init__()
        self.model, self.network, self.screen = model, model.module, screen
        self.augmented, self.exclusive, self.max_drop = augmented, exclusive, max_drop
        self.owed, self.distributed = owed, distributed
        self.labels = labels = model.contract.labels
        # Where no image is good, the background is one more class, with no evidence of its own.
        normal, count = model.contract.normal, len(labels) + (model.contract.normal is None)
        self.normal = labels.index(normal) if normal else len(labels)
        self.register_buffer("mined", torch.full((_MINED, 4), -1.0))
        self.register_buffer("harmless", torch.zeros(count, count, dtype=torch.uint8))
        self.register_buffer("rounds", torch.zeros(()))
        self.register_buffer("windows_read", torch.zeros(()))

    def begin(self, phase: Phase) -> None:
        self.phase, self.frames = phase, phase.frames
        self.classes = [[self.labels.index(m.label) for m in marks] for marks in self.frames.marks]
        self.rarity = 1 / np.bincount([each for own in self.classes for each in own]).clip(min=1)
        self.rounds.zero_()
        contract, given = self.model.contract, [m for own in self.frames.marks for m in own]
        sides = [math.inf if are_guessed([m]) else max(m.box.height, m.box.width) for m in given]
        fitting = np.less(
            sides, min(contract.size) / 2 / (contract.windows.scale if contract.windows else 1)
        )
        self.coarse = _COARSE_IF_SMALL if fitting.sum() > 0.98 * len(sides) else _COARSE

    def looked_at(self, among: Iterable[int], count: int) -> Looked:
        """Scores for up to that many of these frames with marks, and a few good ones."""
        paths, marks = self.frames.paths, self.frames.marks
        order = np.random.default_rng(0).permutation([*among]).tolist()
        marked, good = ([at for at in order if bool(marks[at]) == side] for side in (True, False))
        chosen = marked[:count] + good[: max(count // 4, 4)] if self.max_drop else []
        frames = [(paths[index], marks[index]) for index in chosen]
        return Looked.at(frames, self.model, self.screen.graph(), self.distributed.device)

    def looking_twice(self, threshold: float | None) -> Model:
        return with_first_look(self.model, self.screen.graph(), threshold, self.max_drop)

    def parameter_groups(self) -> list[dict[str, Any]]:
        screen = {"params": self.screen.parameters(), "lr": _SCREEN_RATE * self.phase.rate}
        return [*layered_groups(self.model, scale=_RATE_SCALE * self.phase.rate), screen]

    def seconds_owed(self) -> float:
        return self.phase.share * self.owed(float(self.windows_read))

    def before_step(self, plan: Plan, run: Run) -> bool:
        done, (due, vetted_on) = int(self.rounds), (self.phase.rounds_at, self.phase.vetted_on)
        if done == len(due) or run.fraction < due[done]:
            return False
        self.rounds += 1
        windows = plan.batch_size * run.steps / run.fraction
        if vetted_on and (count := int(_VETTING_SHARE * windows)) >= 8:
            found = vet(self.network, vetted_on, max(count, 24), self.distributed, _FLIPS)[0]
            if len(found) == self.normal:  # What keeps two defects apart keeps each visible.
                visible = np.bitwise_or.reduce(found)
                found = np.block([[found, visible[:, None]], [visible, np.zeros(1, np.uint8)]])
            self.harmless.copy_(torch.from_numpy(found))
        if done or self.windows_read:
            self._mine(_MINING_SHARE * windows, [plan.seed, done])
        return True

    def prepare(self, batch: Batch) -> Batch:
        examples = list(map(self._example, batch.indices, batch.generators))
        marks = [(at, *mark) for at, each in enumerate(examples) for mark in each.marked]
        pixels = np.stack([each.pixels for each in examples])
        arrays = (
            normalise(pixels, self.model.contract),
            pixels if self.screen.channels > 1 else pixels[..., :1].copy(),
            np.stack([each.clean for each in examples]),
            np.stack([each.compared for each in examples]),
            np.array([mark[:2] for mark in marks], np.int64).reshape(-1, 2),
            np.array([mark[2] for mark in marks], bool).reshape(-1, len(examples[0].clean)),
        )
        return replace(batch, tensors=tuple(map(torch.from_numpy, arrays)))

    def forward(self, batch: Batch) -> Tensor:
        pixels, raw, clean, compared, marks, patches = batch.tensors
        evidence = self.model.read(pixels)["heatmap"].float().flatten(2)
        evidence = functional.pad(evidence, (0, 0, 0, len(self.harmless) - evidence.shape[1]))
        is_normal = (torch.arange(evidence.shape[1], device=self.device) == self.normal)[:, None]
        evidence = torch.where(is_normal, evidence.detach(), evidence)

        def among(logits: Tensor, kept: Tensor) -> Tensor:
            return logits.masked_fill(~kept[..., None], _LEFT_OUT)

        alarms = -among(evidence, compared[:, self.normal]).log_softmax(1)[:, self.normal]
        windows, labels = marks.T
        rivals, each = among(evidence[windows], compared[windows, labels]), range(len(labels))
        misses = -rivals.log_softmax(dim=1)[each, labels]
        if not self.exclusive:  # Each label is decided alone, so the others must stay below normal.
            others = among(rivals, ~functional.one_hot(labels, rivals.shape[1]).bool())
            misses = misses - others.log_softmax(dim=1)[:, self.normal] / 2

        cells = functional.adaptive_max_pool2d(self.screen(raw).float(), self.grid).flatten(1)
        loss = partial(_loss, clean=clean, windows=windows, patches=patches)
        screened = loss(functional.softplus(cells), functional.softplus(-cells[windows]))
        return loss(alarms, misses) + _SCREEN_WEIGHT * screened

    @property
    def grid(self) -> Grid:
        assert self.model.contract.grid, "windows are read by plain transformers"
        return self.model.contract.grid

    def _mine(self, windows: float, seed: Sequence[int]) -> None:
        """Read frames for that many windows, and keep the strongest third of their false alarms.

        Marked frames count too, since what comes with a defect, such as grime, shows only there.
        """
        known = [
            index
            for index, (weight, marks) in enumerate(
                zip(self.phase.weights, self.frames.marks, strict=True)
            )
            if weight and not are_guessed(marks)
        ]
        chosen = np.random.default_rng(seed).permutation(known).tolist()
        looked = self.looked_at(np.flatnonzero(self.phase.weights).tolist(), _LOOKED_AT)
        model = self.looking_twice(looked.threshold(self.max_drop))
        paths = [self.frames.paths[index] for index in chosen]
        alarms, counts = [], []
        with closing(read_frames(model, paths, self.device, "Mining false alarms")) as results:
            for index, result in zip(chosen, results, strict=True):
                found = false_alarms(result, self.frames.marks[index], model.contract)
                alarms += [(-evidence, index, *place) for evidence, *place in found]
                counts.append(len(result.views.boxes))
                windows -= frame_cost(
                    len(window_boxes(result.views.size, model.contract)), counts[-1]
                )
                if windows <= 0:
                    break
        alarms.sort()
        self.windows_read.fill_(float(np.mean(counts)))
        kept = np.array(alarms)[: int(np.clip(len(alarms) // 3, 8, _MINED // 2)), 1:]
        self.mined.copy_(torch.cat([torch.from_numpy(kept).to(self.mined), self.mined])[:_MINED])

    def _example(self, index: int, random: np.random.Generator) -> _Example:
        around: Point | None = None
        level, mined = None, self.mined[self.mined[:, 0] >= 0]
        chance = _ON_A_FALSE_ALARM * (
            not self.classes[index] if self.model.contract.normal else 0.2
        )
        if len(mined) and chance and random.random() < chance:
            image, at, down, across = mined[random.integers(len(mined))].tolist()
            index, level, around = int(image), int(at), (down, across)
        pyramid, classes = self.frames.pyramid(index), self.classes[index]
        guessed = are_guessed(self.frames.marks[index])
        if classes and not around and (guessed or random.random() < _ON_A_MARK):
            chances = self.rarity[classes] / self.rarity[classes].sum()
            mark = random.choice(len(classes), p=chances)
            around = self.frames.point_on(index, mark, random)
            level = self.frames.level_of(index, self.frames.marks[index][mark]) if guessed else None
        if level is None:
            level = int(random.integers(1, len(pyramid))) if random.random() < self.coarse else 0
        zoom = np.exp(random.uniform(-_ZOOM, _ZOOM) + random.uniform(-_STRETCH, _STRETCH, 2))
        zooms = zoom.tolist() if self.augmented else (1, 1)
        crop = self.frames.crop(pyramid[level], around, zooms, random)
        example = self._labelled(crop, classes, random)
        # Nothing says where a defect that was guessed ends.
        return example._replace(clean=example.clean & (not guessed))

    def _labelled(
        self, crop: MarkedPixels, classes: list[int], random: np.random.Generator
    ) -> _Example:
        harmless, (pixels, owners) = self.harmless.cpu().numpy(), crop
        shown = np.flatnonzero(np.bincount(owners.ravel())[1:]).tolist()
        flips = int(random.integers(_FLIPS + 1)) * (random.random() < _FLIPPED)
        flips &= int(np.bitwise_or.reduce(harmless[self.normal]))
        for mark in shown:
            flips &= int(harmless[self.normal, classes[mark]])
        if self.augmented:
            strengths = uniform_strengths(random)
            pixels = transformed(pixels, Transform(flips) | Transform.TONE, strengths)
            owners = transformed(owners, Transform(flips), strengths)

        (rows, columns), marked = self.grid, []
        cells = owners.reshape(rows, -1, columns, owners.shape[1] // columns)
        for mark in shown:
            cover = (cells == mark + 1).mean(axis=(1, 3)).ravel()
            if cover.max() >= _FAINTEST:
                marked.append((classes[mark], cover >= _COVERED * cover.max()))
        compared = (harmless & flips == flips) | np.eye(len(harmless), dtype=bool)
        return _Example(pixels, ~cells.any(axis=(1, 3)).ravel(), marked, compared)


def _loss(
    alarms: Tensor, misses: Tensor, clean: Tensor, windows: Tensor, patches: Tensor
) -> Tensor:
    """From each patch's loss were it clean, and for each mark each patch's loss were it marked.

    `windows` holds the window of each mark, and `patches` its patches.
    """
    alarms = alarms * clean
    usual = alarms.sum(dim=1) / clean.sum(dim=1).clamp(min=1)
    worst = alarms.topk(min(_WORST_PATCHES, alarms.shape[1]), dim=1).values.mean(dim=1)
    # A mark is drawn loosely, so its best patch counts as much as all the others.
    mean = (misses * patches).sum(dim=1) / patches.sum(dim=1)
    best = misses.masked_fill(~patches, math.inf).amin(dim=1)
    crowding = windows.bincount(minlength=len(clean))[windows].sqrt()
    return ((usual + worst / 2).sum() + ((mean + best) / 2 / crowding).sum()) / len(clean)
