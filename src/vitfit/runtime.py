"""What every way of running a model has in common."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from vitfit.contract import Contract

if TYPE_CHECKING:
    from vitfit.familiarity import Familiarity

Device = Literal["auto", "cpu", "cuda"]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Outputs:
    logits: Floats | None
    """B x classes; None for a backbone."""
    embedding: Floats
    """B x D."""
    heatmap: Floats | None = None
    """B x classes x rows x columns: each patch's evidence for each class, if the head gives it."""
    features: Floats | None = None
    """B x D x rows x columns, from a backbone's graph."""
    unfamiliar: NDArray[np.bool_] | None = None
    """B: whether each image is unlike the training images, if the model can tell."""

    def rows(self) -> Iterator["Outputs"]:
        """Each image's outputs, as a batch of one."""
        for index in range(len(self.embedding)):
            row = slice(index, index + 1)
            parts = {name: part[row] for name, part in vars(self).items() if part is not None}
            yield replace(self, **parts)


class Session(Protocol):
    @property
    def contract(self) -> Contract: ...

    @property
    def name(self) -> str:
        """The engine, device and precision, for people."""

    @property
    def familiarity(self) -> "Familiarity | None": ...

    def run(self, batch: Floats) -> Outputs:
        """Run a normalised B x C x H x W batch."""


@runtime_checkable
class Reentrant(Protocol):
    """A back end that several threads may run at once."""

    def single_threaded(self) -> Session:
        """The same model on one thread. With images waiting, one a core beats sharing each."""
