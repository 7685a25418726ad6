"""`audit`: has new data drifted from the reference?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np

from vitfit import options, staging
from vitfit.data.attributes import automatic_columns, wanted_columns
from vitfit.data.dataset import UNKNOWN, Dataset, match_classes
from vitfit.data.listing import list_images
from vitfit.data.survey import Survey, survey_each
from vitfit.errors import InputError
from vitfit.evaluation.appearance import appearances
from vitfit.evaluation.drift import Audit, Observed, find_drift
from vitfit.options import Option, Paths, listed
from vitfit.pipeline import Pipeline
from vitfit.progress import log, track
from vitfit.report.contact_sheet import contact_sheet
from vitfit.workflows.checks import check_any_exists
from vitfit.workflows.opening import open_pipeline

_PLACES = "A file or folder (repeat for more), or a table."
_SHEET_ROWS = 8


@options.command
def audit(
    model: options.Model,
    *,
    reference: Annotated[
        Paths, Option(f"Images that the model is good on. {_PLACES}", "IMAGES", several=True)
    ],
    images: Annotated[Paths, Option(f"The new images. {_PLACES}", "IMAGES", several=True)],
    group: options.Group = None,
    no_group: options.NoGroup = False,
    slice: options.Slices = None,
    output: Annotated[
        str | Path | None, Option("Draw examples into this .jpg or .png.", "FILE")
    ] = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    seed: options.Seed = 0,
) -> Audit:
    """Compare new images with a reference, in the model's embedding and in plain statistics.

    Each side is files and folders, or a table. `output` is a JPEG or PNG file of examples.
    """
    sides = listed(reference), listed(images)
    if output is not None:
        if Path(output).suffix.lower() not in (".jpg", ".jpeg", ".png"):
            raise InputError(f"{output} is to hold a picture of examples: end it in .jpg or .png")
        staging.reserve(Path(output), overwrite=overwrite, inputs=[model, *sides[0], *sides[1]])
    for places in sides:
        check_any_exists(places)
    pipeline = open_pipeline(model, device, to_predict=False)
    old, new = (
        list_images(places, pipeline.contract.labels, group=group, no_group=no_group)
        for places in sides
    )
    if output is not None:  # A folder or a table may list an earlier picture of examples.
        staging.reserve(Path(output), overwrite=overwrite, inputs=[*old.paths, *new.paths])
    old_survey, new_survey = survey_each([old.paths, new.paths])
    wanted = wanted_columns(new, automatic_columns(new_survey), listed(slice))
    columns = wanted | _telling(_origins(old, old_survey), _origins(new, new_survey))
    result = find_drift(observe(pipeline, old), observe(pipeline, new), columns, seed)
    if output is not None:
        with staging.staged(Path(output), overwrite=overwrite) as file:
            contact_sheet(_example_rows(result)).save(file)
    return result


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


def _origins(dataset: Dataset, survey: Survey) -> dict[str, Sequence[str]]:
    automatic = automatic_columns(survey)
    return {
        "camera": dataset.columns.get("camera", ()),
        "exif_camera": automatic["exif_camera"],
        "image_size": automatic["image_size"],
        "folder": [str(path.parent) for path in dataset.paths],
    }


def _telling(
    old: dict[str, Sequence[str]], new: dict[str, Sequence[str]]
) -> dict[str, Sequence[str]]:
    """Leave out the columns with one value that the reference shares."""
    return {
        name: values
        for name, values in new.items()
        if len(set(values)) > 1 or set(values) != set(old[name])
    }


def _example_rows(result: Audit) -> list[tuple[str, tuple[Path, ...]]]:
    shown = [source for source in result.sources if source.drifted] or [result.overall]
    return [("Typical of the reference", result.reference_examples)] + [
        (f"Least familiar of {source.column} {source.value}", source.examples)
        for source in shown[:_SHEET_ROWS]
    ]
