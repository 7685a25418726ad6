"""The documents that the server answers with. They are also its OpenAPI schemas."""

from typing import Literal

from pydantic import BaseModel, Field

from vitfit.geometry import Size

_VERSION = "The registry's version number, or for a single bundle the start of its digest."


class ImageAnswer(BaseModel):
    name: str = Field(description="The upload's file name.")
    label: str
    index: int | None = Field(default=None, description="Absent for an unfamiliar frame.")
    unfamiliar: bool | None = Field(
        default=None, description="True for a frame unlike the training images, which has no class."
    )
    confidence: float = Field(description="The probability of `label`.")
    probabilities: dict[str, float] | None = Field(
        default=None, description="With `heatmap`: the likeliest classes, in falling order."
    )
    heatmap: str | None = Field(
        default=None,
        description="With `heatmap`: a JPEG, as a data URL, of the evidence for `label`.",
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
