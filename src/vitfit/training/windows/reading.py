"""Reading whole frames, as serving does, with a model that is still learning."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from vitfit.contract import Contract
from vitfit.data.dataset import Dataset
from vitfit.data.marks import Mark, find_marks
from vitfit.evaluation.localisation import read_painted
from vitfit.images.preprocess import decode
from vitfit.images.stream import read_all
from vitfit.images.views import views_of
from vitfit.models.model import Model
from vitfit.pipeline import Pipeline, Prepared, Result
from vitfit.progress import track
from vitfit.regions import shown_classes
from vitfit.runtime import PYTORCH, Floats, Outputs
from vitfit.training.examples import reading

_ALARMS_A_FRAME = 2


@dataclass
class _LearningSession:
    model: Model
    device: torch.device
    contract: Contract
    runtime = PYTORCH
    engine = "torch"
    batch_size = 1

    def single_threaded(self) -> Self:
        return self

    def run(self, batch: Floats) -> Outputs:
        outputs = self.model.read(torch.from_numpy(batch).to(self.device))
        return {name: tensor.float().cpu().numpy() for name, tensor in outputs.items()}


def read_frames(
    model: Model, paths: Sequence[Path], device: torch.device, description: str
) -> Iterator[Result]:
    contract = model.contract
    pipeline = Pipeline(_LearningSession(model, device, contract))
    frames = read_all(lambda path: views_of(decode(path, contract), contract), paths, description)
    with reading(model.module, device):
        for views in frames:
            yield from pipeline.run([Prepared(views)])


def painted_logits(model: Model, dataset: Dataset, device: torch.device) -> list[Floats]:
    """Of each marked image whose marks can be painted out, once they are."""
    pipeline = Pipeline(_LearningSession(model, device, model.contract))
    marked = [pair for pair in zip(dataset.paths, find_marks(dataset), strict=True) if pair[1]]
    with reading(model.module, device):
        results = (read_painted(pipeline, *pair) for pair in track(marked, "Painting", len(marked)))
        return [each.logits for each in results if each and each.logits is not None]


def false_alarms(
    result: Result, marks: Sequence[Mark], contract: Contract
) -> Iterator[tuple[float, int, float, float]]:
    """The most defective-looking patches away from any mark: evidence, level, down and across."""
    evidence = result.outputs["heatmap"][:, shown_classes(result.answered(), contract)].max(axis=1)
    for cells, box in zip(evidence, result.views.boxes, strict=True):
        (height, width), (rows, columns) = result.views.size, cells.shape
        for left, top, right, bottom in (mark.box for mark in marks):
            down = _beside(top / height, bottom / height, box.top, box.height, rows)
            across = _beside(left / width, right / width, box.left, box.width, columns)
            cells[down, across] = -np.inf
    boxes = result.views.boxes
    heights = sorted({round(box.height, 6) for box in boxes})
    for view in np.argsort(-evidence.max(axis=(1, 2)))[:_ALARMS_A_FRAME]:
        cells, box = evidence[view], boxes[view]
        down, across = (np.array(np.unravel_index(cells.argmax(), cells.shape)) + 0.5) / cells.shape
        level = heights.index(round(box.height, 6))
        yield cells.max(), level, box.top + down * box.height, box.left + across * box.width


def _beside(start: float, stop: float, origin: float, length: float, cells: int) -> slice:
    """The cells of a window that a stretch touches, and one more on each side."""
    first, last = (math.floor((edge - origin) / length * cells) for edge in (start, stop))
    return slice(max(first - 1, 0), max(last + 2, 0))
