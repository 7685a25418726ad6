"""The choice of windows over a whole frame, and of their size and scale."""

import math
from dataclasses import dataclass, replace

import numpy as np

from vitfit.data.dataset import Dataset
from vitfit.data.marks import find_marks
from vitfit.deadline import Deadline
from vitfit.geometry import Size
from vitfit.models.model import Model
from vitfit.models.surgery import shortened
from vitfit.progress import log
from vitfit.training.examples import Examples, balanced_sample
from vitfit.training.windows.discovery import DEPTH_SHARE, Discovery, discover
from vitfit.training.windows.plan import WindowPlan, with_defect_head
from vitfit.training.windows.scale import (
    at_scale,
    frame_cost,
    has_defects,
    is_marked,
    likely_read,
    mostly_marked,
    scale_for,
    view_counts,
)
from vitfit.workflows.experiment import Experiment

_SIDE = 12
"""Of a window, in patches."""
_READING_SHARE, _DISCOVERY_SHARE = 0.35, 0.2
"""The most of a run that may go on reading validation and test frames, and on finding defects."""
_FEWEST_SEARCHED, _MOST_SEARCHED = 48, 480
_WITHIN_BUDGET = 0.7
_FEWEST_VIEWS = 3
_FEWEST_READ = 4
"""A latency budget must leave room for this many windows after the first look."""
_COARSER = 0.9
_LEAST_SCORE = 65.0
"""An AUROC. Below it, the frozen encoder's guesses are no better than none."""


def plan_windows(
    experiment: Experiment,
    source: Model,
    deadline: Deadline,
    *,
    frames_read: int,
    budget_ms: float | None = None,
) -> WindowPlan | None:
    """None if the data, the model or the recipe calls for a whole frame.

    The marks set the scale, or without any the frozen encoder's search for the defects. It falls
    until a frame meets the latency budget, and until there is time to read `frames_read` frames.
    """
    splits, recipe, patch = experiment.splits, experiment.recipe, source.contract.patch
    retrains, marked = experiment.retrains(source), is_marked(splits.train)
    as_asked = recipe.head != "plain" and recipe.unfreeze == "all" and recipe.augment != "heavy"
    able = source.can_shorten and (recipe.blocks or 0) <= source.depth
    if not (patch and able and as_asked and has_defects(splits.train, splits.sizes)):
        return None
    if retrains and not source.contract.windows:
        return None
    area = np.median([math.prod(size) for size in splits.sizes])
    if not (marked or retrains) and area < 1.5 * (_SIDE**2) * math.prod(patch):
        return None
    keeps = retrains and recipe.blocks in (None, source.depth)
    if keeps and source.contract.windows:
        model, wanted = source.on_scale(splits.sample_range), source.contract.windows.scale
    else:
        blocks = recipe.blocks or (source.depth + 1) // 2
        size = Size(_SIDE * patch.height, _SIDE * patch.width)
        model = shortened(experiment.framed(source, size, "pad"), blocks)
        model = with_defect_head(model, splits.train)
        wanted = scale_for(splits.train, max(patch)) if marked else 1.0
    remember = experiment.run_state.remember
    each = remember("window seconds", lambda: _seconds_each(experiment, model))
    costs = _Costs(experiment, model, each, deadline, frames_read, budget_ms)

    scale = remember("scale", lambda: costs.finest(wanted))
    limit = "--time or --max-latency" if budget_ms else "--time"
    if marked and not scale:
        log.warning("%s leaves too little to read windows, so the marks are not learned", limit)
    if not scale:
        return None
    if marked and scale < wanted:
        log.warning("the marks call for a scale of %g, but %s allows only %g", wanted, limit, scale)
    guesses = {}
    if not mostly_marked(splits.train):
        found = remember("discovery", lambda: costs.search(scale, fixed=marked or keeps))
        guesses = found["guesses"] if found["score"] >= _LEAST_SCORE else {}
        if not (marked or keeps):
            scale = found["scale"]
        if not scale or not (marked or any(guesses.values())):
            log.info("no small defect stands out, so the whole frame is read")
            return None
    contract = at_scale(model.contract, scale)
    views, teacher = costs.views(scale), "marks" if marked else "image labels"
    log.info("learning from %s: %s, about %.0f to an image", teacher, contract.reading, views)
    model = replace(model, contract=contract)
    return WindowPlan(model, each, views, costs.read(views), frames_read, guesses)


