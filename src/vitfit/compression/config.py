"""What a search is asked for, and what it found. This needs no torch, so reports can use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from vitfit.contract import Record
from vitfit.data.dataset import Dataset
from vitfit.errors import InputError
from vitfit.runtime import Device

Images = Dataset | Sequence[Path]

DEFAULT_DROP = 1.0


def check_drop(max_drop: float | None) -> None:
    if max_drop is not None and not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop cannot be {max_drop}: give points from 0 to 100")


@dataclass(frozen=True)
class CompressionConfig:
    share: float = 1.0
    """The share of the tokens that each merge keeps."""
    tolerance: float | None = None
    """The relative error above which a layer stays in float. None keeps every layer in float."""
    blocks: int | None = None
    recovery_steps: int = 0
    """Steps of self-distillation."""
    float_layers: int = 0
    most_windows: int | None = None

    @property
    def name(self) -> str:
        precision = "float" if self.tolerance is None else "int8"
        parts = {
            precision
            + (f" but for {self.float_layers} layer(s)" if self.float_layers else ""): True,
            f"{self.blocks} blocks": self.blocks,
            f"merging to {self.share:.0%}": self.share < 1,
            "recovered": self.recovery_steps,
            f"at most {self.most_windows} windows": self.most_windows,
        }
        return ", ".join(part for part, present in parts.items() if present)


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    learn_from: Images
    held_out: Images
    slices: Sequence[str] = ()
    max_drop: float | None
    max_latency_ms: float | None
    min_recall: Mapping[str, float] = field(default_factory=dict)
    precision_of: CompressionConfig | None = None
    """If given, there is no search: the model keeps every token, in this config's precision."""
    seed: int = 0
    device: Device = "auto"


@dataclass(frozen=True)
class Loss:
    """In points of balanced accuracy."""

    points: float = 0.0
    """Measured on labels if there are any, else the estimate."""
    estimate: float = 0.0
    bound: float = 0.0
    """What must be within the limit: the larger of `points` and the estimate plus its error."""
    worse: tuple[str, ...] = ()
    """The classes and slices that are clearly worse."""


class Candidate(Record):
    """One serving file that the optimiser tried."""

    name: str
    latency_ms: float
    """The median from file to label."""
    loss: float | None
    """Points lost against the model that went in; None if it was never scored."""
    estimated: bool = False
    """The loss comes from the unoptimised model's probabilities, not from labels."""
    chosen: bool = False
    rejected: str | None = None
    """If the chosen one is rejected, nothing met the latency budget and it came nearest."""
    # The search decides by these, and reports leave them out.
    compression: CompressionConfig = Field(default=CompressionConfig(), exclude=True)
    accuracy: Loss = Field(default=Loss(), exclude=True)
    p95_ms: float = Field(default=0.0, exclude=True)


class Optimisation(Record):
    candidates: tuple[Candidate, ...]
    """The first is the model as it went in."""
    max_drop: float | None = None
    max_latency_ms: float | None = None
    note: str | None = None


def paths_of(images: Images) -> Sequence[Path]:
    return images.paths if isinstance(images, Dataset) else images
