"""One pass of a model over labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import shorten

import numpy as np
from numpy.typing import NDArray

from vitfit.data.dataset import Dataset, same_but_for_case
from vitfit.errors import InputError
from vitfit.pipeline import run_files
from vitfit.progress import track
from vitfit.runtime import Floats, Session
from vitfit.tasks.classify.decision import UNFAMILIAR, read_answer

UNKNOWN = -1
IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class Scores:
    """An entry an image, in the data's order. Classes are indices into `labels`."""

    labels: tuple[str, ...]
    truth: NDArray[np.intp]
    """UNKNOWN where the model has no such class."""
    predicted: NDArray[np.intp]
    """An index into `answers`."""
    confidence: Floats
    probabilities: Floats | None = None
    """Images x classes, if they were kept."""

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


def match_classes(dataset: Dataset, labels: Sequence[str]) -> NDArray[np.intp]:
    """Each image's class as an index into a model's `labels`, matched by name in any case.

    ImageNet's classes go by their indices too. For a smaller head that would be a guess.
    """
    positions = {label: index for index, label in enumerate(labels)}
    names = same_but_for_case(dataset.classes, labels)
    indices = {label: positions[name] for label, name in names.items()}
    if len(labels) >= IMAGENET_CLASSES and indices.keys().isdisjoint(dataset.classes):
        indices = {str(index): index for index in range(len(labels))}
    if indices.keys().isdisjoint(dataset.classes):
        raise InputError(
            f"no class in {dataset.source} ({shorten(', '.join(dataset.classes), 60)}) is one of "
            f"the model's ({shorten(', '.join(labels), 60)}): use the model's names, or train it "
            "on these classes"
        )
    return np.array([indices.get(label, UNKNOWN) for label in dataset.labels], np.intp)


def score(session: Session, dataset: Dataset, *, keep_probabilities: bool = True) -> Scores:
    """Answer every image as serving would. Without probabilities, that takes 20 bytes an image."""
    contract, count = session.contract, len(dataset)
    truth = match_classes(dataset, contract.labels)
    predicted, confidence = np.empty(count, np.intp), np.empty(count, np.float32)
    kept = np.empty((count, len(contract.labels)), np.float32) if keep_probabilities else None
    answers = track(run_files(session, dataset.paths), f"Scoring at {contract.size}", count)
    for index, outputs in enumerate(answers):
        if isinstance(outputs, InputError):
            raise outputs
        answer, probabilities = read_answer(outputs, contract)
        predicted[index] = len(contract.labels) if answer is None else answer
        confidence[index] = 0 if answer is None else probabilities[answer]
        if kept is not None:
            kept[index] = probabilities
    return Scores(contract.labels, truth, predicted, confidence, kept)
