"""What a search is asked for, and how it describes a candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vitfit.data.dataset import Dataset
from vitfit.errors import InputError
from vitfit.runtime import Device

DEFAULT_DROP = 1.0


def check_drop(max_drop: float | None) -> None:
    if max_drop is not None and not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop cannot be {max_drop}: give points from 0 to 100")


@dataclass(frozen=True)
class CompressionConfig:
    share: float = 1.0
    """Of the tokens, kept at each merge."""
    tolerance: float | None = None
    """The relative error above which a layer stays in float. None is all float."""
    blocks: int | None = None
    recovery_steps: int = 0
    float_layers: int = 0

    @property
    def name(self) -> str:
        precision = "float" if self.tolerance is None else "int8"
        parts = {
            precision
            + (f" but for {self.float_layers} layer(s)" if self.float_layers else ""): True,
            f"{self.blocks} blocks": self.blocks,
            f"merging to {self.share:.0%}": self.share < 1,
            "recovered": self.recovery_steps,
        }
        return ", ".join(part for part, present in parts.items() if present)


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    learn_from: Dataset | Sequence[Path]
    held_out: Dataset | Sequence[Path]
    slices: Sequence[str] = ()
    max_drop: float | None
    max_latency_ms: float | None
    min_recall: Mapping[str, float] = field(default_factory=dict)
    precision_of: CompressionConfig | None = None
    """If given, there is no search: the model keeps every token, in this design's precision."""
    seed: int = 0
    device: Device = "auto"
