"""Grey, colour and many-band TIFF at any depth."""

import logging
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from vitfit.geometry import Size
from vitfit.images.metadata import Header, Refusal, camera_name, check_decoded_bytes
from vitfit.images.samples import Alpha, Samples

_PLAIN = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_ALPHA: dict[int, Alpha] = {
    EXTRASAMPLE.ASSOCALPHA: "premultiplied",
    EXTRASAMPLE.UNASSALPHA: "straight",
}

# Damage is reported once, as an error, and not also as the library's lines on the terminal.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read_tiff_header(file: IO[bytes]) -> Header | None:
    """None for the kinds that Pillow shows rightly: palette, bilevel, CMYK, Lab and YCbCr."""
    # Microscopes' files name other files, which tifffile would open and read as further bands.
    tiff = TiffFile(file, _multifile=False, is_mmstack=False, is_ndtiff=False)
    page = tiff.pages.first
    if "DNGVersion" in page.tags or ("SubIFDs" in page.tags and page.is_reduced):
        raise Refusal("a camera's raw file: develop it to JPEG or TIFF")
    if page.photometric not in _PLAIN or page.bitspersample < 8:
        return None

    # Scientific programs store bands as pages, and say so. Any other file is its first page.
    series = tiff.series[0]
    paged = "S" not in page.axes and series.ndim == 3 and series.axes[0] in "CQ"
    stored = series if paged else page
    check_decoded_bytes(stored.nbytes)
    shape = stored.shape if stored.ndim == 3 else (*stored.shape, 1)
    band_axis = int(np.argmin(shape)) if paged else 0 if page.axes[0] == "S" else 2
    height, width = (side for axis, side in enumerate(shape) if axis != band_axis)
    alpha = _ALPHA.get(page.extrasamples[0], "none") if len(page.extrasamples) == 1 else "none"

    def read() -> Samples:
        values: NDArray[Any] = stored.asarray().reshape(shape)
        if "GDAL_NODATA" in page.tags:  # Such as -9999, which would set the scale for all the rest.
            values[values == page.nodata] = 0
        negative = page.photometric == PHOTOMETRIC.MINISWHITE
        return Samples(np.moveaxis(values, band_axis, 2), alpha, _stated_white(page), negative)

    return Header(
        stored=Size(height, width),
        orientation=int(page.tags.valueof("Orientation", 1)),
        camera=camera_name(page.tags.valueof("Make"), page.tags.valueof("Model")),
        bands=shape[band_axis] - (alpha != "none"),
        profile=page.iccprofile,
        pixels=read,
    )


def _stated_white(page: TiffPage) -> float | None:
    if page.bitspersample not in (8, 16, 32, 64) and page.sampleformat == 1:
        return 2.0**page.bitspersample - 1
    return None
