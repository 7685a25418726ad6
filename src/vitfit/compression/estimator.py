"""What a serving file costs in accuracy and buys in time, on images that it never learned from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from vitfit.compression.teachers import TeacherEnsemble
from vitfit.data.attributes import slice_columns
from vitfit.data.dataset import Dataset
from vitfit.data.survey import survey
from vitfit.errors import InputError
from vitfit.evaluation.compare import compare
from vitfit.evaluation.metrics import class_weights
from vitfit.evaluation.scores import Scores
from vitfit.images.preprocess import Pixels
from vitfit.pipeline import Pipeline
from vitfit.progress import track
from vitfit.runtime import Floats, Outputs
from vitfit.training.augment import Augmentation
from vitfit.training.examples import Examples, balanced_sample, reading

_ENOUGH_ReadingS = 400
_MOST_VIEWS = 4
_JUDGED_PATCHES = 32
_WIDEST_GAP = 6.0
"""In points. Past this, one of two opinions is much the worse, and their mean is no guide."""


@dataclass(frozen=True)
class Caution:
    factor: int
    """On the readings that are taken, and on the standard error that is allowed for."""
    views: Augmentation


USUAL = Caution(1, Augmentation(upend=False, tone=False, shrink=False))
WARY = Caution(2, Augmentation())
"""For a head that one patch can decide. Its losses are rare and whole, so a sample runs low."""


@dataclass(frozen=True)
class Loss:
    points: float
    """Measured on labels where there are any, else the estimate."""
    estimate: float
    bound: float
    """What is held against the limit: `points`, or the estimate with room for its error."""
    worse: tuple[str, ...] = ()
    """The classes and slices that are clearly worse."""


class AccuracyEstimator:
    """Compares back ends with a reference, on each held-out image and on changed copies of it."""

    def __init__(
        self,
        reference: Pipeline,
        held_out: Dataset | Sequence[Path],
        slices: Sequence[str],
        *,
        margin: float,
        readings: int,
        caution: Caution,
        folder: Path,
    ) -> None:
        """`readings` is how many inputs there is time to show each back end."""
        self._labelled, self._task = None, reference.task
        if isinstance(held_out, Dataset):
            self._labelled = held_out.subset(balanced_sample(held_out.labels, readings))
            self._columns = slice_columns(self._labelled, survey(self._labelled.paths), slices)
            self._examples = Examples(self._labelled, reference.contract, folder)
        else:
            self._examples = Examples(held_out[:readings], reference.contract, folder)
        self.images = len(self._examples)
        views = min(readings, caution.factor * _ENOUGH_ReadingS) // self.images
        self._views = int(np.clip(views, 1, caution.factor * _MOST_VIEWS))
        self.readings = self._views * self.images
        self._margin, self._change, self._errors = margin, caution.views, caution.factor
        self._beliefs = self._reference = self._outputs(reference)

    def consult(self, other: TeacherEnsemble) -> bool:
        """From now on believe the mean of the reference and `other`, unless they differ widely."""
        cpu = torch.device("cpu")
        with reading(other, cpu):
            inputs = track(self._inputs(), "Reading at the trained size", self.readings)
            logits = np.concatenate(
                [other(self._examples.inputs([each], cpu))[0].numpy() for each in inputs]
            )
        gap = self._task.decision.expected_losses(
            self._reference, logits, self._examples.contract
        ).mean()
        if not gap <= _WIDEST_GAP:
            return False
        self._beliefs = (self._reference + logits) / 2
        # The mean holds half of the reference's own noise. That flatters the reference, so the
        # estimate now runs high, and needs less room.
        self._errors -= 1
        return True

    def loss(self, pipeline: Pipeline) -> Loss:
        try:
            outputs, count = self._outputs(pipeline), self.images
        except InputError:  # The pipeline refuses logits that are not numbers.
            outputs = np.array([np.nan])
        if not np.isfinite(outputs).all():
            return Loss(100.0, 100.0, 100.0, worse=("every image",))
        contract = self._examples.contract
        if contract.labels:
            losses = self._task.decision.expected_losses(self._beliefs, outputs, contract)
            losses -= self._task.decision.expected_losses(self._beliefs, self._reference, contract)
        else:
            losses = _feature_losses(self._reference, outputs)
        losses = losses.reshape(self._views, count).mean(axis=0)
        weights = class_weights(self._examples.truth)
        estimate = float(weights @ losses)
        bound = estimate + self._errors * math.sqrt(weights**2 @ (losses - estimate) ** 2)
        if self._labelled is None:
            return Loss(estimate, estimate, bound)
        comparison = compare(
            self._scores(outputs[:count]),
            self._scores(self._reference[:count]),
            self._labelled.groups,
            self._columns,
            margin=self._margin,
        )
        drop = comparison.baseline - comparison.candidate
        worse = tuple(part.name for part in comparison.clearly_worse)
        return Loss(drop, estimate, max(bound, drop), worse)

    def _outputs(self, pipeline: Pipeline) -> Floats:
        results = map(pipeline.read_pixels, track(self._inputs(), "Scoring", self.readings))
        return np.concatenate([_judged(result.outputs) for result in results])

    def _inputs(self) -> Iterator[Pixels]:
        for view in range(self._views):
            for index in range(self.images):
                pixels = self._examples[index]
                if view:
                    pixels = self._change(pixels, np.random.default_rng([index, view]))
                yield pixels

    def _scores(self, logits: Floats) -> Scores:
        contract = self._examples.contract
        answers = (self._task.decision.answer(row[None], contract) for row in logits)
        return self._task.scoring.scores(self._examples.truth, answers, contract)


def _judged(outputs: Outputs) -> Floats:
    """The logits, or an even sample of a backbone's patches, since all would fill the memory."""
    if "logits" in outputs:
        return outputs["logits"]
    patches = outputs["features"].reshape(*outputs["features"].shape[:2], -1)
    return patches[..., np.linspace(0, patches.shape[2] - 1, _JUDGED_PATCHES, dtype=int)]


def _feature_losses(reference: Floats, changed: Floats) -> Floats:
    """Two B x D x patches -> B. A backbone's loss is 100 times one minus the patches' cosine."""
    lengths = np.linalg.norm(reference, axis=1) * np.linalg.norm(changed, axis=1)
    losses: Floats = 100 * (1 - ((reference * changed).sum(axis=1) / (lengths + 1e-12)).mean(1))
    return losses
