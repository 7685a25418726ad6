"""Painting defects out of a picture with other parts of the same picture."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage, signal

from vitfit.images.decode import Decoded

Mask = NDArray[np.bool_]
Place = tuple[slice, ...]

_LARGEST_SHARE = 0.2
_RIM = 4
"""In pixels. A mark grows by this much, and blends into its surroundings over as much again."""
_REACH = 4


def painted_out(decoded: Decoded, marked: Mask) -> Decoded | None:
    """`marked` has the size of the layers. None if too little of the picture is left to copy from.

    Each marked part is replaced by the nearby part whose surroundings are most like its own.
    """
    if marked.mean() > _LARGEST_SHARE:
        return None
    layers = [np.atleast_3d(np.asarray(layer)) for layer in decoded.layers]
    picture = np.concatenate(layers, axis=2)
    (extent,) = ndimage.find_objects(marked.view(np.uint8)) or [(slice(0, 0),) * 2]
    near = tuple(slice(max(span.start - 3 * _RIM, 0), span.stop + 3 * _RIM) for span in extent)
    parts = np.zeros(marked.shape, np.int32)
    parts[near] = ndimage.label(ndimage.maximum_filter(marked[near], 6 * _RIM + 1))[0]
    for number, place in enumerate(ndimage.find_objects(parts), 1):
        distance = ndimage.distance_transform_edt(~(marked[place] & (parts[place] == number)))
        weights = np.clip(2 - distance / _RIM, 0, 1)[..., None]
        rim = (distance >= 2 * _RIM) & (distance <= 3 * _RIM)
        other = _best_match(picture, marked, place, rim, distance <= 3 * _RIM)
        if other is None:
            return None
        own, source = (picture[each].astype(np.float32) for each in (place, other))
        source += np.median((own - source)[rim], axis=0)
        picture[place] = (own + weights * (source - own)).round().clip(0, 255)
    edges = np.cumsum([layer.shape[2] for layer in layers])[:-1]
    pairs = zip(decoded.layers, np.split(picture, edges, axis=2), strict=True)
    return replace(
        decoded,
        layers=tuple(Image.frombytes(old.mode, old.size, new.tobytes()) for old, new in pairs),
    )


def _best_match(
    picture: NDArray[np.uint8], marked: Mask, place: Place, rim: Mask, needed: Mask
) -> Place | None:
    """The nearby box whose rim differs least from that of `place`, but for its brightness.

    None if every such box has a mark among its `needed` pixels.
    """
    reach = max(_REACH * min(rim.shape), *rim.shape)
    around = tuple(slice(max(span.start - reach, 0), span.stop + reach) for span in place)
    grey, own = picture[around].mean(axis=2), rim * picture[place].mean(axis=2)

    def sums(values: NDArray[Any], weights: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(signal.correlate(values, weights.astype(float), "valid", "fft"))

    free = sums(marked[around].astype(float), needed) < 0.5
    if not (free.any() and rim.any()):
        return None
    costs = (
        sums(grey**2, rim) - 2 * sums(grey, own) - (sums(grey, rim) - own.sum()) ** 2 / rim.sum()
    )
    corner = np.unravel_index(np.where(free, costs, np.inf).argmin(), costs.shape)
    starts = [span.start + int(offset) for span, offset in zip(around, corner, strict=True)]
    return tuple(slice(start, start + side) for start, side in zip(starts, rim.shape, strict=True))
