"""What `fit` is asked and what it answers, with the checks that need no model."""

import os
from dataclasses import dataclass
from pathlib import Path

from vitfit.bundle import Bundle
from vitfit.compression.config import check_drop
from vitfit.contract import Crop
from vitfit.errors import InputError
from vitfit.geometry import SizeLike, parse_size
from vitfit.release.policy import Policy
from vitfit.release.verdicts import Verdict
from vitfit.report.records import Report
from vitfit.runtime import Device
from vitfit.training.recipe import Recipe


@dataclass(frozen=True)
class FitResult:
    path: Path
    baseline: str | None
    verdict: Verdict
    report: Report

    @property
    def passed(self) -> bool:
        return self.verdict.passed


@dataclass(frozen=True, kw_only=True)
class FitRequest:
    model: str
    output: Path
    origin: Bundle | None
    remembered: Policy
    no_group: bool
    size: SizeLike | None
    crop: Crop | None
    policy: Policy
    recipe: Recipe
    max_drop: float | None
    against: str | Path | None
    compare: str | Path | None
    learning_curve: bool
    note: str | None
    device: Device


def check_fit(size: SizeLike | None, max_drop: float | None) -> None:
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError("fit times a model, so it runs alone: use torchrun with vitfit train")
    if size not in (None, "auto"):
        parse_size(size)
    check_drop(max_drop)
