"""Painting defects out of a picture with other parts of the same picture."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from vitfit.images.decode import Decoded

_LARGEST_SHARE = 0.2
_RIM = 4
"""In pixels. A mark grows by this much, and blends into its surroundings over as much again."""
_REACH = 4


def painted_out(decoded: Decoded, marked: NDArray[np.bool_]) -> Decoded | None:
    """`marked` has the size of the layers. None if too little of the picture is left to copy from.

    Each marked part is replaced by the nearby part whose surroundings are most like its own.
    """
    if marked.mean() > _LARGEST_SHARE:
        return None
    layers = [np.atleast_3d(np.asarray(layer)) for layer in decoded.layers]
    picture = np.concatenate(layers, axis=2)
    parts, _ = ndimage.label(ndimage.maximum_filter(marked, 6 * _RIM + 1))
    for number, place in enumerate(ndimage.find_objects(parts), 1):
        distance = ndimage.distance_transform_edt(~(marked[place] & (parts[place] == number)))
        weights = np.clip(2 - distance / _RIM, 0, 1)[..., None]
        rim = (distance >= 2 * _RIM) & (distance <= 3 * _RIM)
        own = picture[place].astype(np.float32)
        sources = [
            picture[other].astype(np.float32)
            for other in _shifted(place, marked.shape)
            if not marked[other][distance <= 3 * _RIM].any()
        ]
        if not sources or not rim.any():
            return None
        source = min(sources, key=lambda each: float((each - own)[rim].var(axis=0).sum()))
        source += (own - source)[rim].mean(axis=0)
        picture[place] = (own + weights * (source - own)).round().clip(0, 255)
    edges = np.cumsum([layer.shape[2] for layer in layers])[:-1]
    pairs = zip(decoded.layers, np.split(picture, edges, axis=2), strict=True)
    return replace(
        decoded,
        layers=tuple(Image.frombytes(old.mode, old.size, new.tobytes()) for old, new in pairs),
    )


def _shifted(place: tuple[slice, ...], shape: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """The same box at other places in the picture: small steps first matter to thin marks."""
    steps = [
        [round(side * step / 3) for step in range(-3 * _REACH, 3 * _REACH + 1, 2)] + [0]
        for side in (span.stop - span.start for span in place)
    ]
    for down, across in product(*steps):
        rows = slice(place[0].start + down, place[0].stop + down)
        columns = slice(place[1].start + across, place[1].stop + across)
        if (
            min(rows.start, columns.start) >= 0
            and rows.stop <= shape[0]
            and columns.stop <= shape[1]
        ):
            yield rows, columns
