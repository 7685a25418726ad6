"""What a serving file costs in accuracy, on images that it never learned from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from vitfit.compression.config import Images, Loss, SearchConfig, paths_of
from vitfit.compression.teachers import TeacherEnsemble
from vitfit.data.attributes import slice_columns
from vitfit.data.dataset import Dataset
from vitfit.data.survey import survey
from vitfit.errors import InputError
from vitfit.evaluation.compare import compare
from vitfit.evaluation.metrics import image_weights
from vitfit.evaluation.scores import Scores, score_logits
from vitfit.images.preprocess import Pixels
from vitfit.models.model import Model
from vitfit.pipeline import Pipeline
from vitfit.progress import track
from vitfit.runtime import Floats, Outputs
from vitfit.training.augment import Augmentation
from vitfit.training.examples import Examples, balanced_subset, reading

_ENOUGH_READINGS = 400
_MOST_VIEWS = 4
_COMPARED_PATCHES = 32
_WIDEST_GAP = 6.0
"""In points. If two models differ by more, one is much the worse and their mean is no teacher."""


@dataclass(frozen=True)
class Caution:
    factor: int
    """Multiplies the number of inputs that are scored, and the error that is allowed for."""
    augmentation: Augmentation

    def standard_errors(self, *, ensemble: bool) -> int:
        """How many are added to an estimate before it is compared with the limit.

        An ensemble's mean holds half of the reference's own noise. That favours the reference, so
        the estimate runs high and needs one fewer.
        """
        return self.factor - ensemble


USUAL = Caution(1, Augmentation(upend=False, tone=False, shrink=False))
WARY = Caution(2, Augmentation())
"""For a patch head. Merging can erase a small defect, which a small sample often misses."""


class AccuracyEstimator:
    """Compares pipelines with a reference, on each held-out image and on augmented copies of it."""

    def __init__(
        self,
        reference: Pipeline,
        config: SearchConfig,
        *,
        readings: int,
        caution: Caution,
        folder: Path,
        second_teacher: Model | None = None,
    ) -> None:
        """`readings` is how many inputs there is time to run through each pipeline.

        The truth is taken to be the mean of the reference and `second_teacher`, unless they differ
        widely. The attribute of that name is None if the reference is used alone.
        """
        self._config, self._caution = config, caution
        self._contract, self._task = reference.contract, reference.task
        self._held_out = sample_of(config.held_out, readings)
        if isinstance(self._held_out, Dataset):
            found = survey(self._held_out.paths)
            self._columns = slice_columns(self._held_out, found, config.slices)
        self._examples = Examples(self._held_out, self._contract, folder)
        self.images = len(self._examples)
        views = min(readings, caution.factor * _ENOUGH_READINGS) // self.images
        most = 1 if self._contract.windows else caution.factor * _MOST_VIEWS
        self._views = int(np.clip(views, 1, most))
        self.readings = self._views * self.images
        self._reference = self._outputs(reference)
        mean = self._mean_with(second_teacher) if second_teacher else None
        self._truth = self._reference if mean is None else mean
        self.second_teacher = None if mean is None else second_teacher

    def loss(self, pipeline: Pipeline) -> Loss:
        try:
            outputs, count = self._outputs(pipeline), self.images
        except InputError:  # The pipeline refuses logits that are not numbers.
            outputs = np.array([np.nan])
        if not np.isfinite(outputs).all():
            return Loss(100.0, 100.0, 100.0, worse=("every image",))
        if self._contract.labels:
            expected_losses = self._task.decision.expected_losses
            losses = expected_losses(self._truth, outputs, self._contract)
            losses -= expected_losses(self._truth, self._reference, self._contract)
        else:
            losses = _feature_losses(self._reference, outputs)
        losses = losses.reshape(self._views, count).mean(axis=0)
        weights = image_weights(self._examples.truth)
        estimate = float(weights @ losses)
        errors = self._caution.standard_errors(ensemble=self.second_teacher is not None)
        bound = estimate + errors * math.sqrt(weights**2 @ (losses - estimate) ** 2)
        if not isinstance(self._held_out, Dataset):
            return Loss(estimate, estimate, bound)
        comparison = compare(
            self._scores(outputs[:count]),
            self._scores(self._reference[:count]),
            self._held_out.groups,
            self._columns,
            margin=self._config.max_drop or 0.0,
        )
        drop = comparison.baseline - comparison.candidate
        worse = tuple(part.name for part in comparison.clearly_worse)
        return Loss(drop, estimate, max(bound, drop), worse)

    def _mean_with(self, model: Model) -> Floats | None:
        """The mean of the reference's logits and `model`'s, or None if they differ widely."""
        teacher, cpu = TeacherEnsemble(model), torch.device("cpu")
        with reading(teacher, cpu):
            inputs = track(self._inputs(), "Reading at the trained size", self.readings)
            batches = (self._examples.inputs([each], cpu) for each in inputs)
            logits = np.concatenate([teacher(batch)["logits"].numpy() for batch in batches])
        gap = self._task.decision.expected_losses(self._reference, logits, self._contract).mean()
        return (self._reference + logits) / 2 if gap <= _WIDEST_GAP else None

    def _outputs(self, pipeline: Pipeline) -> Floats:
        if self._contract.windows:
            frames = track(pipeline.read_all(paths_of(self._held_out)), "Scoring", self.images)
            return np.array([result.logits for result in frames])
        results = map(pipeline.read_pixels, track(self._inputs(), "Scoring", self.readings))
        return np.concatenate([_compared(result.outputs) for result in results])

    def _inputs(self) -> Iterator[Pixels]:
        for view in range(self._views):
            for index in range(self.images):
                pixels = self._examples[index]
                if view:
                    pixels = self._caution.augmentation(
                        pixels, np.random.default_rng([index, view])
                    )
                yield pixels

    def _scores(self, logits: Floats) -> Scores:
        return score_logits(logits, self._examples.truth, self._contract)


def sample_of(images: Images, count: int) -> Images:
    """At most `count` images. If they have labels, rare classes are kept whole."""
    if isinstance(images, Dataset):
        return balanced_subset(images, count)
    return images[:count]


def _compared(outputs: Outputs) -> Floats:
    """The logits, or an even sample of a backbone's patches, since all would fill the memory."""
    if "logits" in outputs:
        return outputs["logits"]
    patches = outputs["features"].reshape(*outputs["features"].shape[:2], -1)
    return patches[..., np.linspace(0, patches.shape[2] - 1, _COMPARED_PATCHES, dtype=int)]


def _feature_losses(reference: Floats, changed: Floats) -> Floats:
    """Two B x D x patches -> B. A backbone's loss is 100 times one minus the patches' cosine."""
    lengths = np.linalg.norm(reference, axis=1) * np.linalg.norm(changed, axis=1)
    losses: Floats = 100 * (1 - ((reference * changed).sum(axis=1) / (lengths + 1e-12)).mean(1))
    return losses
