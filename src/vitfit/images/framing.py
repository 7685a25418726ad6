"""The arithmetic of fitting a frame to a model's size."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from vitfit.contract import Contract, Crop
from vitfit.geometry import Size

_WIDE_VARIATION = 1.5
_MOST_SIZES = 4


def scaled_size(image: Size, contract: Contract) -> Size:
    """The size to which the crop policy scales a whole image, before it cuts or pads."""
    if contract.crop == "center":
        # timm rounds a square and a rectangle differently, and both are matched here.
        goal = Size(*(math.floor(side / contract.crop_fraction) for side in contract.size))
        if goal.height == goal.width:
            return Size(*(int(goal.height * side / min(image)) for side in image))
        ratio = min(image.height / goal.height, image.width / goal.width)
    elif contract.crop == "pad":
        ratio = max(image.height / contract.size.height, image.width / contract.size.width)
    else:
        return contract.size
    return Size(*(max(round(side / ratio), 1) for side in image))


def scaled_by(image: Size, scale: float) -> Size:
    return Size(*(max(round(side * scale), 1) for side in image))


def placement(scaled: Size, size: Size) -> tuple[int, int]:
    """The row and column of the model's input at which the scaled image starts.

    They are negative where the image is cut.
    """
    spare = size.height - scaled.height, size.width - scaled.width
    top, left = (gap // 2 if gap > 0 else round(gap / 2) for gap in spare)  # As torchvision rounds.
    return top, left


def cut_off(sizes: Sequence[Size], contract: Contract) -> float:
    """The mean share of a frame that the `center` policy hides. The others cut by no fixed rule."""
    if contract.crop != "center" or not sizes:
        return 0.0
    hidden = sum(
        count * max(1 - math.prod(contract.size) / math.prod(scaled_size(image, contract)), 0)
        for image, count in Counter(sizes).items()
    )
    return hidden / len(sizes)


def crop_to_learn_with(contract: Contract, sizes: Sequence[Size]) -> Crop:
    """The whole frame, unless the model was already told to locate its object.

    Images of like shape are stretched, which wastes no patch. Where shapes vary widely, padded.
    """
    if contract.crop == "locate":
        return "locate"
    slim, wide = np.quantile(_aspects(sizes), [0.1, 0.9])
    return "pad" if wide / slim > _WIDE_VARIATION else "stretch"


def sizes_to_try(
    sizes: Sequence[Size], patch: Size, source_size: Size, most_area: float = math.inf
) -> list[Size]:
    """Ascending sizes in the images' shape, from the source's area up to what the images hold."""
    aspect = float(np.median(_aspects(sizes)))
    largest = min(float(np.quantile([math.prod(size) for size in sizes], 0.75)), most_area)
    least = min(math.prod(source_size), largest)
    areas = np.geomspace(
        least, largest, min(1 + round(math.log2(largest / least) + 0.2), _MOST_SIZES)
    )
    candidates: list[Size] = []
    for area in areas:
        size = size_on_grid(area, aspect, patch)
        if not candidates or math.prod(size) > 1.2 * math.prod(candidates[-1]):
            candidates.append(size)
    return candidates


def orientation_note(sizes: Sequence[Size], size: Size) -> str | None:
    """Point out a size that was probably typed as WIDTHxHEIGHT."""
    images, asked = math.log(np.median(_aspects(sizes))), math.log(size.width / size.height)
    if images * asked >= 0 or min(abs(images), abs(asked)) < math.log(1.1):
        return None
    return (
        f"size {size} is {size.spelled()}, but the images are "
        f"{'wider than they are high' if images > 0 else 'higher than they are wide'}: "
        f"sizes are HEIGHTxWIDTH, so you may mean {Size(size.width, size.height)}"
    )


def _aspects(sizes: Sequence[Size]) -> list[float]:
    return [size.width / size.height for size in sizes]


def size_on_grid(area: float, aspect: float, patch: Size) -> Size:
    height, width = math.sqrt(area / aspect), math.sqrt(area * aspect)
    return Size(
        max(round(height / patch.height), 1) * patch.height,
        max(round(width / patch.width), 1) * patch.width,
    )
