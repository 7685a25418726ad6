"""What a model is shown of one image. Each view is a row of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

from vitfit.contract import Contract
from vitfit.geometry import Size
from vitfit.images.decode import Box, Decoded
from vitfit.images.framing import placement, scaled_size
from vitfit.images.preprocess import Pixels, frame
from vitfit.images.windows import WindowPixels, pyramid


class Views(NamedTuple):
    pixels: Sequence[Pixels]
    """H x W x C each. The first shows as much of the frame as any."""
    boxes: tuple[Box, ...] = ()
    """Where each lies, in fractions of the upright photo. Padding lies outside 0 to 1."""
    size: Size = Size(1, 1)
    """Of that photo."""


def views_of(decoded: Decoded, contract: Contract) -> Views:
    """The frame under the contract's crop policy, or as its windows."""
    if contract.windows:
        windows = WindowPixels.of(reversed(pyramid(decoded, contract)), contract)
        return Views(windows, tuple(box for _, box in windows.windows), decoded.size)
    scaled = scaled_size(decoded.size, contract)
    row, column = placement(scaled, contract.size)
    (width, height), part = decoded.layers[0].size, decoded.box
    across, down = part.width / width / scaled.width, part.height / height / scaled.height
    left, top = part.left / width - column * across, part.top / height - row * down
    box = Box(left, top, left + contract.size.width * across, top + contract.size.height * down)
    size = decoded.size
    if contract.crop == "locate":
        size = Size(
            round(size.height * height / part.height), round(size.width * width / part.width)
        )
    return Views([frame(decoded, contract)], (box,), size)
