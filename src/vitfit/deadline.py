"""A time budget that stages divide among themselves."""

import math
import time
from dataclasses import dataclass

from vitfit import units
from vitfit.errors import InputError


class TooLittleTime(InputError):
    """The work was refused before it began."""


@dataclass(frozen=True)
class Deadline:
    at: float = math.inf
    allowed: float = math.inf
    """The whole budget that this is a part of, in seconds."""

    @classmethod
    def after(cls, duration: str | float | None) -> "Deadline":
        """Starts now. None never ends."""
        seconds = math.inf if duration is None else units.seconds(duration)
        return cls(time.monotonic() + seconds, seconds)

    @property
    def left(self) -> float:
        return max(self.at - time.monotonic(), 0.0)

    def share(self, fraction: float) -> "Deadline":
        """Ends when that fraction of the time left has passed."""
        return Deadline(time.monotonic() + fraction * self.left, self.allowed)

    def sooner(self, seconds: float) -> "Deadline":
        return Deadline(self.at - seconds, self.allowed)

    def require(self, seconds: float, work: str) -> None:
        """Refuse work that cannot be done in the time left."""
        short = seconds - (self.at - time.monotonic())
        if short > 0:
            enough = 10 * math.ceil(1.2 * (self.allowed + short) / 10)
            raise TooLittleTime(
                f"{units.spell_seconds(self.allowed)} is too short to {work} on this machine: "
                f"give --time {units.spell_seconds(enough)} or more, or a smaller model or size"
            )


class Agenda:
    """Tasks that share a deadline by weight. What one leaves unspent goes to those after it."""

    def __init__(self, deadline: Deadline, weights: dict[str, float]) -> None:
        self._deadline, self._weights = deadline, dict(weights)

    def start(self, task: str) -> Deadline:
        """The deadline of a task that begins now."""
        total = sum(self._weights.values())
        weight = self._weights.pop(task)
        return self._deadline.share(weight / total if weight else 0.0)

    def skip(self, *tasks: str) -> None:
        for task in tasks:
            del self._weights[task]
