"""Whether new images have drifted from a reference, which of them, and at what cost.

Drift must be both beyond chance and large: with enough images any two sets differ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vitfit.contract import Record
from vitfit.data.dataset import UNKNOWN
from vitfit.evaluation.appearance import NOTICEABLE
from vitfit.evaluation.intervals import Codes, Estimate, Sample, codes
from vitfit.evaluation.novelty import excess_p_value, novelty
from vitfit.evaluation.shifts import arrangements, likely_objects, shift_p_values
from vitfit.evaluation.slices import Columns, slices
from vitfit.runtime import Floats

_ALPHA = 0.01
"""The chance of a false alarm among all the shifts, and again among all the sources."""
_LARGE_EMBEDDING_SHIFT, _LARGE_SHIFT = 0.5, 0.8
_MANY_UNFAMILIAR = 0.25
_MOST_COMPARED = 2000
_EXAMPLES = 4


@dataclass(frozen=True)
class Observed:
    """The first four fields have an entry for each image, and the rest one for each decision."""

    paths: Sequence[Path]
    groups: Sequence[str]
    embeddings: Floats
    appearances: Floats
    truth: Codes
    """UNKNOWN where there is no label, or one that the model lacks."""
    predicted: Codes
    images: Codes | None = None
    """The image that each decision is about, unless there is one for each."""

    @property
    def decided(self) -> Codes:
        return np.arange(len(self.truth)) if self.images is None else self.images


class Shift(Record):
    name: str
    reference: float | None
    new: float | None
    """The two means; None for the embedding."""
    effect: float
    """The distance between the means, over the images' spread."""
    p_value: float
    drifted: bool


class SourceDrift(Record):
    """The new images that share a camera, a folder or a value of some column."""

    column: str
    value: str
    images: int
    unfamiliar: float
    """The share that is unlike anything usual in the reference."""
    drifted: bool
    differs_in: tuple[str, ...]
    examples: tuple[Path, ...]
    """The least familiar first."""
    accuracy: Estimate | None
    loss: Estimate | None
    """The reference's balanced accuracy minus this one, on the classes that both hold."""


class Audit(Record):
    drifted: bool
    too_small: bool
    """So few images or objects that no shift could be told from chance."""
    reference_images: int
    reference_accuracy: Estimate | None
    reference_examples: tuple[Path, ...]
    shifts: tuple[Shift, ...]
    overall: SourceDrift
    sources: tuple[SourceDrift, ...]


