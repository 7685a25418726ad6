"""All that must agree between training and serving."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from vitfit.geometry import Grid, Size, grid_of

Crop = Literal["stretch", "pad", "center", "locate"]
ChannelOrder = Literal["rgb", "bgr", "grey", "bands"]
Positions = Literal["learned", "sincos", "relative", "rotary", "windows", "none"]
Convention = Literal["timm", "transformers", "torchvision"]
Resample = Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]

NORMAL_NAMES = frozenset({"good", "ok", "clean", "normal", "free"})
"""What people call the class that means "no defect"."""


class Record(BaseModel):
    """Plain, immutable data that is written to and read from JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def changed(self, **fields: object) -> Self:
        """A copy with other values, checked like a new one."""
        return type(self)(**{**dict(self), **fields})


class Scale(Record):
    """The stored values that are black and white in files of over eight bits."""

    black: float
    white: float
    stated_white: float | None = None
    """The brightest value that the training files state. A file of another depth keeps its own."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.black < self.white:
            raise ValueError(f"white ({self.white}) must lie above black ({self.black})")
        return self


SampleRange = Scale | tuple[float, ...]
"""A scale, or what some values span, starting with the lowest and the highest."""


class Prefix(Record):
    """The tokens that stand before the patches, in this order."""

    class_tokens: int = 0
    distillation_tokens: int = 0
    register_tokens: int = 0
    position_rows: int = 0
    """How many of them have a row in the position table."""

    @property
    def count(self) -> int:
        return self.class_tokens + self.distillation_tokens + self.register_tokens


class FirstLook(Record):
    """Which windows the encoder reads, by the scores of the bundle's small network."""

    threshold: float
    """In log-odds. Windows that score less are skipped, but for the best few."""
    drop: float = Field(gt=0)
    """The points of accuracy that the threshold was allowed to cost."""
    most: int | None = Field(default=None, ge=2)
    """Set for a latency budget: no more windows are read, however many look defective."""


class Windows(Record):
    """How a frame is read as windows of the model's size."""

    scale: float = Field(gt=0)
    """The model's pixels to one of the image's."""
    overlap: int = Field(default=16, ge=0)
    """The least that neighbouring windows share, in the model's pixels."""
    first_look: FirstLook | None = None


class Contract(Record):
    size: Size
    patch: Size | None
    """None, as is `grid`, for a convolutional model."""
    grid: Grid | None
    prefix: Prefix = Prefix()
    positions: Positions = "learned"
    convention: Convention | None = None
    """How the positions were last resized; None if they never were."""
    channels: int = 3
    channel_order: ChannelOrder = "rgb"
    mean: tuple[float, ...]
    std: tuple[float, ...]
    """A value a channel, for pixels scaled to 0..1."""
    crop: Crop = "stretch"
    crop_fraction: float = 1.0
    """The share of the resized image's side that the `center` policy keeps."""
    windows: Windows | None = None
    """If set, the frame is also read in detail, and `crop` frames only the view of the whole."""
    resample: Resample = "bicubic"
    sample_range: Scale | tuple[float, float] | None = None
    """Format 1 holds a pair: what its training images of over eight bits span, zero included."""
    task: str = "classify"
    """The kind of answer: a name in `vitfit.task.TASKS`."""
    labels: tuple[str, ...] = ()
    normal: str | None = None
    """The class that means "no defect", if there is one."""
    thresholds: dict[str, float] = {}
    """A class here is the answer whenever its probability reaches its threshold."""
    priors: tuple[float, ...] = ()
    """Each class's share of the training data, if they differ. Logits treat classes as equal."""

    @property
    def first_look(self) -> FirstLook | None:
        return self.windows.first_look if self.windows else None

    def looking(self, first_look: FirstLook | None) -> Self:
        assert self.windows or not first_look, "only windows can be skipped"
        return self.changed(windows=self.windows and self.windows.changed(first_look=first_look))

    @property
    def reading(self) -> str:
        """How the model reads an image, in a few words."""
        scale = self.windows and self.windows.scale
        return f"{self.size} windows at scale {scale:g}" if scale else str(self.size)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.grid != (self.patch and grid_of(self.size, self.patch)):
            raise ValueError(f"grid {self.grid} is not size {self.size} over patch {self.patch}")
        if not len(self.mean) == len(self.std) == self.channels:
            raise ValueError(f"mean and std must each have {self.channels} values")
        if unknown := self.thresholds.keys() - set(self.labels):
            raise ValueError(f"thresholds name unknown classes: {sorted(unknown)}")
        if self.normal is not None and self.normal not in self.labels:
            raise ValueError(f"the normal class {self.normal!r} is not among the labels")
        if self.priors and len(self.priors) != len(self.labels):
            raise ValueError(f"priors must have a value for each of {len(self.labels)} classes")
        return self
