"""Images as batches of tensors, for learning from and for scoring."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from vitfit.contract import Contract
from vitfit.data.dataset import Dataset
from vitfit.evaluation.metrics import image_weights
from vitfit.images.preprocess import Pixels, normalise
from vitfit.progress import track
from vitfit.runtime import Floats
from vitfit.task import TASKS, Calibration, Targets, strata, task_name_for, task_of
from vitfit.training.augment import Augmentation
from vitfit.training.cache import pixel_cache
from vitfit.training.distributed import Distributed
from vitfit.training.sampling import Batch
from vitfit.training.speed import fast_attention, mixed_precision, reuse_freed_memory

Change = Callable[[Pixels], Pixels]
Columns = Callable[[list[Pixels]], list[Floats]]
"""From a few images to some arrays, each with a row for each image."""


class Examples:
    """Images in the frame of one contract, with their targets if they have any."""

    def __init__(
        self, images: Dataset | Sequence[Path], contract: Contract, folder: Path | None
    ) -> None:
        paths = images.paths if isinstance(images, Dataset) else images
        self.contract, self.task = contract, task_of(contract)
        self.truth: Targets = np.zeros(len(paths), np.intp)
        self._groups = images.groups if isinstance(images, Dataset) else [*map(str, paths)]
        if isinstance(images, Dataset):
            self.truth = self.task.scoring.targets(images, contract.labels)
        self._cache = pixel_cache(paths, contract, folder)
        self._places = np.arange(len(paths))

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Pixels:
        pixels: Pixels = self.pixels([index])[0]
        return pixels

    def pixels(self, indices: Sequence[int]) -> Pixels:
        return self._cache.take(self._places[list(indices)].tolist())

    @property
    def groups(self) -> list[str]:
        return [self._groups[place] for place in self._places]

    def beliefs(self, indices: list[int]) -> Tensor:
        targets = torch.from_numpy(self.truth[indices])
        return self.task.learning.certain(targets, len(self.contract.labels))

    def weights(self) -> list[float]:
        """Sampling weights that give each class an equal share."""
        return [*image_weights(self.truth)]

    def calibration(self, logits: Floats, trained_on: "Examples") -> Calibration:
        """Of a model that gave these images those logits."""
        return self.task.calibration.calibrate(logits, self.truth, trained_on.truth, self.contract)

    def augmented(self, batch: Batch, augmentation: Augmentation, device: torch.device) -> Tensor:
        pictures = zip(self.pixels(batch.indices), batch.generators, strict=True)
        return self.inputs([augmentation(*each) for each in pictures], device)

    def inputs(self, pixels: Sequence[Pixels], device: torch.device | None = None) -> Tensor:
        return torch.from_numpy(normalise(np.stack(pixels), self.contract)).to(device)

    def sample(self, count: int, seed: int = 0) -> "Examples":
        """At most `count` of them, taking rare classes whole before common ones are thinned."""
        sample, chosen = copy(self), balanced_sample(self.truth, count, seed)
        sample.truth, sample._places = self.truth[chosen], self._places[chosen]
        return sample

    def batches(
        self, description: str, rank: int = 0, processes: int = 1
    ) -> Iterator[tuple[range, list[Pixels]]]:
        """Every image once, a few at a time, shared out among the processes."""
        step = _batch_size(self.contract)
        starts = range(rank * step, len(self), processes * step)
        for start in track(starts, description, len(starts)):
            indices = range(start, min(start + step, len(self)))
            yield indices, list(self.pixels(indices))

    def logits(
        self, module: nn.Module, distributed: Distributed, change: Change = lambda p: p
    ) -> Floats:
        """Images x classes."""

        def column(pixels: list[Pixels]) -> list[Floats]:
            inputs = self.inputs([change(each) for each in pixels], distributed.device)
            return [module(inputs).float().cpu().numpy()]

        return self.read(module, distributed, column)[0]

    def read(self, module: nn.Module, distributed: Distributed, columns: Columns) -> list[Floats]:
        """`columns` of every image. Each process runs `module` on its share, and gets the whole."""
        with reading(module, distributed.device):
            batches = self.batches("Validating", distributed.rank, distributed.size)
            share = {indices.start: columns(pixels) for indices, pixels in batches}
        whole = {start: rows for part in distributed.gather(share) for start, rows in part.items()}
        return [*map(np.concatenate, zip(*(whole[start] for start in sorted(whole)), strict=True))]

    def seconds_each(self, module: nn.Module, distributed: Distributed) -> float:
        """How long `module` takes to read one image, its decoding included."""
        few = self.sample(_batch_size(self.contract))
        started = time.monotonic()
        pixels = list(few.pixels(range(len(few))))
        decoding, laps = time.monotonic() - started, []
        with reading(module, distributed.device):
            for _ in range(2):
                started = time.monotonic()
                module(few.inputs(pixels, distributed.device)).cpu()
                laps.append(time.monotonic() - started)
        return distributed.agree((min(laps) + decoding) / len(few))


class JoinedExamples(Examples):
    """Two sets in one frame, read from their own caches."""

    def __init__(self, first: Examples, second: Examples) -> None:
        self.contract, self.task, self._parts = first.contract, first.task, (first, second)
        self.truth = np.concatenate([first.truth, second.truth])
        self._places = np.arange(len(self.truth))

    def pixels(self, indices: Sequence[int]) -> Pixels:
        (first, second), places = self._parts, self._places[list(indices)].tolist()
        return np.stack(
            [first[at] if at < len(first) else second[at - len(first)] for at in places]
        )


@contextmanager
def reading(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Run `module` on the device in mixed precision, without gradients."""
    reuse_freed_memory()
    home = next(module.parameters()).device
    try:
        with torch.no_grad(), mixed_precision(device), fast_attention(module.to(device), device):
            yield
    finally:
        module.to(home)


def balanced_sample(targets: ArrayLike, count: int, seed: int = 0) -> NDArray[np.intp]:
    """Indices, in order, of `count` images drawn from each class in turn."""
    truth = strata(targets)
    shuffled = np.random.default_rng(seed).permutation(len(truth))
    turn = np.empty(len(truth), np.intp)
    for label in np.unique(truth):
        members = truth[shuffled] == label
        turn[members] = np.arange(members.sum())
    return np.sort(shuffled[np.argsort(turn, kind="stable")[:count]])


def balanced_subset(dataset: Dataset, count: int, seed: int = 0) -> Dataset:
    targets = TASKS[task_name_for(dataset)].scoring.targets(dataset, dataset.classes)
    return dataset.subset(balanced_sample(targets, count, seed))


def _batch_size(contract: Contract) -> int:
    return int(np.clip(2**19 // (contract.size.height * contract.size.width), 2, 32))
