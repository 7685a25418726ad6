"""The one training loop. What is learned is up to the objective."""

import math
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vitfit import progress
from vitfit.errors import InputError
from vitfit.images.stream import read_ahead
from vitfit.runtime import Device
from vitfit.training.distributed import Distributed
from vitfit.training.run_state import read_state, write_state
from vitfit.training.sampling import Batch, Sampler, seeded
from vitfit.training.speed import fast_attention, mixed_precision, reuse_freed_memory

CHECKPOINT_SECONDS = 30.0
_EMA_SHARE = 0.25
"""The time constant of the weights' exponential moving average (EMA), as a share of the run."""
_THREADS = {"cpu": 1, "accelerator": 4}
"""The threads that prepare batches. One means the loop's own, with nothing prepared ahead."""


class Objective(nn.Module):
    """Holds the modules that learn, and turns a batch of example indices into a loss.

    The loop moves it to the device and back. It leaves every module's train or eval mode alone.
    """

    device = torch.device("cpu")

    def parameter_groups(self) -> list[dict[str, Any]]:
        """AdamW groups, each with "params" and its peak "lr". Every other parameter is frozen."""
        raise NotImplementedError

    def prepare(self, batch: Batch) -> Batch:
        """The batch with its `tensors` filled in: reading and augmenting, on the CPU.

        It may run on other threads, ahead of its step, so it must not read what the steps change.
        """
        return batch

    def forward(self, batch: Batch) -> Tensor:
        """The mean loss over a prepared batch. Runs under mixed precision."""
        raise NotImplementedError

    def before_step(self, plan: "Plan", run: "Run") -> bool:
        """Upkeep that counts against the run's clock. True if it changed what `prepare` gives."""
        return False

    def seconds_owed(self) -> float:
        """How much sooner than planned a timed run must end, for the sake of what follows it."""
        return 0.0

    def after_step(self, fraction: float) -> None:
        """Upkeep that needs no gradient, such as updating an EMA teacher."""

    def review(self) -> float:
        """A score on held-out data, higher being better. Needed if the plan has reviews."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Plan:
    examples: int
    batch_size: int
    """Over all processes; rounded up so that each has an equal share."""
    steps: int
    seconds: float | None = None
    """If the steps would take longer, the schedule is squeezed to end by then."""
    seed: int = 0
    weights: Sequence[float] | None = None
    reviews: Sequence[float] = ()
    """The fractions of the run at which to review. The best reviewed state is the one kept."""
    averaged: bool = False
    """Whether the last review also tries the EMA of the weights, which overfits less."""
    warmup: float = 0.1


@dataclass
class Run:
    steps: int = 0
    seconds: float = 0.0
    fraction: float = 0.0
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    stopped: str | None = None
    """Why the run ended early, if it did."""


class Collapse(Exception):
    """Raised by an objective's `after_step` or `review` to end a run that has gone wrong."""


def run_loop(
    objective: Objective,
    plan: Plan,
    *,
    description: str,
    device: Device = "auto",
    checkpoint: Path | None = None,
) -> Run:
    """Train `objective` in place. If the `checkpoint` file exists, go on from it."""
    reuse_freed_memory()
    distributed = Distributed(device)
    learner = _Learner(objective, plan, distributed)
    if checkpoint and (saved := distributed.lead(lambda: read_state(checkpoint))):
        learner.restore(saved)
    run = learner.run
    began = time.monotonic() - run.seconds
    saved_at = run.seconds
    with (
        progress.task(description, 1.0) as update,
        fast_attention(objective, distributed.device),
        closing(learner),
    ):
        while run.fraction < 1 and not run.stopped:
            try:
                learner.step()
                run.seconds = distributed.agree(time.monotonic() - began)
                owed = distributed.agree(objective.seconds_owed())
                by_clock = run.seconds / max(plan.seconds - owed, 1e-9) if plan.seconds else 0.0
                learner.advance(min(1.0, max(run.steps / plan.steps, by_clock, run.fraction)))
            except Collapse as reason:
                run.stopped = f"{reason} at step {run.steps + 1}"
                progress.log.warning("%s stopped: %s", description, run.stopped)
            ended = run.fraction == 1 or run.stopped
            if checkpoint and (ended or run.seconds - saved_at >= CHECKPOINT_SECONDS):
                saved_at = run.seconds
                distributed.lead(lambda: write_state(learner.state(), checkpoint))
            update(run.fraction)
    learner.finish()
    return run


def rate_factor(fraction: float, warmup: float) -> float:
    """A linear warm-up, a plateau, and a linear decay over the last two thirds."""
    return min(0.05 + fraction / warmup if warmup else 1.0, 1.0, 1.5 * (1 - fraction))


