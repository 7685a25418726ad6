"""What a file says about its picture, read and checked before any pixel is decoded."""

import io
import os
import stat
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from PIL import Image, ImageFile, UnidentifiedImageError

from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images.metadata import (
    MAX_DECODED_BYTES,
    MAX_FILE_BYTES,
    MAX_PIXELS,
    Header,
    Refusal,
    camera_name,
)

__all__ = [
    "MAX_DECODED_BYTES",
    "MAX_FILE_BYTES",
    "MAX_PIXELS",
    "Header",
    "Refusal",
    "Source",
    "UnreadableImage",
    "camera_name",
    "open_header",
    "read_size",
]

Source = str | Path | bytes

# Pillow knows more, some of which it hands to outside programs. Its built-in five come first.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "AVIF", "JPEG2000", "TIFF")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_FRAMES, _JPEG_SCAN = (0xFFC0, 0xFFC1, 0xFFC2), 0xFFDA
# Tables, comments, and each application segment but the one in which EXIF or XMP turns a picture.
_JPEG_ASIDES = frozenset({0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE, 0xFFE0, *range(0xFFE2, 0xFFF0)})
_MAKE, _MODEL, _ORIENTATION = 271, 272, 274
_TOO_MANY_PIXELS = f"over the limit of {MAX_PIXELS // 10**6} megapixels: scale it down"


class UnreadableImage(InputError):
    def __init__(self, source: Source, cause: str) -> None:
        super().__init__(f"{'the image' if isinstance(source, bytes) else source}: {cause}")
        self.cause = cause


def read_size(source: Source) -> Size:
    """The upright size."""
    # Whatever goes wrong here happens again below, where it is put into words.
    with suppress(OSError, ValueError, Refusal, struct.error), _open_file(source) as file:
        if size := _plain_jpeg_size(file):
            return size
    with open_header(source) as header:
        return header.size


@contextmanager
def open_header(source: Source) -> Iterator[Header]:
    """Keep a file open for decoding. Whatever fails in the block becomes an `UnreadableImage`."""
    try:
        with _open_file(source) as file:
            header = _read_header(file)
            if header.stored.height * header.stored.width > MAX_PIXELS:
                raise Refusal(f"{header.size.spelled()} is {_TOO_MANY_PIXELS}")
            yield header
    except Exception as error:  # Decoders report damage through every kind of exception.
        raise UnreadableImage(source, _cause(error)) from error


def _cause(error: Exception) -> str:
    match error:
        case Refusal():
            return str(error)
        case FileNotFoundError():
            return "no such file: check the path"
        case Image.DecompressionBombError():
            return _TOO_MANY_PIXELS
        case UnidentifiedImageError():
            return "not an image in a format that vitfit reads: save it as JPEG, PNG or TIFF"
        case MemoryError():
            return "too large for the free memory: scale it down"
        case OSError(errno=int(), strerror=str(reason)):
            return f"cannot be read ({reason})"
    return f"damaged ({' '.join(str(error).split())}): copy or save it again"


def _open_file(source: Source) -> IO[bytes]:
    if isinstance(source, bytes):
        length = len(source)
    else:
        # Not through a Path, whose parsing is a quarter of the time to read a header.
        status = os.stat(source)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            raise Refusal("not a file: name an image")
        length = status.st_size
    if length == 0:
        raise Refusal("the file is empty: copy it again")
    if length > MAX_FILE_BYTES:
        raise Refusal(f"over the limit of {MAX_FILE_BYTES // 10**6} MB a file: scale it down")
    return io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")  # noqa: PTH123


def _plain_jpeg_size(file: IO[bytes]) -> Size | None:
    """The size of an ordinary JPEG that states no orientation; None for any other file.

    Pillow parses every table on the way, which is most of the time to count a folder's tokens.
    """
    if file.read(2) != b"\xff\xd8":
        return None
    size = None
    while True:
        marker, length = struct.unpack(">HH", file.read(4))
        segment = file.read(max(length - 2, 0))
        if marker == _JPEG_SCAN:
            return size
        if marker in _JPEG_FRAMES:
            bits, height, width, bands = struct.unpack_from(">BHHB", segment)
            usual = bits == 8 and bands in (1, 3, 4) and 0 < height * width <= MAX_PIXELS
            size = Size(height, width) if usual else None
        elif marker not in _JPEG_ASIDES:
            return None


def _read_header(file: IO[bytes]) -> Header:
    magic = file.read(32)
    file.seek(0)
    if magic.startswith(_TIFF_MAGIC):
        from vitfit.images.tiff import read_tiff_header

        if header := read_tiff_header(file):
            return header
    image = _open_image(file, heif=magic[4:8] == b"ftyp" and b"avi" not in magic)
    exif = _exif(image)
    reader = None
    if image.format in ("PPM", "JPEG2000") or (image.format == "PNG" and magic[24] == 16):
        from vitfit.images.deep_formats import deep_reader

        reader = deep_reader(file, image)
    return Header(
        stored=Size(image.height, image.width),
        # Pillow turns a TIFF upright by itself.
        orientation=1 if image.format == "TIFF" else exif.get(_ORIENTATION, 1),
        camera=camera_name(exif.get(_MAKE), exif.get(_MODEL)),
        bands=1 if Image.getmodebase(image.mode) == "L" else 3,
        profile=image.info.get("icc_profile"),
        pixels=reader or image,
    )


def _exif(image: Image.Image) -> Image.Exif:
    try:
        # PNG's own method would decode the picture, to look for a late chunk that viewers ignore.
        return Image.Image.getexif(image)
    except (SyntaxError, ValueError, struct.error):
        return Image.Exif()  # Viewers show such a picture as it is stored.


def _open_image(file: IO[bytes], *, heif: bool) -> ImageFile.ImageFile:
    # Pillow's limit is one setting for the whole process, and lies below a large phone photo.
    if (Image.MAX_IMAGE_PIXELS or MAX_PIXELS) < MAX_PIXELS:
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    if heif:
        import pi_heif

        pi_heif.register_heif_opener()
    return Image.open(file, formats=("HEIF", "AVIF") if heif else _FORMATS)
