"""The record of one stage of a training. Reports read it, so it needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    name: str
    blocks: int | None
    steps: int
    seconds: float
    score: float
    """Balanced accuracy on validation data, in points."""
    kept: bool = False
