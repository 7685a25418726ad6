"""Answers for image files, and a folder of their heat maps."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from vitfit.errors import InputError
from vitfit.heatmap import heat_picture
from vitfit.images.files import find_images
from vitfit.multimodal.folders import indexed_folder, output_stems
from vitfit.options import Paths, listed
from vitfit.progress import track
from vitfit.runtime import Device
from vitfit.task import Answer
from vitfit.workflows.opening import open_to_serve

if TYPE_CHECKING:
    from PIL.Image import Image

    from vitfit.models.model import Model

HEATMAP_INDEX = "heatmaps.json"


@dataclass(frozen=True)
class Prediction(Answer):
    path: Path
    classes: tuple[str, ...] = field(repr=False)
    """The model's, in the order of `probabilities`."""
    heatmap: Path | None = None
    """Where `predict` wrote its heat map, if it was asked to."""

    def as_json(self) -> dict[str, object]:
        answer = {"label": self.label, "index": self.index, "confidence": self.confidence}
        answer |= {"unfamiliar": True} if self.unfamiliar else {}
        written = {"heatmap": str(self.heatmap)} if self.heatmap else {}
        return {"path": str(self.path), **answer, **self.details(self.classes), **written}


@dataclass(frozen=True)
class Unreadable:
    path: Path
    error: str

    def as_json(self) -> dict[str, object]:
        return {"path": str(self.path), "error": self.error}


class Predictor:
    """A model that is loaded once and asked many times. A bundle with a graph needs no torch."""

    def __init__(self, model: "str | Path | Model", *, device: Device = "auto") -> None:
        self._pipeline = open_to_serve(model, device)
        self.contract = self._pipeline.contract
        self.labels = self.contract.labels

    def predict(self, paths: Paths) -> list[Prediction]:
        """An answer for each image, in order. One InputError names every unreadable file."""
        results = list(self.stream(paths))
        if errors := [result.error for result in results if isinstance(result, Unreadable)]:
            raise InputError("\n".join(errors))
        return [result for result in results if isinstance(result, Prediction)]

    def stream(self, paths: Paths) -> Iterator[Prediction | Unreadable]:
        """Yield each answer as it is ready, and go on past files that cannot be read."""
        given = listed(paths)
        files = find_images(given) if given else []
        for path, result in zip(files, self._pipeline.stream(files), strict=True):
            if isinstance(result, InputError):
                yield Unreadable(path, str(result))
            else:
                yield Prediction(**vars(result.answered()), path=path, classes=self.labels)

    def heatmap(self, prediction: Prediction) -> "Image":
        """The photo, coloured where the model found evidence of a defect, or else of its answer."""
        return heat_picture(self._pipeline, prediction.path)


def write_heatmaps(
    predictor: Predictor, results: list[Prediction | Unreadable], folder: Path, *, overwrite: bool
) -> list[Prediction | Unreadable]:
    """Write a picture for each answer, and return the results with the pictures' paths."""
    stems = output_stems([result.path for result in results])
    finished = []
    index: list[object] = []
    with indexed_folder(folder, HEATMAP_INDEX, index, overwrite=overwrite) as work:
        for result, stem in track(zip(results, stems, strict=True), "Heat maps", len(stems)):
            if isinstance(result, Prediction):
                name = f"{stem}.jpg"
                (work / name).parent.mkdir(parents=True, exist_ok=True)
                predictor.heatmap(result).save(work / name, quality=90)
                result = replace(result, heatmap=folder / name)
            finished.append(result)
            index.append(result.as_json())
    return finished
