"""The choices of a training that a user may fix."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from vitfit.data.splits import Splits
from vitfit.errors import InputError

Head = Literal["auto", "plain", "patch"]
Augment = Literal["auto", "none", "heavy"]
Unfreeze = Literal["none", "upper", "all"]
Method = Literal["mae", "dino"]

DEFAULT_TIME = "10m"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    head: Head = "auto"
    blocks: int | None = None
    unfreeze: Unfreeze = "all"
    augment: Augment = "auto"
    steps: int | None = None
    """Of all the unfreezing stages together. If not given, they follow from the data's size."""
    batch_size: int | None = None
    min_recall: Mapping[str, float] = field(default_factory=dict)
    """In points, by class."""
    kept_thresholds: tuple[str, ...] = ()
    """Classes whose thresholds stay, as the source does not say which recall they were set for."""
    max_drop: float = 1.0
    """The points that a first look may cost. At zero, every window is read."""
    seed: int = 0

    def check_against(self, splits: Splits) -> None:
        for label in self.min_recall:
            if label not in splits.train.classes:
                raise InputError(
                    f"a minimum recall is set for {label!r}, which is not a class: use one of "
                    f"{', '.join(splits.train.classes)}"
                )
            if label not in splits.validation.classes:
                raise InputError(
                    f"too few objects show {label!r} to hold any out for its threshold: add some"
                )
