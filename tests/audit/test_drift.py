"""The drift tests, on made-up measurements whose truth is known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from vitfit.evaluation.appearance import NOTICEABLE
from vitfit.evaluation.drift import Observed, find_drift
from vitfit.evaluation.intervals import codes
from vitfit.evaluation.shifts import shift_p_values


def observed(random, name, objects=12, shots=5, likeness=0.7):
    """`likeness` is the share of the variance that the shots of one object have in common."""
    count = objects * shots

    def measure(width):
        common = random.normal(size=(objects, width)).repeat(shots, axis=0)
        own = random.normal(size=(count, width))
        return (likeness**0.5 * common + (1 - likeness) ** 0.5 * own).astype(np.float32)

    return Observed(
        paths=[Path(f"{name}{index}") for index in range(count)],
        groups=[f"{name}{index // shots}" for index in range(count)],
        embeddings=measure(16),
        appearances=10 * measure(len(NOTICEABLE)),
        truth=np.arange(count) % 2,
        predicted=np.arange(count) % 2,
    )


@pytest.mark.parametrize(("objects", "shots"), [(6, 8), (25, 1)])
def test_false_alarms_are_rare(objects, shots):
    random = np.random.default_rng(0)
    columns = {"camera": ["ab"[index // shots % 2] for index in range(objects * shots)]}
    alarms = sum(
        find_drift(*(observed(random, name, objects, shots) for name in "ab"), columns).drifted
        for _ in range(100)
    )
    assert alarms <= 5


def test_false_alarms_are_rare_when_nothing_says_which_shots_share_an_object():
    random, alarms = np.random.default_rng(0), 0
    for _ in range(40):
        sides = (observed(random, name, objects=12, shots=8) for name in "ab")
        unnamed = (replace(side, groups=[*map(str, side.paths)]) for side in sides)
        alarms += find_drift(*unnamed, {}).drifted
    assert alarms <= 2


def test_a_moderate_shift_in_independent_images_is_found():
    random = np.random.default_rng(0)
    for _ in range(5):
        old, new = observed(random, "a", 150, 1), observed(random, "b", 150, 1)
        new.appearances[:, 0] += 11
        new.embeddings[:] += 0.6
        found = [shift.name for shift in find_drift(old, new, {}).shifts if shift.drifted]
        assert found == ["embedding", "brightness"]


@pytest.mark.parametrize("shared", [False, True])
def test_p_values_are_even_when_nothing_has_drifted(shared):
    random, p_values = np.random.default_rng(0), []
    for seed in range(100):
        images = observed(random, "a", objects=10, shots=4)
        groups = codes(images.groups)
        new = random.random(40) < 0.5 if shared else groups < 4
        p_values += list(shift_p_values([images.embeddings], new, groups, seed))
    assert np.quantile(p_values, [0.1, 0.5]) == pytest.approx([0.1, 0.5], abs=0.1)


def test_a_shift_is_named_by_its_measure():
    random = np.random.default_rng(0)
    old, new = observed(random, "a", 20), observed(random, "b", 20)
    new.appearances[:, list(NOTICEABLE).index("sharpness")] -= 25
    result = find_drift(old, new, {})
    assert [shift.name for shift in result.shifts if shift.drifted] == ["sharpness"]
    assert result.overall.differs_in[0] == "lower sharpness"


def test_a_slight_shift_in_many_images_is_certain_but_is_no_drift():
    random = np.random.default_rng(0)
    old, new = observed(random, "a", 400, 2), observed(random, "b", 400, 2)
    new.embeddings[:] += 0.2
    result = find_drift(old, new, {})
    assert result.shifts[0].p_value < 0.01
    assert not result.drifted


def test_one_camera_among_many_is_found_with_its_loss():
    random = np.random.default_rng(0)
    old, new = observed(random, "a", 60), observed(random, "b", 60)
    new.embeddings[:40] += 3
    new.predicted[:40] = 0
    result = find_drift(old, new, {"camera": ["odd"] * 40 + ["usual"] * 260})
    odd, usual = result.sources
    assert (result.drifted, odd.value, odd.drifted, usual.drifted) == (True, "odd", True, False)
    assert set(odd.examples) <= set(new.paths[:40])
    assert 0 < odd.loss.low < odd.loss.value == 50 < odd.loss.high
    assert usual.loss.value == 0


def test_too_few_objects_are_not_an_all_clear():
    random = np.random.default_rng(0)
    result = find_drift(observed(random, "a", 3, 30), observed(random, "b", 2, 30), {})
    assert (result.drifted, result.too_small) == (False, True)
