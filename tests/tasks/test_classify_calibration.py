import numpy as np
import pytest
import torch

from tests.tiny import tiny_model
from vitfit.models.surgery import fold_calibration, with_distillation_token
from vitfit.task import Calibration
from vitfit.tasks.classify.calibration import calibrate, with_thresholds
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
    fit = calibrate(spoiled, truth, trained_on, tiny_model().contract)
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


def test_a_threshold_meets_its_recall_on_new_images_nine_times_in_ten():
    contract = tiny_model().contract
    new_logits, new_truth = drawn_logits(60_000, seed=1000)
    holes = new_logits[new_truth == 1]
    fitted = (with_thresholds(contract, *drawn_logits(300, n), {"hole": 95}) for n in range(100))
    recalls = np.array([np.mean(decide(holes, each) == 1) for each in fitted])
    assert np.mean(decide(holes, contract) == 1) < 0.8
    assert np.mean(recalls >= 0.95) >= 0.9 and recalls.mean() < 0.99
