"""The `locate` crop policy: find the object in a tiny view, and read only that part in detail.

Background is whatever is smooth and reaches the edge of the frame. There may be several kinds,
such as a card on a scanner's bed.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from vitfit.geometry import Size
from vitfit.images.decode import Box, Decoded, read_picture
from vitfit.images.headers import Source, open_header
from vitfit.images.stream import read_all

Mask = NDArray[np.bool_]

WHOLE = Box(0, 0, 1, 1)

_VIEW_CELLS = 12_000
_LEAST_STEP = 7
"""In grey levels: a smaller step between neighbouring cells is shading or noise."""
_SAME_COLOUR = 16
_THINNEST = 5
"""In cells: anything thinner is a border between two backgrounds, a hair or a speck."""
_MARGIN = 0.5
"""In cells. Those on both sides of the outline are in already, and more would cost detail."""
_WORTH_CROPPING = (0.01, 0.8)
_ENOUGH_DETAIL = 0.85


def read_located(read: Callable[[Size], Decoded], size: Size) -> Decoded:
    """Decode with `read(at_least)`, and mark the part that a model of `size` should see.

    The first decode has the detail for an object half as high and wide as the frame, so that
    only a smaller one costs a second.
    """
    decoded = read(Size(*(round(2 * _ENOUGH_DETAIL * side) for side in size)))
    region = _shaped_like(find_region(decoded), size, decoded.size)
    needed = Size(
        round(_ENOUGH_DETAIL * size.height / region.height),
        round(_ENOUGH_DETAIL * size.width / region.width),
    )
    reduced = decoded.box.width < decoded.size.width
    if reduced and (decoded.box.height < needed.height or decoded.box.width < needed.width):
        decoded = read(needed)
    return decoded.part(region)


def located_sizes(paths: Sequence[Path]) -> list[Size]:
    """The size of each image's object, in the image's own pixels."""

    def measure(source: Source) -> Size:
        with open_header(source) as header:
            decoded = read_picture(header, _view_size(header.size))
        return decoded.part(find_region(decoded)).size

    return list(read_all(measure, paths, "Locating objects"))


def find_region(decoded: Decoded) -> Box:
    """The object's box in fractions of the frame, or the whole frame if there is no clear one."""
    view = _view(decoded)
    if min(view.shape[1:]) < 4 * _THINNEST:
        return WHOLE
    found = _object(view)
    if not found.any():
        return WHOLE
    rows, columns = np.flatnonzero(found.any(axis=1)), np.flatnonzero(found.any(axis=0))
    height, width = found.shape
    region = Box(
        max(int(columns[0]) - _MARGIN, 0) / width,
        max(int(rows[0]) - _MARGIN, 0) / height,
        min(int(columns[-1]) + 1 + _MARGIN, width) / width,
        min(int(rows[-1]) + 1 + _MARGIN, height) / height,
    )
    least, most = _WORTH_CROPPING
    return region if least < region.height * region.width < most else WHOLE


def _view_size(size: Size) -> Size:
    scale = min((_VIEW_CELLS / (size.height * size.width)) ** 0.5, 1)
    return Size(*(max(round(side * scale), 1) for side in size))


def _view(decoded: Decoded) -> NDArray[np.uint8]:
    """Bands x rows x columns."""
    size = _view_size(decoded.size)
    small = (
        layer.resize(size[::-1], Image.Resampling.BILINEAR, decoded.box, reducing_gap=1.0)
        for layer in decoded.layers
    )
    return np.stack([np.asarray(band) for layer in small for band in layer.split()])


def _object(view: NDArray[np.uint8]) -> Mask:
    steps = _steps(view)
    areas, _ = ndimage.label(steps < max(_LEAST_STEP, 3 * np.percentile(steps, 30)))
    enclosed = ~_reaching_the_edge(areas)
    core = _large_pieces(_without_thin_parts(enclosed))
    if not core.any():
        return core

    # Thin parts, such as a handle, come back unless they run on to the edge as borders do.
    outlines, _ = ndimage.label(enclosed)
    found = core | (np.isin(outlines, outlines[core]) & ~_reaching_the_edge(outlines))

    # Where the object itself reaches the edge, so do its blank parts. Their colour tells them.
    ground = _ground_colour(view[:, core])
    beside = ndimage.maximum_filter(core, _THINNEST) & ~enclosed
    for area in np.unique(areas[beside]):
        colour = np.median(view[:, beside & (areas == area)], axis=1)
        if np.abs(colour - ground).max() < _SAME_COLOUR:
            found |= ndimage.maximum_filter(areas == area, _THINNEST)  # With its outline.
    return found


def _reaching_the_edge(pieces: NDArray[np.int32]) -> Mask:
    """The numbered pieces that touch the edge of the frame. Number 0 is no piece."""
    rim = np.concatenate([pieces[0], pieces[-1], pieces[:, 0], pieces[:, -1]])
    return np.isin(pieces, rim[rim > 0])


def _steps(view: NDArray[np.uint8]) -> NDArray[np.int16]:
    """The largest change across each cell, along either axis and in any band."""
    padded = np.pad(view, ((0, 0), (1, 1), (1, 1)), "edge").astype(np.int16)
    centre = padded[:, 1:-1, 1:-1]
    around = (padded[:, :-2, 1:-1], padded[:, 2:, 1:-1], padded[:, 1:-1, :-2], padded[:, 1:-1, 2:])
    steps: NDArray[np.int16] = np.max([np.abs(other - centre) for other in around], axis=(0, 1))
    return steps


def _without_thin_parts(mask: Mask) -> Mask:
    inner = ndimage.minimum_filter(mask, _THINNEST, mode="constant")
    opened: Mask = ndimage.maximum_filter(inner, _THINNEST)
    return opened


def _large_pieces(mask: Mask) -> Mask:
    pieces, _ = ndimage.label(mask)
    cells = np.bincount(pieces.ravel())
    cells[0] = 0
    large: Mask = (cells > 0.05 * cells.max())[pieces]
    return large


def _ground_colour(cells: NDArray[np.uint8]) -> NDArray[np.float64]:
    """What lies under the print: the lighter tones of a light object, the darker of a dark one."""
    colour: NDArray[np.float64] = np.percentile(cells, 80 if np.median(cells) > 100 else 20, axis=1)
    return colour


def _shaped_like(region: Box, size: Size, frame: Size) -> Box:
    """Widen or heighten the region to the model's shape, as far as the frame allows."""
    aspect = (size.width / size.height) / (frame.width / frame.height)
    width = min(max(region.width, region.height * aspect), 1)
    height = min(max(region.height, region.width / aspect), 1)
    left = min(max(region.left - (width - region.width) / 2, 0), 1 - width)
    top = min(max(region.top - (height - region.height) / 2, 0), 1 - height)
    return Box(left, top, left + width, top + height)
