"""The choice of windows over a whole frame, and of their size and scale."""

from dataclasses import replace

import numpy as np

from vitfit.deadline import Deadline
from vitfit.geometry import Size
from vitfit.models.model import Model
from vitfit.models.surgery import shortened
from vitfit.progress import log
from vitfit.training.examples import Examples
from vitfit.training.windows.scale import at_scale, is_marked, scale_for, view_counts
from vitfit.training.windows.train import WindowPlan, with_defect_head
from vitfit.workflows.experiment import Experiment

_SIDE = 12
"""Of a window, in patches."""
_READING_SHARE = 0.35
"""The most of a run that may go on reading validation and test frames."""
_WITHIN_BUDGET = 0.7
_FEWEST_VIEWS = 3
_COARSER = 0.9


def plan_windows(
    experiment: Experiment,
    source: Model,
    deadline: Deadline,
    *,
    frames_read: int,
    budget_ms: float | None = None,
) -> WindowPlan | None:
    """None if the data, the model or the recipe calls for a whole frame.

    The marks set the scale. It falls until a frame meets the latency budget, and until there is
    time to read `frames_read` frames.
    """
    splits, recipe, patch = experiment.splits, experiment.recipe, source.contract.patch
    retrains = experiment.retrains(source)
    as_asked = recipe.head != "plain" and recipe.unfreeze == "all" and recipe.augment != "heavy"
    able = source.can_shorten and (recipe.blocks or 0) <= source.depth
    if not (patch and able and as_asked and is_marked(splits.train)):
        return None
    if retrains and not source.contract.windows:
        return None
    if retrains and source.contract.windows and recipe.blocks in (None, source.depth):
        model, wanted = source.on_scale(splits.sample_range), source.contract.windows.scale
    else:
        blocks = recipe.blocks or (source.depth + 1) // 2
        size = Size(_SIDE * patch.height, _SIDE * patch.width)
        model = shortened(experiment.framed(source, size, "pad"), blocks)
        model, wanted = with_defect_head(model, splits.train), scale_for(splits.train, max(patch))
    each = experiment.run_state.remember("window seconds", lambda: _seconds_each(experiment, model))

    def affordable(scale: float) -> bool:
        counts = view_counts(splits.sizes, at_scale(model.contract, scale))
        in_time = np.mean(counts) * each * frames_read <= _READING_SHARE * deadline.left
        slowest_ms = 1000 * each * np.quantile(counts, 0.95)
        return bool(in_time and (budget_ms is None or slowest_ms <= _WITHIN_BUDGET * budget_ms))

    def finest() -> float:
        scale = wanted
        while not affordable(scale):
            if np.mean(view_counts(splits.sizes, at_scale(model.contract, scale))) < _FEWEST_VIEWS:
                return 0.0
            scale = round(_COARSER * scale, 4)
        return scale

    scale = experiment.run_state.remember("scale", finest)
    limit = "--time or --max-latency" if budget_ms else "--time"
    if not scale:
        log.warning("%s leaves too little to read windows, so the marks are not learned", limit)
        return None
    if scale < wanted:
        log.warning("the marks call for a scale of %g, but %s allows only %g", wanted, limit, scale)
    contract = at_scale(model.contract, scale)
    views = float(np.mean(view_counts(splits.sizes, contract)))
    log.info("learning from marks: %s, about %.0f to an image", contract.reading, views)
    return WindowPlan(replace(model, contract=contract), each, views)


def _seconds_each(experiment: Experiment, model: Model) -> float:
    """Timed a second time, when the pictures are cached, as a frame is decoded only once."""
    state = experiment.run_state
    images = Examples(experiment.splits.train.paths, model.contract, state.folder)
    return min(images.seconds_each(model.module, state.distributed) for _ in range(2))
