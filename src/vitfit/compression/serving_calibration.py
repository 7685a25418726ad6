"""Temperature, thresholds and familiarity, fitted on the file that will be served.

Merging and int8 move a model's probabilities, so what was fitted on its weights no longer holds.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from vitfit.bundle import FIRST_LOOK
from vitfit.compression.config import Images, SearchConfig, paths_of
from vitfit.compression.estimator import sample_of
from vitfit.data.dataset import UNKNOWN, Dataset
from vitfit.familiarity import Familiarity, describe
from vitfit.models.model import Model
from vitfit.pipeline import Pipeline
from vitfit.progress import track
from vitfit.runtime import ONNX, PYTORCH, Floats
from vitfit.runtimes.onnx.int8 import constant
from vitfit.runtimes.onnx.screen import OnnxScreen
from vitfit.task import Calibration, task_of
from vitfit.tasks.thresholds import no_higher
from vitfit.training.record import learned_validation

_FEW_FRAMES, _GLANCE = 32, 8
_FAMILIAR = 100
"""How many training images join the held-out ones in the familiarity check."""


def open_graph(graph: bytes, model: Model) -> Pipeline:
    screen = OnnxScreen(model.attachments[FIRST_LOOK]) if model.contract.first_look else None
    return Pipeline(ONNX.open(lambda _: graph, model.manifest), screen=screen)


def glancing(model: Model) -> Model:
    """Reading only a frame's best few windows, which is enough to compare two files' numbers."""
    look = model.contract.first_look
    return model.looking(look.changed(most=min(look.most or _GLANCE, _GLANCE))) if look else model


def passes_needed(model: Model, config: SearchConfig) -> int:
    """The most images that `calibrated` will run, and zero if there is nothing to calibrate."""
    trained = any(step.action == "train" for step in model.history)
    if model.head == "none" or not (trained or model.contract.thresholds):
        return 0
    familiar = 0 if model.contract.windows else min(len(config.learn_from), _FAMILIAR)
    return 2 * len(_to_calibrate_on(model, config)) + familiar


def _to_calibrate_on(model: Model, config: SearchConfig) -> Images:
    """Frames of windows are slow to read, and without a threshold a few will do."""
    few = model.contract.windows and not (model.contract.thresholds or config.min_recall)
    return sample_of(config.held_out, _FEW_FRAMES) if few else config.held_out


def calibrated(
    model: Model, graph: bytes, reference: bytes | None, config: SearchConfig
) -> tuple[Model, bytes]:
    """`graph` with the confidence of the float `reference`, and the model that goes with it.

    `reference` is None if `graph` computes the same as the weights.
    """
    contract, task = model.contract, task_of(model.contract)
    held_out = _to_calibrate_on(model, config)
    reader = model if contract.thresholds or config.min_recall else glancing(model)
    logits, embeddings, descriptions = _read(graph, reader, held_out)
    expected = _read(reference, reader, held_out)[0] if reference else logits
    if isinstance(held_out, Dataset):
        truth = task.scoring.targets(held_out, contract.labels)
    else:
        truth = task.decision.decide(expected, contract)
    known = truth.reshape(len(truth), -1)[:, 0] != UNKNOWN
    logits, expected, truth = logits[known], expected[known], truth[known]
    if reference:
        calibration = task.calibration.match(logits, expected, truth, contract)
        graph, logits = _with_calibration(graph, calibration), calibration.applied(logits)
    fitted = task.calibration.with_thresholds(contract, logits, truth, config.min_recall)
    if not isinstance(held_out, Dataset) or learned_validation(model):
        fitted = no_higher(fitted, contract)

    familiarity = model.attachments.get(PYTORCH.familiarity_file)
    if familiarity and reference:
        few = sample_of(config.learn_from, _FAMILIAR * (2 if contract.windows else 1))
        _, more_embeddings, more_descriptions = _read(graph, model.without_windows(), few)
        whole = Familiarity.fit(
            np.concatenate([embeddings, more_embeddings]),
            np.concatenate([descriptions, more_descriptions]),
            [*_groups(held_out), *_groups(few)],
        )
        old = Familiarity.from_bytes(familiarity)
        familiarity = replace(whole, windows=old.windows, largest=old.largest).to_bytes()
    added = {ONNX.familiarity_file: familiarity} if familiarity else {}
    return replace(model, contract=fitted, attachments=model.attachments | added), graph


def _groups(images: Images) -> Sequence[str]:
    return images.groups if isinstance(images, Dataset) else [*map(str, images)]


def _read(graph: bytes, model: Model, images: Images) -> list[Floats]:
    """Three arrays with a row for each image: logits, embeddings and descriptions."""
    results = open_graph(graph, model).read_all(paths_of(images))
    rows = [
        (each.logits, each.embedding, describe(each.views.pixels[0]))
        for each in track(results, "Calibrating the serving file", len(images))
    ]
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _with_calibration(content: bytes, calibration: Calibration) -> bytes:
    model = onnx.load_from_string(content)
    graph = model.graph
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = ["uncalibrated" if name == "logits" else name for name in names]
    temperature = constant(graph, "serving_temperature", np.float32(calibration.temperature))
    shifts = constant(graph, "serving_shifts", calibration.shifts)
    graph.node.append(helper.make_node("Div", ["uncalibrated", temperature], ["cooled"]))
    graph.node.append(helper.make_node("Add", ["cooled", shifts], ["logits"]))
    written: bytes = model.SerializeToString()
    return written
