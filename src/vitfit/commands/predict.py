"""Classify images."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from vitfit import options
from vitfit.images.files import find_images
from vitfit.multimodal.folders import check_folder
from vitfit.options import Option
from vitfit.progress import track
from vitfit.workflows.predictor import (
    HEATMAP_INDEX,
    Prediction,
    Predictor,
    Unreadable,
    write_heatmaps,
)

if TYPE_CHECKING:
    from vitfit.models.model import Model


@options.command
def predict(
    model: Annotated["str | Path | Model", options.MODEL],
    images: options.Images,
    *,
    heatmaps: Annotated[
        str | Path | None, Option("Also draw where the model found its evidence.", "DIR")
    ] = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
) -> list[Prediction | Unreadable]:
    """A result for each image, in order. `heatmaps` is a folder to write a picture of each into."""
    files = find_images(images)
    if heatmaps is not None:
        check_folder(Path(heatmaps), HEATMAP_INDEX, files, overwrite=overwrite)
    predictor = Predictor(model, device=device)
    results = list(track(predictor.stream(files), "Predicting", len(files)))
    if heatmaps is None:
        return results
    return write_heatmaps(predictor, results, Path(heatmaps), overwrite=overwrite)
