"""What `audit` compares, and its picture of examples."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from PIL.Image import Image

from vitfit.data.attributes import automatic_columns, wanted_columns
from vitfit.data.dataset import Dataset
from vitfit.data.survey import survey_each
from vitfit.errors import InputError
from vitfit.evaluation.appearance import appearances
from vitfit.evaluation.drift import Audit, Observed
from vitfit.pipeline import Pipeline
from vitfit.progress import log, track
from vitfit.report.contact_sheet import contact_sheet
from vitfit.task import Answer

_SHEET_ROWS = 8


def observe(pipeline: Pipeline, dataset: Dataset) -> Observed:
    """Run the model over the images, and measure how they look."""
    contract, scoring = pipeline.contract, pipeline.task.scoring
    embeddings, targets = [], None
    if any(dataset.labels):
        try:
            targets = scoring.targets(dataset, contract.labels)
        except InputError as error:
            log.info("no accuracy is given, since %s", error)

    def answers() -> Iterator[Answer]:
        for result in track(pipeline.read_all(dataset.paths), "Embedding images", len(dataset)):
            embeddings.append(result.embedding)
            if targets is not None:
                yield result.answered()

    if targets is None:
        list(answers())
        truth = predicted = images = np.empty(0, np.intp)
    else:
        scores = scoring.scores(targets, answers(), contract)
        rows = scores.counted
        truth, predicted, images = scores.truth[rows], scores.predicted[rows], scores.images[rows]
    looks, stacked = appearances(dataset.paths, contract.sample_range), np.stack(embeddings)
    return Observed(dataset.paths, dataset.groups, stacked, looks, truth, predicted, images)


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
