"""Rows of thumbnails under headings, as one picture."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from vitfit.geometry import Size
from vitfit.images.decode import open_picture

_CELL, _GAP, _LINE = 280, 12, 24


def contact_sheet(rows: Sequence[tuple[str, Sequence[Path]]]) -> Image.Image:
    """Each row is a heading and its images. The sheet carries none of their metadata."""
    step = Size(_CELL + 2 * _LINE + _GAP, _CELL + _GAP)
    columns = max(len(paths) for _, paths in rows)
    sheet = Image.new("RGB", (columns * step.width + _GAP, len(rows) * step.height + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    large, small = ImageFont.load_default(17), ImageFont.load_default(12)
    for row, (heading, paths) in enumerate(rows):
        top = _GAP + row * step.height
        draw.text((_GAP, top), ascii(heading)[1:-1], "black", large)
        for column, path in enumerate(paths):
            left = _GAP + column * step.width
            picture = open_picture(path, Size(_CELL, _CELL))
            picture.thumbnail((_CELL, _CELL))
            sheet.paste(picture, (left, top + _LINE))
            caption = ascii(path.name)[1:-1][-40:]
            draw.text((left, top + _LINE + picture.height + 4), caption, "dimgray", small)
    return sheet
