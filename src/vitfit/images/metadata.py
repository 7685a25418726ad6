"""What the reader of any format reports about a file, and the limits that it keeps to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from PIL import Image

from vitfit.geometry import Size

if TYPE_CHECKING:
    from vitfit.images.samples import Samples

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 1_000_000_000
MAX_DECODED_BYTES = 2_000_000_000


class Refusal(Exception):
    """Why the file that is open cannot be used. `open_header` adds its name."""


@dataclass(frozen=True)
class Header:
    stored: Size
    """The size before `orientation` is applied."""
    orientation: int
    camera: str
    bands: int
    """Colour or measurement bands, without alpha."""
    profile: bytes | None
    pixels: "Image.Image | Callable[[], Samples]"
    """Not yet decoded: an image, or a reader of data that Pillow would clip or not open."""

    @property
    def size(self) -> Size:
        return Size(*self.stored[::-1]) if self.orientation in (5, 6, 7, 8) else self.stored


def camera_name(make: object, model: object) -> str:
    """Make and model, without the make twice where the model already starts with it."""
    make, model = (" ".join(str(part or "").replace("\0", " ").split()) for part in (make, model))
    repeated = model.casefold().startswith(make.casefold().partition(" ")[0])
    return model if repeated else f"{make} {model}".strip()


def check_decoded_bytes(count: int) -> None:
    if count > MAX_DECODED_BYTES:
        raise Refusal(
            f"over the limit of {MAX_DECODED_BYTES // 10**6} MB once decoded: scale it down"
        )
