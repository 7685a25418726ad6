"""The documents that the server answers with. They are also its OpenAPI schemas."""

from typing import Literal

from pydantic import BaseModel, Field

from vitfit.geometry import Size

_VERSION = "The registry's version number, or for a single bundle the start of its digest."


class ImageRegion(BaseModel):
    label: str
    score: float
    box: tuple[int, int, int, int] = Field(
        description="Left, top, right and bottom, in pixels of the upright image."
    )


class ImageAnswer(BaseModel):
    name: str = Field(description="The upload's file name.")
    label: str
    index: int | None = Field(default=None, description="Absent for an unfamiliar frame.")
    unfamiliar: bool | None = Field(
        default=None, description="True for a frame unlike the training images, which has no class."
    )
    confidence: float = Field(description="The probability of `label`.")
    probabilities: dict[str, float] = Field(
        description="In falling order. Of over 100 classes, the five likeliest."
    )
    labels: tuple[str, ...] | None = Field(
        default=None, description="Every class that applies, if an image may have several."
    )
    defect_score: float | None = Field(
        default=None, description="The log-odds of a defect, if the model has a normal class."
    )
    regions: list[ImageRegion] | None = Field(
        default=None, description="Where the evidence lies, the strongest first."
    )
    heatmap: str | None = Field(
        default=None,
        description="With `heatmap`: a JPEG, as a data URL, of the evidence.",
    )


class Answer(BaseModel):
    version: int | str = Field(description=_VERSION)
    digest: str | None = Field(default=None, description="The SHA-256 of the bundle's manifest.")
    predictions: list[ImageAnswer] = Field(description="One for each upload, in order.")


class Health(BaseModel):
    """A caller without the token gets only `status`."""

    status: Literal["ok", "stale"] = Field(
        description="stale: still answering, but not with the registry's live version."
    )
    problem: str | None = None
    version: int | str | None = Field(default=None, description=_VERSION)
    digest: str | None = None
    size: Size | None = Field(default=None, description="Height and width.")
    labels: tuple[str, ...] | None = None
    engine: str | None = None


class Refusal(BaseModel):
    detail: str = Field(description="The cause, and what to do about it.")
