"""How the stages of `fit` share its time."""

import math
from collections.abc import Sequence

import numpy as np

from vitfit.deadline import Agenda, Deadline
from vitfit.geometry import Size
from vitfit.models.model import Model
from vitfit.training.windows.plan import WindowPlan
from vitfit.workflows.experiment import Experiment
from vitfit.workflows.gate import BASELINE


def schedule_fit(
    experiment: Experiment,
    source: Model,
    sizes: Sequence[Size],
    deadline: Deadline,
    *,
    windows: WindowPlan | None,
    budget_ms: float | None,
    trains_baseline: bool,
    compares: bool,
    learning_curve: bool,
) -> tuple[Agenda, float]:
    """The agenda of the trainings, and the seconds that the gate may spend timing models.

    A deadline that is too near for all of the stages is refused.
    """
    trains_baseline &= bool(windows) or sizes != [source.contract.size]
    test_images = len(experiment.splits.test or ())
    trained = experiment.seconds_each(source, sizes[-1])
    # Whatever trains, the serving file runs on the CPU.
    on_cpu = experiment.run_state.distributed.device.type == "cpu"
    served = trained if on_cpu else experiment.seconds_each(source, sizes[-1], "cpu")
    growth = math.prod(source.contract.size) / math.prod(sizes[-1])
    baseline_cost = float(np.clip(growth, 0.3, 1.5))
    # A budget that the whole model meets with ease is unlikely to need a second try.
    retries = 0.0 if budget_ms is None else 1.0 if budget_ms < 3000 * served else 0.4
    if windows:
        # A frame takes longer as windows, but the marks teach them more in each second.
        served, growth = (
            served * windows.seconds_a_frame / trained,
            trained / windows.seconds_a_frame,
        )
        baseline_cost, retries = 0.3 if windows.guesses else 0.14, 0.0
    weights = {
        "size": 0.45 * (len(sizes) > 1),
        "model": 1.3,
        "smaller": 0.6 * retries,
        "located": 0.6 * retries,
        BASELINE: 1.3 * baseline_cost * trains_baseline,
        "compared": 1.0 * compares,
        "curve": 0.8 * learning_curve,
        "compared curve": 0.8 * learning_curve * compares,
    }
    timing_seconds = min(0.015 * deadline.left, 10)
    # The gate reads the test images with each model, then times them and draws the report.
    models = 1 + growth + compares + retries
    closing = 8 + timing_seconds * (1 + compares + retries)
    closing += served * models * (test_images + (60 if budget_ms else 20))
    closing += served * min(2 * test_images, 260) * bool(experiment.splits.train.marks)  # Painting.
    least = experiment.least_seconds(trained) + 30 * served
    deadline.require(closing + least * sum(weights.values()) / weights["model"], "do all this")
    return Agenda(deadline.sooner(closing), weights), timing_seconds
