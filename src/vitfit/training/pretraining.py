"""Adapting an encoder to unlabelled images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from vitfit.deadline import Deadline
from vitfit.errors import InputError
from vitfit.models.loading import mae_decoder
from vitfit.models.model import Model
from vitfit.models.surgery import with_head
from vitfit.training.dino import DinoObjective
from vitfit.training.examples import Examples
from vitfit.training.loop import Objective, Plan, Run, run_loop
from vitfit.training.mae import MaeObjective
from vitfit.training.recipe import Method
from vitfit.training.record import training_step
from vitfit.training.run_state import RunState
from vitfit.training.sampling import seeded

_HELD_OUT = 24
_EPOCHS = 30
_REVIEWS = (0.1, 0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Pretrained:
    model: Model
    """A backbone."""
    run: Run
    reconstructions: Image.Image | None


def adapt_to_images(
    model: Model,
    paths: Sequence[Path],
    method: Method,
    *,
    steps: int | None,
    batch_size: int,
    seed: int,
    deadline: Deadline,
    run_state: RunState,
) -> Pretrained:
    distributed, start = run_state.distributed, with_head(model, "none")
    model = start.copy()
    shuffled = [paths[index] for index in np.random.default_rng(seed).permutation(len(paths))]
    held = int(np.clip(len(paths) // 10, 2, _HELD_OUT))
    train = Examples(shuffled[held:], model.contract, run_state.folder)
    held_out = Examples(shuffled[:held], model.contract, run_state.folder)
    each = train.seconds_each(model.module, distributed)
    step, review = each * batch_size * (2 if method == "mae" else 10), each * held
    distributed.lead(
        lambda: deadline.require(2 + 10 * step + 7 * review, f"pretrain with {method}")
    )
    with seeded(seed):
        objective: Objective
        if method == "mae":
            objective = MaeObjective(model, train, held_out, mae_decoder(_origin(model)))
        else:
            objective = DinoObjective(model, train, held_out, distributed)
    spare = run_state.remember("seconds", lambda: deadline.left - 2 * review - 2 * step)
    plan = Plan(
        examples=len(train),
        batch_size=batch_size,
        steps=steps or max(_EPOCHS * len(train) // batch_size, 100),
        seconds=spare if math.isfinite(spare) else None,
        seed=seed,
        reviews=_REVIEWS,
    )
    run = run_loop(
        objective,
        plan,
        description=f"Pretraining with {method.upper()}",
        device=distributed.kind,
        checkpoint=run_state.file(method),
    )
    if not run.scores:
        raise InputError(
            f"pretraining stopped before anything was worth keeping, because {run.stopped}: "
            "give more varied images, or train on the model as it is"
        )
    settings = {"method": method, "images": len(train), "batch_size": batch_size, "seed": seed}
    details = {**settings, "steps": run.steps, "stopped": run.stopped}
    record = training_step("pretrain", start, model, details)
    picture = objective.picture() if isinstance(objective, MaeObjective) else None
    return Pretrained(model.recorded(record), run, picture)


def _origin(model: Model) -> str:
    """The checkpoint that holds this encoder's decoder, or nothing if the encoder has changed."""
    untouched = all(step.action not in ("train", "pretrain", "shorten") for step in model.history)
    loaded = model.history[0]
    had_one = any(name.startswith("decoder.") for name in loaded.tensors)
    return (loaded.source or "") if untouched and had_one else ""
