import numpy as np
import pytest
import torch

from tests.tiny import tiny_model
from vitfit.models.surgery import fold_calibration, with_distillation_token
from vitfit.tasks.classify.calibration import Calibration, calibrate, with_thresholds
from vitfit.tasks.classify.decision import decide, softmax


def drawn_logits(count, seed=0):
    """Logits that are calibrated by construction, and classes drawn from them."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (count, 3)).astype(np.float32)
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def test_calibration_undoes_overconfidence_and_a_lean_to_the_common_class():
    logits, truth = drawn_logits(4000)
    trained_on = np.repeat([0, 1, 2], [900, 50, 50])
    spoiled = 3 * (logits + np.float32([1.5, 0, 0]))
    fit = calibrate(spoiled, truth, trained_on)
    assert fit.temperature == pytest.approx(3, rel=0.1)
    assert np.abs(softmax(fit.applied(spoiled)) - softmax(logits)).max() < 0.08


@pytest.mark.parametrize("kind", ["plain", "patch", "distilled"])
def test_calibration_folds_into_any_head(kind):
    model = tiny_model(head="patch" if kind == "patch" else "plain")
    model = with_distillation_token(model) if kind == "distilled" else model
    batch, calibration = torch.randn(2, 3, 32, 48), Calibration(2.5, np.float32([1, 0, -2]), 0, 0)
    for _ in range(2):
        with torch.no_grad():
            expected = calibration.applied(model.module(batch).numpy())
            fold_calibration(model, calibration.temperature, torch.from_numpy(calibration.shifts))
            assert np.allclose(model.module(batch), expected, atol=1e-5)


def test_a_threshold_meets_its_recall_on_new_images():
    contract, recalls = tiny_model().contract, []
    for seed in range(30):
        logits, truth = drawn_logits(300, seed)
        fitted = with_thresholds(contract, logits, truth, {"hole": 95})
        logits, truth = drawn_logits(1000, 100 + seed)
        recalls.append(np.mean(decide(logits, fitted)[truth == 1] == 1))
    assert np.mean(np.array(recalls) >= 0.95) >= 0.85 and np.mean(recalls) < 0.99
