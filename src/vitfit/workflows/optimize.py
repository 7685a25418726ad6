"""What `optimize` and `fit` share: the search on a model in memory, and its account."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from vitfit import bundle
from vitfit.compression.config import CompressionConfig, SearchConfig
from vitfit.compression.search import search
from vitfit.compression.serving_calibration import calibrated, needs_calibration
from vitfit.data.dataset import Dataset
from vitfit.deadline import Deadline
from vitfit.models.model import Model
from vitfit.progress import log
from vitfit.report.records import Candidate, Optimisation


@dataclass(frozen=True)
class Optimised:
    model: Model
    graph: bytes
    compression: CompressionConfig
    optimisation: Optimisation

    @property
    def chosen(self) -> Candidate:
        return next(each for each in self.optimisation.candidates if each.chosen)


def optimised(model: Model, config: SearchConfig, deadline: Deadline, folder: Path) -> Optimised:
    """It works in `folder`, and leaves nothing there."""
    with tempfile.TemporaryDirectory(dir=folder) as work:
        outcome = search(model, config, deadline, Path(work))
        graph = outcome.chosen.file.read_bytes()
        if needs_calibration(model):
            exact = outcome.chosen.compression.name == outcome.attempts[0].compression.name
            reference = None if exact else outcome.attempts[0].file.read_bytes()
            model, graph = calibrated(
                model, graph, reference, config.held_out, config.learn_from, config.min_recall
            )
    chosen, estimated = outcome.chosen, not isinstance(config.held_out, Dataset)
    if chosen.rejected:
        log.warning(
            "nothing meets the latency budget at %s: the nearest is %s, whose %s",
            *(model.contract.size, chosen.compression.name, chosen.rejected),
        )
    candidates = tuple(
        Candidate(
            name=attempt.compression.name,
            latency_ms=attempt.latency_ms,
            loss=attempt.loss.points,
            estimated=estimated,
            chosen=attempt is chosen,
            rejected=attempt.rejected,
        )
        for attempt in outcome.attempts
    )
    note = f"Losses are measured on {outcome.held_out} held-out labelled images."
    if model.head == "none":
        note = (
            "A backbone keeps every token and has no answers, so its loss is 100 times one minus "
            f"the cosine between its patches before and after, on {outcome.held_out} images."
        )
    elif estimated:
        note = (
            "There were no labels, so losses are estimated from the unoptimised model's "
            f"probabilities on {outcome.held_out} held-out images."
        )
    step = bundle.Step(
        action="optimize",
        new_grid=model.contract.grid,
        new_patch=model.contract.patch,
        tensors=dict.fromkeys(model.tensors(), "copied"),
        details={
            "graph": chosen.compression.name,
            **vars(chosen.compression),
            "loss": chosen.loss.points,
            "estimated_loss": chosen.loss.estimate,
            "latency_ms": chosen.latency_ms,
        },
    )
    return Optimised(
        model.recorded(step),
        graph,
        chosen.compression,
        Optimisation(
            candidates=candidates,
            max_drop=config.max_drop,
            max_latency_ms=config.max_latency_ms,
            note=note,
        ),
    )
