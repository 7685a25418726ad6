"""Small pictures for a report."""

import io
from pathlib import Path

from PIL import Image, ImageDraw

from vitfit.data.defects import Defect
from vitfit.geometry import Size
from vitfit.images.decode import Box, open_picture
from vitfit.images.headers import read_size
from vitfit.report.records import Picture, as_text

THUMBNAIL = 360
_MARK = (255, 0, 120)


def picture(image: Image.Image, path: Path, *lines: str) -> Picture:
    file = io.BytesIO()
    # A new image from the pixels alone, since Pillow carries comments and profiles along.
    Image.frombytes(image.mode, image.size, image.tobytes()).save(file, "JPEG", quality=82)
    return Picture(jpeg=file.getvalue(), file=as_text(path.name), lines=lines)


def thumbnail(path: Path, defect: Defect | None) -> Image.Image:
    """The whole photo, or a close-up of its defect, which a thumbnail would hide."""
    if defect is None:
        image = open_picture(path, Size(THUMBNAIL, THUMBNAIL))
        image.thumbnail((THUMBNAIL, THUMBNAIL))
        return image
    size, box = read_size(path), defect.box
    side = max(2.5 * box.width, 2.5 * box.height, min(size) / 3, 1)
    width, height = min(side, size.width), min(side, size.height)
    left = min(max((box.left + box.right - width) / 2, 0), size.width - width)
    top = min(max((box.top + box.bottom - height) / 2, 0), size.height - height)
    zoom = THUMBNAIL / max(width, height)
    photo = open_picture(path, Size(round(size.height * zoom), round(size.width * zoom)))
    reduced = min(photo.width / size.width, photo.height / size.height)
    window = (left, top, left + width, top + height)
    image = photo.crop(Box(*(round(reduced * edge) for edge in window))).resize(
        (max(round(width * zoom), 1), max(round(height * zoom), 1))
    )
    outline(image, box, (zoom, zoom), (-top * zoom, -left * zoom))
    return image


def outline(
    image: Image.Image, box: Box, scale: tuple[float, float], origin: tuple[float, float]
) -> None:
    """Draw around `box`, from a photo that lies scaled at `origin`. Pairs are (down, across)."""
    (down, across), (top, left), gap = scale, origin, 6
    corners = (
        left + box.left * across - gap,
        top + box.top * down - gap,
        left + box.right * across + gap,
        top + box.bottom * down + gap,
    )
    ImageDraw.Draw(image).rounded_rectangle(corners, radius=gap, outline=_MARK, width=2)
