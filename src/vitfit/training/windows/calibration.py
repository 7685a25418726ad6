"""Where a model of windows draws the line between a good frame and a defective one."""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from vitfit.contract import Contract
from vitfit.evaluation.metrics import balanced_accuracy, class_weights
from vitfit.models.assembly import PATCH_HEAD, TEMPERATURE
from vitfit.models.model import Model
from vitfit.runtime import Floats
from vitfit.task import Calibration, Targets, task_of

_SHARPNESS = 2.0
_GAINS = (0.25, 4.0)


def sharpen(model: Model) -> None:
    """Make the pooling over a window's patches nearer to their maximum, in place.

    Faint evidence on many patches would otherwise outweigh a clear defect on one.
    """
    _rescale(model, _SHARPNESS)


def soften(model: Model) -> None:
    """The head as it learns best, in place. No patch's evidence changes."""
    _rescale(model, 1.0)


def _rescale(model: Model, temperature: float) -> None:
    tensors = model.tensors()
    for part in ("weight", "bias"):
        tensors[f"{PATCH_HEAD}.{part}"].mul_(temperature / tensors[TEMPERATURE])
    tensors[TEMPERATURE].fill_(temperature)


def margins(logits: Floats, contract: Contract) -> Floats:
    """Frames x classes -> the lead of each frame's strongest defect over the normal class."""
    defects = _defects(contract) > 0
    leads: Floats = logits[:, defects].max(axis=1) - logits[:, ~defects].sum(axis=1)
    return leads


def calibrate_frames(
    logits: Floats, targets: Targets, learned: Targets, contract: Contract
) -> Calibration:
    """The strongest of many windows lies far from where training put a single patch."""
    calibrate, defects = task_of(contract).calibration.calibrate, _defects(contract)
    if task_of(contract).learning.EXCLUSIVE and contract.normal:
        return _good_against_defective(logits, targets, contract)
    tried = np.unique(np.quantile(margins(logits, contract), np.linspace(0, 1, 21)))
    fits = [
        (calibrate(logits - shift * defects, targets, learned, contract), shift)
        for shift in tried.tolist()
    ]
    best, shift = min(fits, key=lambda fit: fit[0].loss)
    shifts = best.shifts - shift * defects / best.temperature
    return Calibration(best.temperature, shifts, best.accuracy, best.loss)


def carried_over(
    before: Floats, after: Floats, good: NDArray[np.bool_], contract: Contract
) -> tuple[float, Floats]:
    """The temperature and shifts that give a model which has learned more its earlier margins.

    Both are logits of the same training frames. The mean of the good ones is kept, and so is that
    of the defective ones. What was fitted on the earlier model's held-out frames then still holds.
    """
    if good.all() or not good.any():
        task = task_of(contract)
        matched = task.calibration.match(
            after, before, task.decision.decide(before, contract), contract
        )
        return matched.temperature, matched.shifts + 0 * _defects(contract)
    old, new = (
        np.array([margins(logits, contract)[side].mean() for side in (good, ~good)])
        for logits in (before, after)
    )
    gain = float(np.clip(np.diff(old)[0] / max(np.diff(new)[0], 1e-6), 0.5, 2))
    return 1 / gain, float(old[0] - gain * new[0]) * _defects(contract)


def _good_against_defective(logits: Floats, truth: Targets, contract: Contract) -> Calibration:
    """Good frames weigh as much as all defective ones.

    With a share for each class, a model of five defects would reject half of the good parts.
    """
    defects, leads = _defects(contract), margins(np.nan_to_num(logits), contract)
    bad, weights = defects[truth] > 0, class_weights(truth)
    weights /= np.bincount(bad, weights)[bad.astype(int)]
    # Labels are smoothed, or a perfect validation score would drive the temperature to zero.
    doubt = 1 / (len(truth) + 2)
    wanted = (1 - doubt) * bad + doubt / 2

    def loss(point: NDArray[np.float64]) -> float:
        odds = point[0] * leads + point[1]
        return float(weights @ (np.logaddexp(0, odds) - wanted * odds)) / 2

    bounds = [_GAINS, (None, None)] if 0 < bad.mean() < 1 else [(1, 1), (0, 0)]
    best = optimize.minimize(loss, np.array([1.0, 0.0]), bounds=bounds)
    gain, shifts = float(best.x[0]), float(best.x[1]) * defects
    accuracy = balanced_accuracy(truth, (gain * logits + shifts).argmax(axis=1))
    shares = np.where(defects > 0, 1 / defects.sum(), 1).astype(np.float32)
    return Calibration(1 / gain, shifts, accuracy, float(best.fun), shares)


def _defects(contract: Contract) -> Floats:
    return np.array([label != contract.normal for label in contract.labels], np.float32)
