"""Which examples a step sees. It depends on the seed and the step alone, so a run can resume."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

_GLOBAL_GENERATOR = threading.RLock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's global generator for this block. Threads share it, so they take turns."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@dataclass(frozen=True)
class Batch:
    """One process's share of a step."""

    indices: list[int]
    generators: list[np.random.Generator]
    """One for each example. Draws from these do not depend on the number of processes."""
    fraction: float
    """How much of the run is done, from 0 to 1. It is not yet known in `Objective.prepare`."""
    tensors: tuple[torch.Tensor, ...] = ()
    """What `Objective.prepare` made. The loop moves them to the device."""


class Sampler:
    """Shuffled epochs. With weights, an example recurs in an epoch in proportion to its weight."""

    def __init__(
        self, examples: int, batch_size: int, seed: int, weights: Sequence[float] | None = None
    ) -> None:
        self._examples, self._batch_size, self._seed = examples, batch_size, seed
        shares = np.ones(examples) if weights is None else np.asarray(weights, float)
        self._edges = np.cumsum(shares) * (examples / shares.sum())
        self._epoch, self._order = -1, np.empty(0, np.intp)

    def batch(self, step: int, fraction: float, rank: int = 0, processes: int = 1) -> Batch:
        first = step * self._batch_size
        places = range(first + rank, first + self._batch_size, processes)
        indices = [int(self._shuffled(p // self._examples)[p % self._examples]) for p in places]
        generators = [np.random.default_rng([self._seed, 1, place]) for place in places]
        return Batch(indices, generators, fraction)

    def _shuffled(self, epoch: int) -> NDArray[np.intp]:
        if epoch != self._epoch:
            generator = np.random.default_rng([self._seed, 0, epoch])
            # Evenly spaced draws give each example its share to within one; random ones would not.
            draws = np.arange(self._examples) + generator.uniform(0.001, 0.999)
            self._epoch = epoch
            self._order = generator.permutation(np.searchsorted(self._edges, draws))
        return self._order
