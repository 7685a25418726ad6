"""What a report says, as plain data. report.json is a `Report`, less its pictures."""

from datetime import UTC, datetime

from pydantic import Field

from vitfit.compression.config import Optimisation
from vitfit.contract import Contract, Record
from vitfit.evaluation.accuracy import Evaluation
from vitfit.evaluation.compare import Comparison
from vitfit.evaluation.intervals import Estimate
from vitfit.evaluation.latency import Timing
from vitfit.geometry import Size
from vitfit.release.verdicts import Verdict
from vitfit.training.stage import Stage


def as_text(name: object) -> str:
    """A path in a form that JSON and HTML can hold, though its bytes need not be UTF-8."""
    return str(name).encode(errors="backslashreplace").decode()


class Picture(Record):
    jpeg: bytes = Field(default=b"", exclude=True, repr=False)
    """Encoded afresh from pixels, so it holds nothing else of the photo."""
    file: str
    lines: tuple[str, ...] = ()


class Gallery(Record):
    title: str
    caption: str
    pictures: tuple[Picture, ...]
    large: bool = False


class Sight(Record):
    """What a model's size and crop leave of the test images."""

    cut_off: float
    """The mean share of an image that the crop removes."""
    defects: int
    """How many are marked by a box or a mask."""
    defects_under_patch: int
    """How many of those cover less than one patch's area at the model's size."""
    grid: Picture | None = None


class Measured(Record):
    """One model on the test data."""

    name: str
    contract: Contract
    evaluation: Evaluation
    timing: Timing | None = None
    merges_tokens: bool = False
    sight: Sight | None = None
    against_candidate: Estimate | None = None
    """For an alternative: its balanced accuracy minus the candidate's."""


class Evidence(Record):
    """The part of a report that comes from the test data."""

    data: str
    candidate: Measured
    baseline: Measured | None = None
    comparison: Comparison | None = None
    differences: tuple[str, ...] = ()
    """What differs between the two models besides the resolution."""
    verdict: Verdict | None = None
    galleries: tuple[Gallery, ...] = ()
    warnings: tuple[str, ...] = ()


class Split(Record):
    name: str
    images: int
    groups: int
    classes: dict[str, int]
    """Images by class."""


class DataSummary(Record):
    splits: tuple[Split, ...]
    group: str | None = None
    """The column that kept each object on one side."""
    note: str | None = None


class SizeTrial(Record):
    size: Size
    score: float
    """Balanced accuracy on validation data, in points, as are the scores below."""
    chosen: bool = False


class Curve(Record):
    name: str
    points: tuple[tuple[int, float], ...]
    """The number of labelled images, and the score that they bought."""


class Report(Record):
    """Every section is optional."""

    title: str
    made: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    evidence: Evidence | None = None
    alternatives: tuple[Measured, ...] = ()
    """Other models on the same test data. One whose contract has no patch counts as a CNN."""
    data: DataSummary | None = None
    size_trials: tuple[SizeTrial, ...] = ()
    stages: tuple[Stage, ...] = ()
    learning_curves: tuple[Curve, ...] = ()
    optimisation: Optimisation | None = None
    notes: tuple[str, ...] = ()
