"""What `optimize` and `fit` share: the search on a model in memory, and its record."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from vitfit import bundle
from vitfit.compression.candidates import CandidateBuilder
from vitfit.compression.config import Candidate, CompressionConfig, Optimisation, SearchConfig
from vitfit.compression.search import search
from vitfit.compression.serving_calibration import calibrated, passes_needed
from vitfit.compression.window_limit import within_drop
from vitfit.deadline import Deadline
from vitfit.models.model import Model
from vitfit.progress import log, task


@dataclass(frozen=True)
class Optimised:
    model: Model
    graph: bytes
    chosen: Candidate
    optimisation: Optimisation

    @property
    def compression(self) -> CompressionConfig:
        return self.chosen.compression


def optimised(model: Model, config: SearchConfig, deadline: Deadline, folder: Path) -> Optimised:
    """It works in `folder`, and leaves nothing there."""
    with tempfile.TemporaryDirectory(dir=folder) as work:
        with task("Searching for the fastest serving file"):
            builder = CandidateBuilder(
                within_drop(model, config.max_drop), config, deadline, Path(work)
            )
            candidates, images = search(builder), builder.estimator.images
        chosen, model = next(each for each in candidates if each.chosen), builder.model
        graph = builder.graph(candidates.index(chosen))
        if passes_needed(model, config):
            reference = builder.graph(0)
            model, graph = calibrated(
                model, graph, None if graph == reference else reference, config
            )
    if chosen.rejected:
        log.warning(
            "nothing meets the latency budget at %s: the nearest is %s, whose %s",
            *(model.contract.size, chosen.name, chosen.rejected),
        )
    note = f"Losses are measured on {images} held-out labelled images."
    if model.head == "none":
        note = (
            "A backbone keeps every token and has no answers, so its loss is 100 times one minus "
            f"the cosine between its patches before and after, on {images} images."
        )
    elif chosen.estimated:
        note = (
            "There were no labels, so losses are estimated from the unoptimised model's "
            f"probabilities on {images} held-out images."
        )
    step = bundle.Step(
        action="optimize",
        new_grid=model.contract.grid,
        new_patch=model.contract.patch,
        tensors=dict.fromkeys(model.tensors(), "copied"),
        details={
            "graph": chosen.name,
            **vars(chosen.compression),
            "loss": chosen.loss,
            "estimated_loss": chosen.accuracy.estimate,
            "latency_ms": chosen.latency_ms,
        },
    )
    optimisation = Optimisation(
        candidates=candidates,
        max_drop=config.max_drop,
        max_latency_ms=config.max_latency_ms,
        note=note,
    )
    return Optimised(model.recorded(step), graph, chosen, optimisation)
