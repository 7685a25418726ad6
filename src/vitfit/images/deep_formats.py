"""PNG, PNM and JPEG 2000 of over eight bits, which Pillow would clip or cut to their high byte."""

import logging
import re
import struct
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageFile

from vitfit.images.metadata import check_decoded_bytes
from vitfit.images.samples import Samples

Reader = Callable[[], Samples]

_CODESTREAM = b"\xff\x4f\xff\x51"

# libpng remarks on every interlaced file, though it decodes them rightly.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def deep_reader(file: IO[bytes], image: ImageFile.ImageFile) -> Reader | None:
    """None if the file, which Pillow has opened as `image`, has no more than eight bits."""
    if image.format == "PPM":
        return _pnm_reader(file, image)
    if image.format == "JPEG2000":
        return _jpeg2000_reader(file) if image.mode not in ("P", "PA", "CMYK") else None
    return lambda: _decoded(file, "png_decode", None)


def _decoded(file: IO[bytes], decoder: str, white: float | None) -> Samples:
    import imagecodecs

    file.seek(0)
    values = np.atleast_3d(getattr(imagecodecs, decoder)(file.read()))
    return Samples(values, "straight" if values.shape[2] in (2, 4) else "none", white)


def _pnm_reader(file: IO[bytes], image: ImageFile.ImageFile) -> Reader | None:
    codec, _, offset, arguments = image.tile[0]
    # Pillow reads the other files rightly, as raw bytes, words or floats.
    if codec == "raw" or not isinstance(arguments, tuple) or (maxval := arguments[-1]) <= 255:
        return None
    shape = (image.height, image.width, len(image.getbands()))
    count = int(np.prod(shape))

    def read() -> Samples:
        file.seek(offset)
        values: NDArray[Any]
        if codec == "ppm_plain":
            values = np.fromstring(re.sub(rb"#.*", b"", file.read()), np.uint16, sep=" ")[:count]
        else:
            values = np.frombuffer(file.read(2 * count), ">u2").astype(np.uint16)
        if values.size < count:
            raise EOFError("the file is cut short")
        return Samples(values.reshape(shape), white=None if maxval == 65535 else maxval)

    return read


def _jpeg2000_reader(file: IO[bytes]) -> Reader | None:
    file.seek(0)
    while (box := file.read(8))[:4] != _CODESTREAM:
        (length,) = struct.unpack(">I", box[:4])
        if length == 1:
            length = struct.unpack(">Q", file.read(8))[0] - 8
        if box[4:] != b"jp2c":
            file.seek(max(length - 8, 0), 1)
    right, bottom, left, top, count = struct.unpack(">4I16xH", file.read(34))
    components = set(struct.iter_unpack("3B", file.read(3 * count)))
    form, *steps = min(components)
    bits, signed = form % 128 + 1, form >= 128
    if bits <= 8 or len(components) > 1 or steps != [1, 1]:
        return None
    check_decoded_bytes(4 * count * (right - left) * (bottom - top))  # OpenJPEG works in int32.
    white = None if signed or bits == 16 else 2.0**bits - 1
    return lambda: _decoded(file, "jpeg2k_decode", white)
