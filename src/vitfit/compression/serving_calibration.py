"""Temperature, thresholds and familiarity, fitted on the file that will be served.

Merging and int8 move a model's probabilities, so what was fitted on its weights no longer holds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from vitfit.data.dataset import UNKNOWN, Dataset
from vitfit.familiarity import Familiarity, describe
from vitfit.models.model import Model
from vitfit.pipeline import Pipeline
from vitfit.progress import track
from vitfit.runtime import ONNX, PYTORCH, Floats
from vitfit.runtimes.onnx.int8 import constant
from vitfit.task import Calibration, task_of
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
    contract, task = model.contract, task_of(model.contract)
    logits, embeddings, descriptions = _read(graph, model, held_out)
    expected = _read(reference, model, held_out)[0] if reference else logits
    labelled = isinstance(held_out, Dataset)
    if isinstance(held_out, Dataset):
        truth = task.scoring.targets(held_out, contract.labels)
    else:
        truth = task.decision.decide(expected, contract)
    known = truth != UNKNOWN
    if reference:
        calibration = task.calibration.match(logits[known], expected[known], truth[known])
        graph, logits = _with_calibration(graph, calibration), calibration.applied(logits)
    fitted = task.calibration.with_thresholds(contract, logits[known], truth[known], min_recall)
    if not labelled:  # The reference's answers leave out what it misses, so they may not raise one.
        lowest = {name: min(x, fitted.thresholds[name]) for name, x in contract.thresholds.items()}
        fitted = contract.changed(thresholds=lowest)

    attachments = dict(model.attachments)
    if PYTORCH.familiarity_file in attachments and reference is None:
        attachments[ONNX.familiarity_file] = attachments[PYTORCH.familiarity_file]
    elif PYTORCH.familiarity_file in attachments:
        if isinstance(learn_from, Dataset):
            few: Images = learn_from.subset(balanced_sample(learn_from.labels, _FAMILIAR))
        else:
            few = learn_from[:_FAMILIAR]
        _, more_embeddings, more_descriptions = _read(graph, model, few)
        attachments[ONNX.familiarity_file] = Familiarity.fit(
            np.concatenate([embeddings, more_embeddings]),
            np.concatenate([descriptions, more_descriptions]),
            [*_groups(held_out), *_groups(few)],
        ).to_bytes()
    return replace(model, contract=fitted, attachments=attachments), graph


def _groups(images: Images) -> Sequence[str]:
    return images.groups if isinstance(images, Dataset) else [*map(str, images)]


def _read(graph: bytes, model: Model, images: Images) -> tuple[Floats, Floats, Floats]:
    """Each image's logits, embedding and description."""
    pipeline = Pipeline(ONNX.open(lambda _: graph, model.manifest))
    paths = images.paths if isinstance(images, Dataset) else images
    rows = [
        (
            result.outputs["logits"][0],
            result.outputs["embedding"][0],
            describe(result.views.pixels[0]),
        )
        for result in track(pipeline.read_all(paths), "Calibrating the serving file", len(paths))
    ]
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
