"""What `audit` compares, and its picture of examples."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL.Image import Image

from vitfit.data.attributes import automatic_columns, wanted_columns
from vitfit.data.dataset import UNKNOWN, Dataset, match_classes
from vitfit.data.survey import survey_each
from vitfit.errors import InputError
from vitfit.evaluation.appearance import appearances
from vitfit.evaluation.drift import Audit, Observed
from vitfit.pipeline import Pipeline
from vitfit.progress import log, track
from vitfit.report.contact_sheet import contact_sheet

_SHEET_ROWS = 8


def observe(pipeline: Pipeline, dataset: Dataset) -> Observed:
    """Run the model over the images, and measure how they look."""
    contract, embeddings = pipeline.contract, []
    truth, predicted = np.full((2, len(dataset)), UNKNOWN)
    results = track(pipeline.read_all(dataset.paths), "Embedding images", len(dataset))
    for index, result in enumerate(results):
        embeddings.append(result.embedding)
        if result.answer and result.answer.index is not None:
            predicted[index] = result.answer.index
    if any(dataset.labels):
        try:
            truth = match_classes(dataset, contract.labels)
        except InputError:
            log.info("the model has none of the classes in %s, so no accuracy", dataset.source)
    looks = appearances(dataset.paths, contract.sample_range)
    return Observed(dataset.paths, dataset.groups, np.stack(embeddings), looks, truth, predicted)


def source_columns(old: Dataset, new: Dataset, slices: Sequence[str]) -> dict[str, Sequence[str]]:
    """Each new image's slices and origin, less the origins that all share with the reference."""
    old_automatic, new_automatic = map(automatic_columns, survey_each([old.paths, new.paths]))
    known = _origins(old, old_automatic)
    return wanted_columns(new, new_automatic, slices) | {
        name: values
        for name, values in _origins(new, new_automatic).items()
        if len(set(values)) > 1 or set(values) != set(known[name])
    }


def examples_sheet(result: Audit) -> Image:
    shown = [source for source in result.sources if source.drifted] or [result.overall]
    rows = [
        (f"Least familiar of {source.column} {source.value}", source.examples)
        for source in shown[:_SHEET_ROWS]
    ]
    return contact_sheet([("Typical of the reference", result.reference_examples), *rows])


def _origins(dataset: Dataset, automatic: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    return {
        "camera": dataset.columns.get("camera", ()),
        "exif_camera": automatic["exif_camera"],
        "image_size": automatic["image_size"],
        "folder": [str(path.parent) for path in dataset.paths],
    }
