"""Drawn scratches and spots, which show what kind of patch is worth suspecting."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from vitfit.images.preprocess import Pixels

_FLAWS = 6


def with_flaws(pixels: Pixels, random: np.random.Generator) -> tuple[Pixels, NDArray[np.float32]]:
    """The picture with a few darker or brighter flaws, and how much of each pixel they cover."""
    height, width, channels = pixels.shape
    changed, covered = pixels.astype(np.float32), np.zeros((height, width), np.float32)
    for _ in range(_FLAWS):
        canvas = Image.new("L", (width, height))
        scratch = random.random() < 0.5
        turns = random.uniform(0, 7) + random.normal(0, 0.25 if scratch else 1.5, 6).cumsum()
        step = random.uniform(3, 10) if scratch else random.uniform(0.5, 3)
        steps = step * np.column_stack([np.cos(turns), np.sin(turns)])
        path = random.random(2) * (width, height) + steps.cumsum(axis=0)
        thickness = int(random.integers(1, 4) if scratch else random.integers(3, 10))
        ImageDraw.Draw(canvas).line(path.ravel().tolist(), 255, thickness, joint="curve")
        cover = np.asarray(canvas.filter(ImageFilter.GaussianBlur(0.6)), np.float32) / 255
        ink = np.full(channels, 255.0 * (random.random() < 0.25))
        changed += random.uniform(0.25, 0.7) * cover[..., None] * (ink - changed)
        covered = np.maximum(covered, cover)
    return changed.round().astype(np.uint8), covered
