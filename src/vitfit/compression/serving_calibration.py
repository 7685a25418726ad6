"""Temperature, thresholds and familiarity, fitted on the file that will be served.

Merging and int8 move a model's probabilities, so what was fitted on its weights no longer holds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from vitfit.data.dataset import Dataset
from vitfit.evaluation.metrics import class_weights
from vitfit.evaluation.scores import UNKNOWN, match_classes
from vitfit.familiarity import FAMILIARITY, Familiarity, describe
from vitfit.images.preprocess import Pixels, load_pixels, normalise
from vitfit.images.stream import read_all
from vitfit.models.model import Model
from vitfit.runtime import Floats
from vitfit.runtimes.onnx.int8 import constant
from vitfit.runtimes.onnx.session import GRAPH_FAMILIARITY, OnnxSession
from vitfit.tasks.classify.calibration import Calibration, matched, with_thresholds
from vitfit.tasks.classify.decision import decide, softmax
from vitfit.training.examples import balanced_sample

Images = Dataset | Sequence[Path]

_FAMILIAR = 100


def needs_calibration(model: Model) -> bool:
    trained = any(step.action == "train" for step in model.history)
    return model.head != "none" and (trained or bool(model.contract.thresholds))


def passes_needed(held_out: Images, learn_from: Images) -> int:
    return 2 * len(held_out) + min(len(learn_from), _FAMILIAR)


def calibrated(
    model: Model,
    graph: bytes,
    reference: bytes | None,
    held_out: Images,
    learn_from: Images,
    min_recall: Mapping[str, float],
) -> tuple[Model, bytes]:
    """`graph` with the confidence of the float `reference`, and the model that goes with it."""
    contract = model.contract
    logits, embeddings, descriptions = _read(graph, model, held_out)
    expected = _read(reference, model, held_out)[0] if reference else logits
    labelled = isinstance(held_out, Dataset)
    if isinstance(held_out, Dataset):
        truth = match_classes(held_out, contract.labels)
    else:
        truth = decide(softmax(expected), contract)
    known = truth != UNKNOWN
    if reference:
        calibration = matched(logits[known], expected[known], class_weights(truth[known]))
        graph, logits = _with_calibration(graph, calibration), calibration.applied(logits)
    fitted = with_thresholds(contract, softmax(logits[known]), truth[known], min_recall)
    if not labelled:  # The reference's answers leave out what it misses, so they may not raise one.
        lowest = {name: min(x, fitted.thresholds[name]) for name, x in contract.thresholds.items()}
        fitted = contract.changed(thresholds=lowest)

    attachments = dict(model.attachments)
    if FAMILIARITY in attachments and reference is None:
        attachments[GRAPH_FAMILIARITY] = attachments[FAMILIARITY]
    elif FAMILIARITY in attachments:
        if isinstance(learn_from, Dataset):
            few: Images = learn_from.subset(balanced_sample(learn_from.labels, _FAMILIAR))
        else:
            few = learn_from[:_FAMILIAR]
        _, more_embeddings, more_descriptions = _read(graph, model, few)
        attachments[GRAPH_FAMILIARITY] = Familiarity.fit(
            np.concatenate([embeddings, more_embeddings]),
            np.concatenate([descriptions, more_descriptions]),
            [*_groups(held_out), *_groups(few)],
        ).to_bytes()
    return replace(model, contract=fitted, attachments=attachments), graph


def _groups(images: Images) -> Sequence[str]:
    return images.groups if isinstance(images, Dataset) else [*map(str, images)]


def _read(graph: bytes, model: Model, images: Images) -> tuple[Floats, Floats, Floats]:
    """Each image's logits, embedding and description."""
    session = OnnxSession(graph, model.contract, threads=1)

    def read(path: Path) -> tuple[Floats, Floats, Floats]:
        pixels: Pixels = load_pixels(path, model.contract)
        outputs = session.run(normalise(pixels[None], model.contract))
        assert outputs.logits is not None, "only a classifier is calibrated"
        return outputs.logits[0], outputs.embedding[0], describe(pixels)

    paths = images.paths if isinstance(images, Dataset) else images
    rows = read_all(read, paths, "Calibrating the serving file")
    logits, embeddings, descriptions = map(np.stack, zip(*rows, strict=True))
    return logits, embeddings, descriptions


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
