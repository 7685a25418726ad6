"""One pass of a model over labelled images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vitfit.data.dataset import UNKNOWN, Dataset
from vitfit.pipeline import Pipeline
from vitfit.progress import track
from vitfit.runtime import Floats
from vitfit.task import UNFAMILIAR


@dataclass(frozen=True)
class Scores:
    """One entry for each image, in the data's order. Classes are indices into `labels`."""

    labels: tuple[str, ...]
    truth: NDArray[np.intp]
    """UNKNOWN where the model has no such class."""
    predicted: NDArray[np.intp]
    """An index into `answers`."""
    confidence: Floats

    @property
    def answers(self) -> tuple[str, ...]:
        return (*self.labels, UNFAMILIAR)

    @property
    def known(self) -> NDArray[np.bool_]:
        return self.truth > UNKNOWN

    @property
    def correct(self) -> NDArray[np.bool_]:
        correct: NDArray[np.bool_] = self.truth == self.predicted
        return correct


def score(pipeline: Pipeline, dataset: Dataset) -> Scores:
    """Answer every image as serving would, keeping about 20 bytes of each."""
    contract, scoring = pipeline.contract, pipeline.task.scoring
    targets = scoring.targets(dataset, contract.labels)
    results = track(pipeline.read_all(dataset.paths), f"Scoring at {contract.size}", len(dataset))
    return scoring.scores(targets, (result.answered() for result in results), contract)
