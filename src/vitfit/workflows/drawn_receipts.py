"""A small set of drawn receipts, some with defects, for the demo and for tests."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFont

from vitfit.geometry import Size
from vitfit.progress import track

SIZE = Size(768, 320)
CLASSES = ("clean", "ink", "stain", "tear")

_COLUMNS = ("path", "label", "receipt", "camera", "defect_size", "x0", "y0", "x1", "y1")
_SHOPS = ("CORNER MARKET", "HARBOUR DELI", "GREEN GROCER", "STATION KIOSK", "MILL BAKERY")
_GOODS = ("Apples", "Bread", "Butter", "Carrots", "Cheese", "Coffee", "Eggs", "Honey", "Olive oil")
_PAPER = Size(736, 284)
_SMALL_SHARE = 0.65
_SMALL_RADIUS, _LARGE_RADIUS = (3.5, 5.0), (13.0, 22.0)
_SMOOTHING = 4

Colour = tuple[int, int, int]


class Drawn(NamedTuple):
    train: Path
    test: Path


@dataclass(frozen=True)
class _Camera:
    white: Colour
    resolving: float
    """The share of the frame's resolution that the lens delivers."""
    grain: int
    quality: int


_CAMERAS = {
    "scanner": _Camera((255, 255, 255), 1.0, 3, 92),
    "phone": _Camera((255, 243, 222), 1.0, 9, 86),
    "webcam": _Camera((214, 222, 230), 0.75, 6, 78),
}


def draw_receipts(
    folder: Path, *, train_receipts: int = 72, test_receipts: int = 78, seed: int = 0
) -> Drawn:
    """Write a photo of each receipt for each class, and two tables that share no receipt."""
    random = Random(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).integers(0, 256, (SIZE.height * 2, SIZE.width), np.uint8)
    rows: list[tuple[object, ...]] = []
    total = train_receipts + test_receipts
    for number in track(range(total), "Drawing receipts", total):
        paper = _print_receipt(random)
        for label in random.sample(CLASSES, len(CLASSES)):
            photo, table = _lay_down(paper, random)
            defect = ("",) * 5 if label == "clean" else _spoil(photo, label, table, random)
            camera = random.choice(list(_CAMERAS))
            name = f"images/{len(rows):04d}.jpg"
            grain = noise[random.randrange(SIZE.height) :][: SIZE.height]
            _photograph(photo, _CAMERAS[camera], Image.fromarray(grain), folder / name)
            rows.append((name, label, f"r{number:03d}", camera, *defect))

    drawn = Drawn(folder / "train.csv", folder / "test.csv")
    first_test = train_receipts * len(CLASSES)
    for file, part in zip(drawn, (rows[:first_test], rows[first_test:]), strict=True):
        with file.open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([_COLUMNS, *part])
    return drawn


def _print_receipt(random: Random) -> Image.Image:
    paper = Image.new("L", _PAPER[::-1], random.randint(228, 246))
    draw = ImageDraw.Draw(paper)
    ink, left, right = random.randint(50, 105), 18, _PAPER.width - 18
    heading, body = ImageFont.load_default(22), ImageFont.load_default(random.randint(12, 14))

    def line(y: int, name: str, value: str) -> None:
        draw.text((left, y), name, ink, body)
        draw.text((right, y), value, ink, body, anchor="ra")

    draw.text((_PAPER.width / 2, 28), random.choice(_SHOPS), ink, heading, anchor="ma")
    line(72, f"Till {random.randint(1, 9)}", f"No. {random.randrange(10**6):06d}")
    draw.line((left, 96, right, 96), ink)
    y, total, leading = 108, 0, random.randint(17, 19)
    for good in random.choices(_GOODS, k=random.randint(24, 26)):
        count, cents = random.randint(1, 4), random.randint(39, 899)
        line(y, f"{count} x {good}  {random.randrange(10**8):08d}", f"{count * cents / 100:.2f}")
        y, total = y + leading, total + count * cents
    draw.line((left, y + 6, right, y + 6), ink)
    line(y + 16, "TOTAL", f"{total / 100:.2f}")
    x = left + 34
    while x < right - 34:
        bar = random.randint(1, 3)
        draw.rectangle((x, y + 44, x + bar - 1, y + 80), ink)
        x += bar + random.randint(2, 4)
    draw.text((_PAPER.width / 2, y + 92), "Drawn by vitfit", ink, body, anchor="ma")
    return paper


def _lay_down(paper: Image.Image, random: Random) -> tuple[Image.Image, Colour]:
    shade = random.randint(35, 75)
    table = (shade + random.randint(0, 14), shade + random.randint(0, 8), shade)
    photo = Image.new("RGB", SIZE[::-1], table)
    spare = Size(SIZE.height - _PAPER.height, SIZE.width - _PAPER.width)
    photo.paste(paper, (random.randint(4, spare.width - 4), random.randint(4, spare.height - 4)))
    return photo, table


def _spoil(photo: Image.Image, label: str, table: Colour, random: Random) -> tuple[object, ...]:
    """Add a defect, and give its size and its box."""
    small = random.random() < _SMALL_SHARE
    radius = random.uniform(*(_SMALL_RADIUS if small else _LARGE_RADIUS))
    side = 2 * math.ceil(radius) + 2
    left = random.randint(36, SIZE.width - 36 - side)
    top = random.randint(32, SIZE.height - 32 - side)
    colour = {"ink": (35, 55, 150), "stain": (150, 105, 50), "tear": table}[label]
    shape = _shape(label, side * _SMOOTHING, random).reduce(_SMOOTHING)
    photo.paste(colour, (left, top), shape)
    return "small" if small else "large", left, top, left + side, top + side


def _shape(label: str, side: int, random: Random) -> Image.Image:
    """How much of each pixel the defect covers."""
    cover = Image.new("L", (side, side))
    draw = ImageDraw.Draw(cover)
    if label == "stain":
        draw.ellipse((0, side * 0.15, side - 1, side * 0.85), 120, 190, _SMOOTHING)
    elif label == "ink":
        strokes = [(side * (0.1, 0.9)[turn % 2], side * (0.1 + 0.26 * turn)) for turn in range(4)]
        draw.line(strokes, 235, max(side // 20, round(1.2 * _SMOOTHING)))
    else:
        across = [side * step / 5 for step in range(6)]
        upper = [(x, side * random.uniform(0.2, 0.42)) for x in across]
        lower = [(x, side * random.uniform(0.58, 0.8)) for x in across[-2:0:-1]]
        draw.polygon(upper + lower, 255)
    return cover.rotate(random.uniform(-20, 20))


def _photograph(photo: Image.Image, camera: _Camera, noise: Image.Image, file: Path) -> None:
    if camera.resolving < 1:
        coarse = (round(photo.width * camera.resolving), round(photo.height * camera.resolving))
        photo = photo.resize(coarse, Image.Resampling.BOX)
        photo = photo.resize(SIZE[::-1], Image.Resampling.BILINEAR)
    photo = photo.point([level * white // 255 for white in camera.white for level in range(256)])
    grain = noise.point([level * camera.grain // 255 for level in range(256)]).convert("RGB")
    ImageChops.subtract(photo, grain).save(file, quality=camera.quality)