@dataclass(frozen=True)
class _Costs:
    """What each scale would cost in time, and the search among those that fit."""

    experiment: Experiment
    model: Model
    seconds_each: float
    deadline: Deadline
    frames_read: int
    budget_ms: float | None

    def views(self, scale: float, quantile: float | None = None) -> float:
        counts = view_counts(self.experiment.splits.sizes, at_scale(self.model.contract, scale))
        return float(np.mean(counts) if quantile is None else np.quantile(counts, quantile))

    def read(self, views: float) -> float:
        marks = np.mean([*map(len, find_marks(self.experiment.splits.train))])
        return (
            likely_read(views, max(float(marks), 0.3)) if self.experiment.recipe.max_drop else views
        )

    def finest(self, scale: float) -> float:
        """Zero if not even a few windows are affordable."""
        while not self._affordable(scale):
            if self.views(scale) < _FEWEST_VIEWS:
                return 0.0
            scale = round(_COARSER * scale, 4)
        return scale

    def search(self, scale: float, *, fixed: bool) -> Discovery:
        """At halved scales too. Unless it is `fixed`, the scale falls to what the time allows."""
        splits = self.experiment.splits
        images, seconds = splits.train + splits.validation, _DISCOVERY_SHARE * self.deadline.left

        def halved() -> list[float]:
            halves = (round(scale / 2**times, 4) for times in range(1, 4))
            return [scale, *(each for each in halves if self.views(each) >= _FEWEST_VIEWS + 1)]

        def affordable() -> float:
            return seconds / (
                self.seconds_each * DEPTH_SHARE * (2 + sum(map(self.views, halved())))
            )

        enough = min(_FEWEST_SEARCHED, len(images))
        while not fixed and affordable() < enough and self.views(scale) > _FEWEST_VIEWS:
            scale = round(_COARSER * scale, 4)
        count = int(np.clip(affordable(), 16, _MOST_SEARCHED))
        model = replace(self.model, contract=at_scale(self.model.contract, scale))
        device = self.experiment.run_state.distributed.device
        return discover(model, _to_search(images, count), halved(), device)

    def _affordable(self, scale: float) -> bool:
        usual, most = self.views(scale), self.views(scale, 0.95)
        reading = frame_cost(usual, self.read(usual)) * self.seconds_each * self.frames_read
        fewest = min(most, _FEWEST_READ) if self.experiment.recipe.max_drop else most
        slowest_ms = 1000 * self.seconds_each * frame_cost(most, fewest)
        in_budget = self.budget_ms is None or slowest_ms <= _WITHIN_BUDGET * self.budget_ms
        return in_budget and reading <= _READING_SHARE * self.deadline.left


def _to_search(images: Dataset, count: int) -> Dataset:
    """Up to three fifths of them defective, and no more good ones than are of use."""
    good = np.array(images.labels) == images.normal
    bad = np.flatnonzero(~good)
    bad = bad[
        balanced_sample([images.labels[at] for at in bad], max(3 * count // 5, count - good.sum()))
    ]
    others = np.random.default_rng(0).permutation(np.flatnonzero(good))
    return images.subset([*bad, *others[: max(min(count - len(bad), max(2 * len(bad), 100)), 2)]])


def _seconds_each(experiment: Experiment, model: Model) -> float:
    """Timed a second time, when the pictures are cached, as a frame is decoded only once."""
    state = experiment.run_state
    images = Examples(experiment.splits.train.paths, model.contract, state.folder)
    return min(images.seconds_each(model.module, state.distributed) for _ in range(2))
