"""The end of any supervised training: calibrate the model, score it and record what was done."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from vitfit.contract import Contract
from vitfit.data.split_record import SPLIT
from vitfit.data.splits import Splits
from vitfit.evaluation.intervals import Estimate, codes
from vitfit.evaluation.scores import score_logits
from vitfit.familiarity import Familiarity
from vitfit.models.model import Model
from vitfit.models.surgery import fold_calibration, head_names
from vitfit.runtime import PYTORCH, Floats
from vitfit.task import Calibration, Targets, task_of
from vitfit.tasks.thresholds import no_higher
from vitfit.training.recipe import Recipe
from vitfit.training.record import having_seen, learned_validation, training_step
from vitfit.training.stage import Stage


class HeldOut(NamedTuple):
    """A model's logits for images that it did not learn from."""

    logits: Floats
    targets: Targets
    groups: Sequence[str]


class Familiar(NamedTuple):
    """Images that the model is to count as familiar. `familiarity.describe` gives a description."""

    embeddings: Floats
    descriptions: Floats
    groups: Sequence[str]


@dataclass(frozen=True)
class Outcome:
    """What a training made, and how."""

    model: Model
    start: Model
    """The model before its encoder learned. The history marks the tensors that differ."""
    stages: tuple[Stage, ...]
    steps: int
    batch_size: int
    details: Mapping[str, Any]
    """Further entries for the history."""


@dataclass(frozen=True)
class Trained:
    model: Model
    stages: tuple[Stage, ...]
    score: float
    loss: float
    """Balanced accuracy and log loss of the finished model on validation data."""
    steps: int
    batch_size: int
    estimate: Estimate
    """The score with its interval."""
    folds: int
    """More than one if the validation set was too small, so that the score is cross-validated."""
    notes: tuple[str, ...]


def finish(
    outcome: Outcome,
    splits: Splits,
    recipe: Recipe,
    held_out: Sequence[HeldOut],
    familiar: Sequence[Familiar] = (),
    inherited: Contract | None = None,
    calibration: Calibration | None = None,
    familiar_windows: Familiar | None = None,
) -> Trained:
    """A copy of the outcome's model that is ready to save.

    `held_out` has the model's own validation images first, and then those of any further folds.
    `inherited` is the contract that holds the recipe's `kept_thresholds`. Unless a
    `calibration` is given, the task fits one on `held_out`.
    """
    model = outcome.model.copy()
    task, labels = task_of(model.contract), model.contract.labels
    learned, held = (task.scoring.targets(p, labels) for p in (splits.train, splits.validation))
    logits, targets, groups = map(np.concatenate, zip(*held_out, strict=True))
    normal = splits.train.normal if splits.train.normal in labels else None
    contract = model.contract.changed(thresholds={}, normal=normal)
    calibration = calibration or task.calibration.calibrate(logits, targets, learned, contract)
    fold_calibration(model, calibration.temperature, torch.from_numpy(calibration.shifts))
    logits = calibration.applied(logits)

    priors = task.calibration.priors(np.concatenate([learned, held]), len(labels))
    if calibration.weights is not None:
        shares = np.divide(priors or 1, calibration.weights)
        priors = tuple((shares / shares.sum()).tolist())
    contract = contract.changed(priors=priors)
    if inherited:
        contract = task.calibration.with_thresholds_of(contract, inherited, recipe.kept_thresholds)
    contract = task.calibration.with_thresholds(contract, logits, targets, recipe.min_recall)
    if learned_validation(outcome.start) and outcome.start.contract.labels == labels:
        old = outcome.start.contract
        both = old.thresholds.keys() & contract.thresholds.keys()
        contract = no_higher(contract, task.calibration.with_thresholds_of(contract, old, both))
    estimate = score_logits(logits, targets, contract).balanced_accuracy(codes(groups))

    attachments = having_seen(model, splits.seen)
    attachments[SPLIT] = splits.record.model_dump_json().encode()
    if familiar:
        embeddings, descriptions, objects = map(np.concatenate, zip(*familiar, strict=True))
        fitted = Familiarity.fit(embeddings, descriptions, objects.tolist())
        if familiar_windows:
            largest = tuple(np.max(splits.sizes, axis=0).tolist())
            fitted = replace(fitted, windows=Familiarity.fit(*familiar_windows), largest=largest)
        attachments[PYTORCH.familiarity_file] = fitted.to_bytes()
    notes = []
    if recipe.steps and recipe.unfreeze != "none" and outcome.steps < recipe.steps:
        notes.append(
            f"Training at {contract.size} ran {outcome.steps} of its {recipe.steps} steps: a "
            "longer --time lets it finish."
        )
    details = {
        **outcome.details,
        "steps": outcome.steps,
        "batch_size": outcome.batch_size,
        "seed": recipe.seed,
        "images": len(learned),
        "validation_images": len(held_out[0].targets),
        "validation_balanced_accuracy": estimate.value,
        "folds": len(held_out),
        "temperature": calibration.temperature,
        "stages": [asdict(stage) for stage in outcome.stages],
    }
    step = training_step("train", outcome.start, model, details, also=tuple(head_names(model)))
    return Trained(
        model.recorded(step, contract=contract, head_trained=True, attachments=attachments),
        outcome.stages,
        estimate.value,
        calibration.loss,
        outcome.steps,
        outcome.batch_size,
        estimate,
        len(held_out),
        tuple(notes),
    )
