"""A fixed sample of windows, for vetting flips and for learning what is familiar."""

from collections.abc import Sequence

import numpy as np

from vitfit.contract import Contract
from vitfit.familiarity import describe
from vitfit.images.preprocess import Pixels
from vitfit.models.model import Model
from vitfit.runtime import Floats
from vitfit.task import Targets
from vitfit.training.distributed import Distributed
from vitfit.training.examples import Examples, balanced_sample
from vitfit.training.finishing import Familiar
from vitfit.training.windows.crops import Frames

_MOST_WINDOWS = 160


class SampledWindows(Examples):
    """In memory. Each is anywhere on a good frame, or around one mark."""

    def __init__(
        self, pixels: Pixels, truth: Targets, frames: list[int], contract: Contract
    ) -> None:
        self.contract, self.truth, self._pixels, self._frames = contract, truth, pixels, frames
        self._places = np.arange(len(truth))

    @classmethod
    def of(cls, frames: Frames, indices: Sequence[int]) -> "SampledWindows | None":
        """Of the frames at `indices`, each of which is good or marked."""
        contract, random = frames.contract, np.random.default_rng(0)
        places = [
            (contract.labels.index(label or ""), index, at)
            for index in indices
            for at, label in enumerate([m.label for m in frames.marks[index]] or [contract.normal])
        ]
        chosen = [places[at] for at in balanced_sample([p[0] for p in places], _MOST_WINDOWS)]
        if not chosen:
            return None
        pixels = []
        for _, index, mark in chosen:
            finest = frames.pyramid(index)[0]
            around = frames.point_on(index, mark, random) if frames.marks[index] else None
            pixels.append(frames.crop(finest, around, (1, 1), random).pixels)
        truth, owners, _ = np.transpose(chosen)
        return cls(np.stack(pixels), truth, owners.tolist(), contract)

    def pixels(self, indices: Sequence[int]) -> Pixels:
        return self._pixels[self._places[list(indices)]]

    def familiar(self, model: Model, groups: Sequence[str], distributed: Distributed) -> Familiar:
        """`groups` has the object of each frame."""

        def columns(pixels: list[Pixels]) -> list[Floats]:
            embeddings = model.read(self.inputs(pixels, distributed.device))["embedding"]
            return [embeddings.float().cpu().numpy(), np.array([*map(describe, pixels)])]

        embeddings, descriptions = self.read(model.module, distributed, columns)
        return Familiar(embeddings, descriptions, [groups[index] for index in self._frames])
