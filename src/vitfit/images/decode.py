"""From a file to an upright picture, decoded no larger than it is needed."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from vitfit.contract import SampleRange
from vitfit.geometry import Size
from vitfit.images.colour import in_srgb, opaque
from vitfit.images.headers import Header, Refusal, Source, open_header
from vitfit.images.samples import Samples

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def width(self) -> float:
        return self.right - self.left


@dataclass(frozen=True)
class Decoded:
    layers: tuple[Image.Image, ...]
    """One opaque picture, or a grey image for each band."""
    box: Box
    """The part of the layers that counts. A reduced JPEG ends in a fraction of a pixel."""
    size: Size
    """The size of that part at the file's own resolution."""
    profile: bytes | None
    open_range: SampleRange | None = None
    """What the file's values span, if it has over eight bits and no scale was known."""

    def resized(self, size: Size, resample: Image.Resampling) -> list[Image.Image]:
        """The layers in L or RGB. Colours are converted last, when the pixels are fewest."""
        first = self.layers[0]
        ready = first.size == size[::-1] and self.box == (0, 0, *first.size)
        return [
            in_srgb(layer if ready else layer.resize(size[::-1], resample, self.box), self.profile)
            for layer in self.layers
        ]

    def reduced_for(self, size: Size) -> Self:
        """With pixels averaged in squares, as far as leaves it `size`. That is quick."""
        factor = int(min(self.box.height / size.height, self.box.width / size.width) + 0.01)
        if factor < 2:
            return self
        layers = tuple(layer.reduce(factor) for layer in self.layers)
        return replace(self, layers=layers, box=Box(*(edge / factor for edge in self.box)))

    def part(self, share: Box) -> Self:
        """The part that `share` marks in fractions of the width and height."""
        box = self.box
        return replace(
            self,
            box=Box(
                box.left + share.left * box.width,
                box.top + share.top * box.height,
                min(box.left + share.right * box.width, box.right),
                min(box.top + share.bottom * box.height, box.bottom),
            ),
            size=Size(
                max(round(share.height * self.size.height), 1),
                max(round(share.width * self.size.width), 1),
            ),
        )


def open_picture(source: Source, at_least: Size | None = None) -> Image.Image:
    """The RGB picture that a person sees, without metadata.

    A large JPEG comes back reduced by 2, 4 or 8 if that leaves it `at_least` so large.
    """
    with open_header(source) as header:
        decoded = read_picture(header, at_least)
    picture = in_srgb(decoded.layers[0], decoded.profile).convert("RGB")
    picture.info = {}
    return picture


def read_picture(
    header: Header, at_least: Size | None, known: SampleRange | None = None
) -> Decoded:
    """`known` is the scale of other files of its kind, for one of over eight bits."""
    image, reduction = header.pixels, 1.0
    if not isinstance(image, Image.Image) or image.mode.startswith(("I", "F")):
        samples = _samples(header)
        decoded = _upright((opaque(samples.picture(known)),), header, header.profile)
        return decoded if known else replace(decoded, open_range=samples.open_range)
    if at_least:
        turned = header.size != header.stored
        if draft := image.draft(None, at_least if turned else at_least[::-1]):
            reduction = header.stored.width / draft[1][2]
    image.load()
    return _upright((opaque(image),), header, header.profile, reduction)


def read_bands(header: Header, count: int, known: SampleRange | None) -> Decoded:
    """Every band as it is stored: no band is taken for alpha, and no colour is converted."""
    bands = _samples(header).bands(known)
    if len(bands) != count:
        raise Refusal(
            f"it has {len(bands)} band(s) and the model reads {count}: use images like those "
            "that the model was made for, or vitfit transfer --channels"
        )
    return _upright(bands, header, None)


def _samples(header: Header) -> Samples:
    if not isinstance(image := header.pixels, Image.Image):
        return image()
    plain = image.convert() if image.mode in ("1", "P") else image
    return Samples(np.atleast_3d(np.asarray(plain)))


def _upright(
    layers: tuple[Image.Image, ...], header: Header, profile: bytes | None, reduction: float = 1.0
) -> Decoded:
    if header.orientation in _TURNS:
        layers = tuple(layer.transpose(_TURNS[header.orientation]) for layer in layers)
    height, width = (side / reduction for side in header.size)
    # The spare fraction of a pixel lies at the stored right and bottom, and turns with them.
    left = layers[0].width - width if header.orientation in (2, 3, 6, 7) else 0
    top = layers[0].height - height if header.orientation in (3, 4, 7, 8) else 0
    return Decoded(layers, Box(left, top, left + width, top + height), header.size, profile)
