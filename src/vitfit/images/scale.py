"""Which values are black and white, for files of over eight bits: of one file, and of a set."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vitfit.contract import SampleRange, Scale
from vitfit.errors import InputError
from vitfit.progress import log

ROWS_AT_ONCE = 256
_CEILINGS = (1023, 4095, 16383, 32767, 65535)
"""What a saturated or stuck pixel reads."""
_NO_DATA = (0, -9999, -32768, float(np.finfo(np.float32).min))
"""What a dead pixel reads, and what fills a border."""
_HEADROOM = 1 / 6


class Extent(NamedTuple):
    """What one file's values span, without stuck pixels, dead pixels and empty borders."""

    low: float
    high: float
    median: float
    pixels: int
    stated_white: float = 0


class FittedScale(Scale):
    """The scale that suits a set, and the values that any other scale would have to hold."""

    low: float
    high: float


def extent_of(values: NDArray[Any]) -> Extent:
    """Of H x W x bands. A value counts if a block of 2x2 pixels reaches it, or nearly does."""
    step = max(round((values.size / 50_000) ** 0.5), 1)
    sample = _measured(values[::step, ::step])
    if not sample.size:
        sample = np.zeros(1)
    low, median, high = np.percentile(sample, (3, 50, 97), method="nearest").tolist()
    strips = [values[top : top + ROWS_AT_ONCE + 1] for top in range(0, len(values), ROWS_AT_ONCE)]
    for strip in strips:
        if (blocks := _measured(_blocks(strip, np.maximum), _CEILINGS)).size:
            low = min(low, float(blocks.min()))
        if (blocks := _measured(_blocks(strip, np.minimum), _CEILINGS)).size:
            high = max(high, float(blocks.max()))
    least, most = np.array([low - 2 * (high - low), high + 2 * (high - low)], np.float64)
    for strip in strips:
        if (near := _measured(strip[(strip >= least) & (strip <= most)])).size:
            low, high = min(low, float(near.min())), max(high, float(near.max()))
    return Extent(low, high, median, values.shape[0] * values.shape[1])


def least_depth(low: float, high: float, *, floats: bool = False) -> Scale:
    """The natural scale for these values and zero.

    Float pictures run from 0 to 1, give or take some overshoot. Sensors write 10, 12 or 14 bits
    into a 16-bit file, so for anything else this is the least even depth that fits.
    """
    low, high = min(low, 0), max(high, 0)
    bits = max(8, int(high - low).bit_length())
    reach = 1 if floats and high - low < 2 else 2 ** (bits + bits % 2) - 1
    return Scale(black=low, white=low + reach)


def window(low: float, high: float) -> Scale:
    """These values with room on both sides, so that what lies beyond them stands out."""
    room = _HEADROOM * (high - low)
    return Scale(black=low - room if low < 0 else max(low - room, 0), white=high + room)


def shared_range(ranges: Sequence[SampleRange]) -> FittedScale | None:
    """The scale for a set, from each file's `Extent`. A few stray files do not set it."""
    if not ranges:
        return None
    extents = np.array(ranges)
    strays = max(len(extents) // 50, min(len(extents) // 10, 5))
    whites, counts = np.unique(extents[:, -1], return_counts=True)
    # Files that leave their depth open need the scale. Those that state another keep their own.
    stated = 0 if whites[0] == 0 and counts[0] > strays else whites[counts.argmax()]
    lows, highs, medians, pixels, _ = extents[extents[:, -1] == stated].T
    strays = min(strays, len(lows) // 10)
    low, high = float(np.sort(lows)[strays]), float(np.sort(highs)[-1 - strays])
    if not stated:
        _check_one_depth(lows, highs, pixels, high)

    span, alike = high - low, (low <= medians) & (medians <= high)
    white = stated or least_depth(0, high, floats=high <= 1).white
    # Small numbers are as likely to be degrees or metres as tones, so they must fill more.
    fills = span >= white / (2 if white <= 255 else 5) and 0 <= low <= 2 * span
    hides_spots = high + _HEADROOM * span > white and (highs[alike] > white).any()
    if fills and not hides_spots:
        scale = Scale(black=0, white=white)
    elif not span:
        scale = least_depth(low, high, floats=True)
    else:
        low, high = lows[lows >= low - span].min(), highs[highs <= high + span].max()
        scale = window(low, high)
    if outside := int(((medians < scale.black) | (medians > scale.white))[highs != 0].sum()):
        log.warning(
            "%d image(s) lie mostly outside the values %g to %g of the others, and are clipped",
            *(outside, scale.black, scale.white),
        )
    return FittedScale(
        black=scale.black, white=scale.white, stated_white=stated or None, low=low, high=high
    )


def scale_to_use(own: SampleRange | None, new: SampleRange | None) -> SampleRange | None:
    """A model keeps its `own` scale, which its weights are used to, while that suits the data."""
    if not isinstance(new, FittedScale):
        return new or own
    if isinstance(own, tuple):
        own = least_depth(own[0], own[1])
    if (
        own
        and own.stated_white == new.stated_white
        and own.black <= new.low <= new.high <= own.white
        and own.white - own.black <= 2 * (new.white - new.black)
    ):
        return own
    return Scale(black=new.black, white=new.white, stated_white=new.stated_white)


def _check_one_depth(
    lows: NDArray[Any], highs: NDArray[Any], pixels: NDArray[Any], high: float
) -> None:
    """Dark scenes end anywhere, but a shallower camera's files stop at the top of its depth.

    They give it away by saturating there, by filling that depth, or by a frame size of their own.
    """
    for bits in 8, 10, 12, 14:
        top = 2**bits - 1
        if high <= 2 * top or ((top < highs) & (highs <= 1.5 * top)).any():
            continue
        shallow, several = highs <= top, max(3, len(highs) / 20)
        filling = shallow & (highs > 0.8 * top) & (highs - lows > top / 2)
        apart = shallow & (highs > top / 4) & ~np.isin(pixels, pixels[~shallow])
        if (
            (highs == top).sum() >= several
            or (high > 8 * top and filling.mean() >= 0.25)
            or np.unique(pixels[apart], return_counts=True)[1].max(initial=0) >= several
        ):
            raise InputError(
                f"{shallow.sum()} of {len(highs)} images stop at {top:,}, as a {bits}-bit "
                f"camera's do, and others reach {high:,.0f}, so no one scale suits both: convert "
                "all of them to one depth or to eight bits, or train a model for each camera"
            )


def _blocks(values: NDArray[Any], pick: np.ufunc) -> NDArray[Any]:
    pairs = pick(values[1:], values[:-1])
    return np.asarray(pick(pairs[:, 1:], pairs[:, :-1]))


def _measured(values: NDArray[Any], without: tuple[int, ...] = ()) -> NDArray[Any]:
    kept = np.isfinite(values)
    with np.errstate(over="ignore"):
        for mark in *_NO_DATA, *without:
            if mark >= 0 or values.dtype.kind != "u":
                kept &= values != mark
    return np.asarray(values[kept])
