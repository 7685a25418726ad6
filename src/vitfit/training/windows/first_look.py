"""The first look's threshold: low enough to pass the windows in which the encoder finds defects."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch

from vitfit.bundle import FIRST_LOOK
from vitfit.contract import FirstLook
from vitfit.data.marks import Mark
from vitfit.first_look import only, window_scores
from vitfit.images.preprocess import decode
from vitfit.images.stream import read_all
from vitfit.images.views import Views, views_of
from vitfit.images.windows import WindowPixels
from vitfit.models.model import Model
from vitfit.pipeline import Pipeline, Prepared
from vitfit.runtime import Floats
from vitfit.runtimes.onnx.screen import OnnxScreen
from vitfit.training.examples import reading
from vitfit.training.windows.reading import defect_evidence, learning_pipeline

_LEEWAY = 0.3
"""In log-odds."""
_CHEAP_SHARE = 0.05
"""The threshold always passes this share of good windows, which is cheap room for new defects."""
_MOST_MARKS, _MOST_TRIES = 8, 4
"""For a frame, and of the windows that touch one mark."""


@dataclass(frozen=True)
class Looked:
    """What the screen made of some frames."""

    needed: list[tuple[float, float]]
    """For each class that the encoder finds in a frame: the best score, and its share."""
    good: list[float]
    """The scores of the good frames' windows."""

    @classmethod
    def at(
        cls,
        frames: Sequence[tuple[Path, Sequence[Mark]]],
        model: Model,
        graph: bytes,
        device: torch.device,
    ) -> Self:
        screen, pipeline = OnnxScreen(graph, threads=1), learning_pipeline(model, device)

        def scored(frame: tuple[Path, Sequence[Mark]]) -> tuple[Views, Floats]:
            views = views_of(decode(frame[0], model.contract), model.contract)
            assert isinstance(views.pixels, WindowPixels), "the model reads windows"
            return views, window_scores(screen, views.pixels)

        needed, good = [], list[float]()
        with reading(model.module, device):
            looks = read_all(scored, frames, "Setting the first look")
            for (_, marks), (views, scores) in zip(frames, looks, strict=True):
                good += [] if marks else scores[1:].tolist()
                # Of a class's marks, the one that scores best is enough for the frame's answer.
                found = dict(sorted(_needed(pipeline, views, scores, marks[:_MOST_MARKS]))).values()
                needed += [(score, 1 / len(found)) for score in found]
        return cls(needed, good)

    def highest(self, drop: float) -> float:
        """The threshold that loses that many points, as defects are half of balanced accuracy."""
        if not self.needed:
            return math.inf
        scores, shares = np.array(sorted(self.needed)).T
        lost = np.cumsum(shares) <= min(2 * drop / 100, 0.5) * shares.sum()
        return float(scores[lost.sum()]) - _LEEWAY

    def threshold(self, drop: float, lower_by: float = 0.0) -> float | None:
        """None if the encoder has found no mark to go by."""
        cheap = np.quantile(self.good, 1 - _CHEAP_SHARE) if self.good else math.inf
        return round(float(min(self.highest(drop) - lower_by, cheap)), 3) if self.needed else None


def with_first_look(model: Model, graph: bytes, threshold: float | None, drop: float) -> Model:
    if threshold is None:
        return model
    model = model.looking(FirstLook(threshold=threshold, drop=drop))
    return replace(model, attachments={**model.attachments, FIRST_LOOK: graph})


def _needed(
    pipeline: Pipeline, views: Views, scores: Floats, marks: Sequence[Mark]
) -> Iterator[tuple[str, float]]:
    """For each mark, the highest score among the windows in which the encoder sees a defect."""
    (height, width), seen = views.size, dict[int, bool]()
    boxes = np.array(views.boxes) * (width, height, width, height)
    for mark in marks:
        touching = ((boxes[:, :2] < mark.box[2:]) & (boxes[:, 2:] > mark.box[:2])).all(axis=1)
        ranked = [view for view in np.argsort(-scores).tolist() if view and touching[view]]
        for view in ranked[:_MOST_TRIES]:
            if view not in seen:
                (result,) = pipeline.run([Prepared(only(views, [view]))])
                seen[view] = bool(defect_evidence(result, pipeline.contract).max() > 0)
            if seen[view]:
                yield mark.label, float(scores[view])
                break
