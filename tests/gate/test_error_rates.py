"""Quick, seeded versions of benchmarks/simulations.py."""

import numpy as np
import pytest

from benchmarks import simulations
from benchmarks.simulations import draw_changes, fails, hardness, independent, mixed, passes
from vitfit.evaluation.compare import compare
from vitfit.evaluation.scores import Scores
from vitfit.release.rules import accuracy_rule, overall_outcome, parts_rule


def compared(layout, changes, columns=None):
    def scores(wrong):
        return Scores(tuple("abcd"), layout.classes, layout.classes + wrong, np.ones(len(wrong)))

    groups = list(map(str, layout.groups))
    return compare(scores(changes < 0), scores(changes > 0), groups, columns, margin=2)


@pytest.mark.parametrize("layout", [mixed(8), mixed(200, 4)], ids=lambda layout: layout.name)
@pytest.mark.parametrize("likeness", [0.0, 0.5, 1.0])
def test_the_gate_is_seldom_wrong(layout, likeness):
    hard = hardness(layout, likeness, trials=500, seed=0)
    for fixed in (0.0, 0.08):
        assert passes(layout, draw_changes(hard, fixed, fixed + 0.025)).mean() <= 0.05
    assert fails(layout, draw_changes(hard, 0.1, 0.1)).mean() <= 0.05


@pytest.mark.parametrize(
    ("layout", "fixed", "broken"),
    [
        (mixed(8), 0.1, 0.0),
        (mixed(8), 0.05, 0.0),
        (mixed(8), 0.85 * 0.25, 0.15 * 0.75),
        (independent(1000), 0.01, 0.01),
    ],
)
def test_the_gate_can_say_yes(layout, fixed, broken):
    assert simulations.pass_rate(layout, 0.0, fixed, broken, trials=500) >= 0.8


def test_the_simulation_decides_as_the_gate_does():
    layout = mixed(12, 12)
    columns = {
        str(number): list(map(str, column))
        for number, column in enumerate(simulations.slice_columns(layout))
    }
    lost = np.linspace(0, 0.3, 16)[:, None]
    changes = draw_changes(hardness(layout, 0.1, trials=16, seed=0), 0.08, lost)
    outcomes = []
    for trial in changes:
        comparison = compared(layout, trial, columns)
        outcomes.append(overall_outcome([accuracy_rule(comparison), parts_rule(comparison)]))
    cleared = passes(layout, changes) & ~simulations.held_back(layout, changes)
    unfailed = np.where(cleared, "pass", "not enough evidence")
    assert outcomes == np.where(fails(layout, changes), "fail", unfailed).tolist()
    assert len(set(outcomes)) == 3


def test_the_groups_asked_for_are_about_what_it_takes():
    def outcome(groups):
        place = np.arange(groups * 24) % 24
        comparison = compared(mixed(groups), (place < 2) * 1.0 - (place > 21))
        return accuracy_rule(comparison).outcome, comparison.more_groups

    unsettled, more = outcome(8)
    assert unsettled == "not enough evidence"
    assert outcome(8 + more)[0] == "pass"
    assert outcome(8 + more * 3 // 4)[0] == "not enough evidence"