class _Learner:
    def __init__(self, objective: Objective, plan: Plan, distributed: Distributed) -> None:
        self.objective, self.plan, self.distributed = objective, plan, distributed
        self.run = Run()
        self._best: dict[str, Tensor] | None = None
        self._was_learning = [(p, p.requires_grad) for p in objective.parameters()]
        objective.to(distributed.device).device = distributed.device
        groups = [{**group, "params": [*group["params"]]} for group in objective.parameter_groups()]
        self._parameters = [parameter for group in groups for parameter in group["params"]]
        objective.requires_grad_(False)
        for parameter in self._parameters:
            parameter.requires_grad_(True)
        self._ema = [each.detach().clone() for each in self._parameters if plan.averaged]
        self._peaks = [group["lr"] for group in groups]
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True)
        self._synchronised = distributed.synchronised(objective)
        batch_size = math.ceil(plan.batch_size / distributed.size) * distributed.size
        self._sampler = Sampler(plan.examples, batch_size, plan.seed, plan.weights)
        self._batches = self._prepared()

    def _prepared(self) -> Generator[Batch, None, None]:
        """The batches from the current step on.

        Threads serve where a DataLoader's worker processes would not: each of those would have its
        own copy of the disk cache's index and of the augmentation policy, and both change mid-run.
        """
        rank, size = self.distributed.rank, self.distributed.size
        steps = range(self.run.steps, self.plan.steps)
        batches = (self._sampler.batch(step, math.nan, rank, size) for step in steps)
        threads = _THREADS["cpu" if self.distributed.device.type == "cpu" else "accelerator"]
        for batch in read_ahead(self.objective.prepare, batches, threads):
            if isinstance(batch, InputError):
                raise batch
            yield batch

    def close(self) -> None:
        """Stop preparing batches."""
        self._batches.close()

    def step(self) -> None:
        run, distributed = self.run, self.distributed
        factor = rate_factor(run.fraction, self.plan.warmup)
        for group, peak in zip(self._optimizer.param_groups, self._peaks, strict=True):
            group["lr"] = peak * factor
        if self.objective.before_step(self.plan, run):
            self.close()
            self._batches = self._prepared()
        batch = next(self._batches)
        tensors = tuple(tensor.to(distributed.device) for tensor in batch.tensors)
        with torch.enable_grad():
            seed = hash((self.plan.seed, run.steps)) % 2**63
            with seeded(seed), mixed_precision(distributed.device):
                loss = self._synchronised(replace(batch, fraction=run.fraction, tensors=tensors))
            self._optimizer.zero_grad()
            loss.backward()
        norm = nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        mean_loss = sum(distributed.gather(loss.item())) / distributed.size
        if not math.isfinite(mean_loss + norm.item()):
            raise Collapse("the loss was not finite")
        self._optimizer.step()
        with torch.no_grad():
            self.objective.after_step(run.fraction)
        run.steps += 1
        run.losses.append(mean_loss)

    @torch.no_grad()
    def advance(self, fraction: float) -> None:
        """Note how much of the run is done, update the EMA, and review if that is due."""
        run = self.run
        weight, run.fraction = min((fraction - run.fraction) / _EMA_SHARE, 1.0), fraction
        averages = list(zip(self._ema, self._parameters, strict=False))
        for mean, parameter in averages:
            mean.lerp_(parameter, weight)
        self._review(sum(due <= fraction for due in self.plan.reviews) - len(run.scores))
        if averages and fraction == 1:
            for mean, parameter in averages:
                parameter.copy_(mean)
            self._review(1)

    def _review(self, times: int) -> None:
        """If one step makes several reviews due, they share one score."""
        if times:
            with mixed_precision(self.distributed.device):
                score = self.distributed.agree(self.objective.review())
            if score >= max(self.run.scores, default=-math.inf):
                self._best = {name: t.clone() for name, t in self.objective.state_dict().items()}
            self.run.scores += [score if math.isfinite(score) else -math.inf] * times

    def state(self) -> dict[str, Any]:
        return {
            "objective": self.objective.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "best": self._best,
            "means": self._ema,
            "run": vars(self.run),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(state["objective"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._ema = [mean.to(self.distributed.device) for mean in state["means"]]
        self._best, self.run = state["best"], Run(**state["run"])

    def finish(self) -> None:
        self._optimizer.zero_grad()
        if self._best:
            self.objective.load_state_dict(self._best)
        for parameter, was_learning in self._was_learning:
            parameter.requires_grad_(was_learning)
        self.objective.cpu().device = torch.device("cpu")
