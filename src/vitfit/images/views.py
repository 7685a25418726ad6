"""What a model is shown of one image. Each view is a row of a batch."""

from typing import NamedTuple

from vitfit.contract import Contract
from vitfit.images.decode import Box, Decoded
from vitfit.images.framing import placement, scaled_size
from vitfit.images.preprocess import Pixels, frame


class Views(NamedTuple):
    pixels: Pixels
    """Views x H x W x C."""
    boxes: tuple[Box, ...] = ()
    """Where each lies, in fractions of the upright photo. Padding lies outside 0 to 1."""


def views_of(decoded: Decoded, contract: Contract) -> Views:
    """The frame under the contract's crop policy."""
    scaled = scaled_size(decoded.size, contract)
    row, column = placement(scaled, contract.size)
    (width, height), part = decoded.layers[0].size, decoded.box
    across, down = part.width / width / scaled.width, part.height / height / scaled.height
    left, top = part.left / width - column * across, part.top / height - row * down
    box = Box(left, top, left + contract.size.width * across, top + contract.size.height * down)
    return Views(frame(decoded, contract)[None], (box,))