def find_drift(reference: Observed, new: Observed, columns: Columns, seed: int = 0) -> Audit:
    """`columns` describe the new images."""
    pool = _Pool(reference, new, seed)
    shifts = pool.shifts()
    everything = np.arange(len(new.paths))
    members = list(slices(columns, everything))
    alpha = _ALPHA / (len(members) + 1)
    overall = pool.source("images", "all", everything, alpha)
    sources = [pool.source(*each, alpha) for each in members]
    findings: list[Shift | SourceDrift] = [*shifts, overall, *sources]
    drifted = any(finding.drifted for finding in findings)
    typical = np.argsort(pool.novelty[: pool.first_new])[: (pool.first_new + 1) // 2]
    return Audit(
        drifted=drifted,
        too_small=not drifted and arrangements(pool.sides, pool.objects) < math.log(2 / _ALPHA),
        reference_images=pool.first_new,
        reference_accuracy=pool.accuracy(pool.images < pool.first_new),
        reference_examples=tuple(
            reference.paths[part[0]] for part in np.array_split(typical, _EXAMPLES) if len(part)
        ),
        shifts=shifts,
        overall=overall.changed(drifted=drifted),
        sources=tuple(sorted(sources, key=lambda source: (not source.drifted, -source.unfamiliar))),
    )


class _Pool:
    """The reference's images followed by the new ones."""

    def __init__(self, reference: Observed, new: Observed, seed: int) -> None:
        self.new_paths, self.first_new, self.seed = new.paths, len(reference.paths), seed
        self.groups: Codes = codes([*reference.groups, *new.groups])
        is_new = np.arange(len(self.groups)) >= self.first_new
        self.images = np.concatenate([reference.decided, self.first_new + new.decided])
        self.truth = np.concatenate([reference.truth, new.truth])
        self.correct = self.truth == np.concatenate([reference.predicted, new.predicted])
        self.appearances = np.concatenate([reference.appearances, new.appearances])

        # Both scales come from the pool, so that they are the same however it is divided.
        embeddings = np.concatenate([reference.embeddings, new.embeddings])
        spread = embeddings.std(axis=0)
        self.embeddings = embeddings / (spread + 0.1 * spread.mean() + 1e-6)
        self.noticeable = np.array(list(NOTICEABLE.values()), np.float32)
        self.looks = self.appearances / np.maximum(self.appearances.std(axis=0), self.noticeable)

        random = np.random.default_rng(seed)
        self.anchors = random.permutation(self.first_new)[:_MOST_COMPARED]
        self.sampled = self.first_new + random.permutation(len(new.paths))[:_MOST_COMPARED]
        compared = (self.anchors, self.sampled)
        self.sides = is_new[np.concatenate(compared)]
        self.objects = np.concatenate(
            [likely_objects(self.embeddings[side], self.groups[side]) for side in compared]
        )
        self.novelty = np.maximum(
            novelty(self.embeddings, self.groups, self.anchors, least=0.1),
            novelty(self.looks, self.groups, self.anchors, least=1.0),
        )

    def shifts(self) -> tuple[Shift, ...]:
        old, new = self.anchors, self.sampled
        both = np.concatenate([old, new])
        measures = [self.embeddings[both], *self.looks[both].T[..., None]]
        p_values = shift_p_values(measures, self.sides, self.objects, self.seed)
        before, after = self.embeddings[old], self.embeddings[new]
        spread = math.sqrt((before.var(axis=0) + after.var(axis=0)).sum() / 2)
        moved = float(np.linalg.norm(after.mean(axis=0) - before.mean(axis=0))) / max(spread, 0.1)
        names = ["embedding", *NOTICEABLE]
        effects = [moved, *self._effects(new).tolist()]
        floors = [_LARGE_EMBEDDING_SHIFT] + [_LARGE_SHIFT] * len(NOTICEABLE)
        means = [[None, *self.appearances[side].mean(axis=0).tolist()] for side in (old, new)]
        return tuple(
            Shift(
                name=name,
                reference=means[0][at],
                new=means[1][at],
                effect=effects[at],
                p_value=p_values[at],
                drifted=bool(p_values[at] <= _ALPHA and abs(effects[at]) >= floors[at]),
            )
            for at, name in enumerate(names)
        )

    def source(self, column: str, value: str, members: Codes, alpha: float) -> SourceDrift:
        """A source is judged by its images one at a time, not by its mean.

        One camera of several differs from the reference's mean even when nothing has changed.
        """
        at, odd = members + self.first_new, self.novelty > 1
        share, rows = float(odd[at].mean()), np.isin(self.images, at)
        drifted = share >= _MANY_UNFAMILIAR and alpha >= excess_p_value(
            odd[at], self.groups[at], odd[self.anchors], self.groups[self.anchors]
        )
        effects = dict(zip(NOTICEABLE, self._effects(at).tolist(), strict=True))
        largest = sorted(effects, key=lambda name: -abs(effects[name]))[:3]
        return SourceDrift(
            column=column,
            value=value,
            images=len(at),
            unfamiliar=share,
            drifted=drifted,
            differs_in=tuple(
                f"{'higher' if effects[name] > 0 else 'lower'} {name}"
                for name in largest
                if abs(effects[name]) >= _LARGE_SHIFT
            ),
            examples=tuple(
                self.new_paths[index]
                for index in members[np.argsort(-self.novelty[at])[:_EXAMPLES]]
            ),
            accuracy=self.accuracy(rows),
            loss=self._loss(rows),
        )

    def accuracy(self, rows: NDArray[np.bool_]) -> Estimate | None:
        rows = rows & (self.truth != UNKNOWN)
        if not rows.any():
            return None
        images = self.images[rows]
        return Sample(self.truth[rows], self.groups[images], images).accuracy(self.correct[rows])

    def _effects(self, at: Codes) -> Floats:
        old, new = self.appearances[self.anchors], self.appearances[at]
        spread = np.sqrt((old.var(axis=0) + new.var(axis=0)) / 2)
        effects: Floats = (new.mean(axis=0) - old.mean(axis=0)) / np.maximum(
            spread, self.noticeable
        )
        return effects

    def _loss(self, rows: NDArray[np.bool_]) -> Estimate | None:
        old = (self.images < self.first_new) & np.isin(self.truth, self.truth[rows])
        before = self.accuracy(old)
        after = self.accuracy(rows & np.isin(self.truth, self.truth[old]))
        if before is None or after is None:
            return None
        # The two intervals' arms add as independent errors do.
        value = before.value - after.value
        return after.changed(
            value=value,
            low=value - math.hypot(before.value - before.low, after.high - after.value),
            high=value + math.hypot(before.high - before.value, after.value - after.low),
            too_small=before.too_small or after.too_small,
        )
