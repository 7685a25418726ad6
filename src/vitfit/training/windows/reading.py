"""Reading whole frames, as serving does, with a model that is still learning."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from vitfit.bundle import FIRST_LOOK
from vitfit.contract import Contract
from vitfit.data.dataset import Dataset
from vitfit.data.marks import Mark, find_marks
from vitfit.evaluation.localisation import prepare_painted
from vitfit.familiarity import describe
from vitfit.images.stream import read_all
from vitfit.images.windows import levels
from vitfit.models.model import Model
from vitfit.pipeline import Pipeline, Result
from vitfit.runtime import PYTORCH, Floats, Outputs
from vitfit.runtimes.onnx.screen import OnnxScreen
from vitfit.training.examples import reading
from vitfit.training.finishing import Familiar

_ALARMS_A_FRAME = 2


@dataclass
class _LearningSession:
    model: Model
    device: torch.device
    contract: Contract
    runtime = PYTORCH
    engine = "torch"
    batch_size = 8

    def single_threaded(self) -> Self:
        return self

    def run(self, batch: Floats) -> Outputs:
        outputs = self.model.read(torch.from_numpy(batch).to(self.device))
        return {name: tensor.float().cpu().numpy() for name, tensor in outputs.items()}


def learning_pipeline(model: Model, device: torch.device) -> Pipeline:
    """To be run within `reading`."""
    first_look = model.contract.first_look
    screen = OnnxScreen(model.attachments[FIRST_LOOK], threads=1) if first_look else None
    return Pipeline(_LearningSession(model, device, model.contract), screen=screen)


def read_frames(
    model: Model, paths: Sequence[Path], device: torch.device, description: str
) -> Generator[Result, None, None]:
    pipeline = learning_pipeline(model, device)
    with reading(model.module, device):
        for prepared in read_all(pipeline.prepare, paths, description):
            yield from pipeline.run([prepared])


def read_logits(model: Model, dataset: Dataset, device: torch.device) -> tuple[Floats, Familiar]:
    """Each frame's logits, and what its whole view looks like."""
    results = read_frames(model, dataset.paths, device, "Validating")
    rows = [(each.logits, each.embedding, describe(each.views.pixels[0])) for each in results]
    logits, embeddings, descriptions = map(np.stack, zip(*rows, strict=True))
    return logits, Familiar(embeddings, descriptions, dataset.groups)


def defect_evidence(result: Result, contract: Contract, label: str | None = None) -> Floats:
    """Views x rows x columns: each patch's log-odds of that defect or of any, as it was trained."""
    evidence, labels = result.outputs["heatmap"], contract.labels
    shown = [
        at
        for at, name in enumerate(labels)
        if name == label or (not label and name != contract.normal)
    ]
    odds: Floats = evidence[:, shown].max(axis=1)
    return odds - evidence[:, labels.index(contract.normal)] if contract.normal else odds


def painted_logits(model: Model, dataset: Dataset, device: torch.device) -> Floats:
    """Of each marked image whose marks can be painted out, once they are."""
    pipeline = learning_pipeline(model, device)
    marked = [pair for pair in zip(dataset.paths, find_marks(dataset), strict=True) if pair[1]]
    painted = read_all(lambda pair: prepare_painted(pipeline, *pair), marked, "Painting")
    with reading(model.module, device):
        logits = [pipeline.run([each])[0].logits for each in painted if each]
    return np.array(logits, np.float32).reshape(-1, len(model.contract.labels))


def false_alarms(
    result: Result, marks: Sequence[Mark], contract: Contract
) -> Iterator[tuple[float, int, float, float]]:
    """The most defective-looking patches away from any mark: evidence, level, down and across."""
    evidence = defect_evidence(result, contract)
    for cells, box in zip(evidence, result.views.boxes, strict=True):
        (height, width), (rows, columns) = result.views.size, cells.shape
        for left, top, right, bottom in (mark.box for mark in marks):
            down = _beside(top / height, bottom / height, box.top, box.height, rows)
            across = _beside(left / width, right / width, box.left, box.width, columns)
            cells[down, across] = -np.inf
    boxes = result.views.boxes
    heights = np.array([level.height for level in levels(result.views.size, contract)])
    for view in np.argsort(-evidence.max(axis=(1, 2)))[:_ALARMS_A_FRAME]:
        cells, box = evidence[view], boxes[view]
        down, across = (np.array(np.unravel_index(cells.argmax(), cells.shape)) + 0.5) / cells.shape
        level = int(np.abs(heights * box.height - contract.size.height).argmin())
        yield cells.max(), level, box.top + down * box.height, box.left + across * box.width


def _beside(start: float, stop: float, origin: float, length: float, cells: int) -> slice:
    """The cells of a window that a stretch touches, and one more on each side."""
    first, last = (math.floor((edge - origin) / length * cells) for edge in (start, stop))
    return slice(max(first - 1, 0), max(last + 2, 0))
