"""`audit`: has new data drifted from the reference?"""

from pathlib import Path
from typing import Annotated

from vitfit import options, staging
from vitfit.data.listing import list_images
from vitfit.errors import InputError
from vitfit.evaluation.drift import Audit, find_drift
from vitfit.options import Option, Paths, listed
from vitfit.workflows.checks import check_any_exists, check_model
from vitfit.workflows.drift import examples_sheet, observe, source_columns
from vitfit.workflows.opening import open_pipeline

_PLACES = "A file or folder (repeat for more), or a table."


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
    check_model(model)
    pipeline = open_pipeline(model, device, to_predict=False)
    old, new = (
        list_images(places, pipeline.contract.labels, group=group, no_group=no_group)
        for places in sides
    )
    if output is not None:  # A folder or a table may list an earlier picture of examples.
        staging.reserve(Path(output), overwrite=overwrite, inputs=[*old.paths, *new.paths])
    columns = source_columns(old, new, listed(slice))
    result = find_drift(observe(pipeline, old), observe(pipeline, new), columns, seed)
    if output is not None:
        with staging.staged(Path(output), overwrite=overwrite) as file:
            examples_sheet(result).save(file)
    return result
