"""Reading validation frames, and checking on them what the first look costs."""

import numpy as np
import torch

from vitfit.bundle import FIRST_LOOK
from vitfit.data.dataset import Dataset
from vitfit.evaluation.metrics import image_weights
from vitfit.familiarity import describe
from vitfit.first_look import window_scores
from vitfit.images.windows import WindowPixels
from vitfit.models.model import Model
from vitfit.runtime import Floats
from vitfit.runtimes.onnx.screen import OnnxScreen
from vitfit.task import Targets
from vitfit.training.finishing import Familiar
from vitfit.training.windows.calibration import margins
from vitfit.training.windows.reading import read_frames

_CLEAR_GAIN = 1.0
"""In log-odds. A window that gives less than this over those that were read changes nothing."""
_LEEWAY = 0.25


def read_logits(model: Model, dataset: Dataset, device: torch.device) -> tuple[Floats, Familiar]:
    """Each frame's logits, and what its whole view looks like."""
    results = read_frames(model, dataset.paths, device, "Validating")
    rows = [(each.logits, each.embedding, describe(each.views.pixels[0])) for each in results]
    logits, embeddings, descriptions = map(np.stack, zip(*rows, strict=True))
    return logits, Familiar(embeddings, descriptions, dataset.groups)


def further_drop(
    model: Model, dataset: Dataset, logits: Floats, targets: Targets, device: torch.device
) -> float:
    """How far the first look's threshold must fall for the held-out loss to be within its limit.

    Skipping windows can only lower a frame's score, so the defective frames that score least are
    read again in full. One is lost if a skipped window would have caught it.
    """
    contract, look = model.contract, model.contract.first_look
    good = np.array(dataset.labels) == contract.normal
    if look is None or good.all():
        return 0.0
    leads = margins(logits, contract)
    line = max(np.quantile(leads[good], 0.9), 0) if good.any() else 0
    doubtful = np.flatnonzero(~good & (leads < line)).tolist()
    screen, weights = OnnxScreen(model.attachments[FIRST_LOOK]), image_weights(targets)
    paths, lost = [dataset.paths[index] for index in doubtful], []
    results = read_frames(model.looking(None), paths, device, "Checking the first look")
    for index, result in zip(doubtful, results, strict=True):
        assert isinstance(result.views.pixels, WindowPixels), "the model reads windows"
        catching = margins(result.outputs["logits"], contract) > max(
            line, leads[index] + _CLEAR_GAIN
        )
        if catching.any():
            lost.append(
                (window_scores(screen, result.views.pixels)[catching].max(), weights[index])
            )
    lost.sort()
    allowed = np.cumsum([weight for _, weight in lost]) <= look.drop / 100
    needed = [float(score) for (score, _), spared in zip(lost, allowed, strict=True) if not spared]
    return max(look.threshold - needed[0] + _LEEWAY, 0) if needed else 0.0


def lowered(model: Model, drop: float) -> Model:
    look = model.contract.first_look
    return model.looking(look.changed(threshold=round(look.threshold - drop, 3))) if look else model
