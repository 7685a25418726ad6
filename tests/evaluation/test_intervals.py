import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.metrics import balanced_accuracy_score

from benchmarks import simulations
from vitfit.evaluation.intervals import Sample, _score_bound
from vitfit.evaluation.metrics import balanced_accuracy, calibration

images = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 9), st.integers(-1, 1)), min_size=1, max_size=60
)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_balanced_accuracy_matches_scikit_learn():
    random = np.random.default_rng(0)
    truth, predicted = random.choice(3, 200, p=[0.8, 0.15, 0.05]), random.choice(4, 200)
    expected = 100 * balanced_accuracy_score(truth, predicted)
    assert balanced_accuracy(truth, predicted) == pytest.approx(expected)


def test_calibration_is_the_gap_between_confidence_and_accuracy():
    confidence = np.array([1.0] * 4 + [0.55] * 4, np.float32)
    found = calibration(confidence, np.array([1, 1, 1, 0, 1, 1, 0, 0], bool))
    assert found.error == pytest.approx((25 + 5) / 2)
    assert [(each.images, each.accuracy) for each in found.bins] == [(4, 50), (4, 75)]


@pytest.mark.parametrize("right", [0, 300, 499, 500])
def test_independent_images_get_the_exact_binomial_interval(right):
    found = Sample([0] * 500, range(500)).accuracy(np.arange(500) < right)
    exact = stats.binomtest(right, 500).proportion_ci()
    assert (found.low, found.high) == pytest.approx((100 * exact.low, 100 * exact.high), abs=0.03)


@pytest.mark.parametrize(("gains", "losses"), [(12, 3), (1, 20), (7, 7)])
def test_the_score_bound_agrees_with_a_likelihood_maximised_numerically(gains, losses):
    low = float(_score_bound(np.array(gains / 80), np.array(losses / 80), np.array(1.96**2 / 80)))

    def surprise(lost):
        return -np.log([lost + low, lost, 1 - 2 * lost - low]) @ [
            gains,
            losses,
            80 - gains - losses,
        ]

    lost = optimize.minimize_scalar(surprise, bounds=(max(0, -low), (1 - low) / 2)).x
    spread = np.sqrt((2 * lost + low - low**2) / 80)
    assert ((gains - losses) / 80 - low) / spread == pytest.approx(1.96, abs=0.01)


def test_six_shots_of_one_object_count_as_one():
    objects = np.arange(40)
    once, shots = Sample(objects % 2, objects), Sample(objects.repeat(6) % 2, objects.repeat(6))
    correct, changes = objects % 5 > 0, (objects % 5 == 0) * 1 - (objects % 13 == 1)
    for single, repeated in [
        (once.accuracy(correct), shots.accuracy(correct.repeat(6))),
        (once.difference(changes), shots.difference(changes.repeat(6))),
    ]:
        assert (repeated.low, repeated.high) == pytest.approx((single.low, single.high), abs=0.01)


@given(images)
def test_intervals_hold_their_estimate_and_swap_with_the_models(rows):
    classes, groups, changes = np.array(rows).T
    sample = Sample(classes, groups)
    accuracy, forward = sample.accuracy(changes >= 0), sample.difference(changes)
    backward = sample.difference(-changes)
    assert 0 <= accuracy.low <= accuracy.value <= accuracy.high <= 100
    assert -100 <= forward.low <= forward.value <= forward.high <= 100
    assert accuracy.low < accuracy.high and forward.low < forward.high
    assert (backward.low, backward.high) == pytest.approx((-forward.high, -forward.low), abs=1e-3)


@pytest.mark.parametrize("groups", [8, 200])
@pytest.mark.parametrize("likeness", [0.0, 0.6, 1.0])
@pytest.mark.parametrize("arrange", [lambda groups: simulations.mixed(groups, 4), simulations.rare])
def test_intervals_cover_the_truth(groups, likeness, arrange):
    layout = arrange(groups)
    hard = simulations.hardness(layout, likeness, trials=800, seed=0)
    for recalls in [(0.8, 0.8), (0.99, 0.99), (0.98, 0.7)]:
        assert simulations.accuracy_coverage(layout, hard, *recalls) >= 0.93
    for shares in [(0.01, 0.01), (0.12, 0.02)]:
        assert simulations.difference_coverage(layout, hard, *shares) >= 0.93
