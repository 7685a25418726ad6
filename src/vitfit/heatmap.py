"""Where in an image a model found the evidence for a class, as numbers and drawn on the photo."""

import math
from itertools import product

import numpy as np
from PIL import Image

from vitfit.geometry import Size
from vitfit.images.decode import open_picture
from vitfit.images.headers import Source
from vitfit.pipeline import Pipeline, Result
from vitfit.runtime import Floats

_OCCLUSION_CELLS = 48
# Red, green, blue and opacity at heat 0, 0.5 and 1. The page's legend repeats these colours.
_RAMP = ((255, 255, 229), (214, 176, 0), (10, 0, 30), (0, 115, 150))
_UNSEEN_BRIGHTNESS = 0.45


def heat_grid(pipeline: Pipeline, result: Result, class_index: int) -> Floats:
    """Rows x columns over the model's input: each cell's evidence, the strongest being 1.

    A patch head states its evidence. Any other model is asked again with parts of the image hidden.
    """
    if "heatmap" in result.outputs:
        # Under log-sum-exp pooling, this is in proportion to each patch's share of the logit.
        evidence = result.outputs["heatmap"][0, class_index]
        heat: Floats = np.exp(evidence - evidence.max())
        # What the typical patch also has, as all do in a clean image, points nowhere.
        heat = np.maximum(heat - np.median(heat), 0)
    else:
        heat = _occlusion(pipeline, result, class_index)
    return heat / heat.max() if heat.any() else heat


def heat_picture(
    pipeline: Pipeline, source: Source, result: Result | None = None, longest: int = 1024
) -> Image.Image:
    """The upright photo, at most `longest` a side, under its heat. What was cut off is dimmed."""
    result = result or pipeline.read(source)
    answer = result.answered()
    shown = int(answer.probabilities.argmax()) if answer.index is None else answer.index
    heat = heat_grid(pipeline, result, shown)
    photo = open_picture(source, Size(longest // 2, longest // 2))
    photo.thumbnail((longest, longest))

    left, top, right, bottom = result.views.boxes[0]
    across, down = heat.shape[1] / (right - left), heat.shape[0] / (bottom - top)
    extent = (-left * across, -top * down, (1 - left) * across, (1 - top) * down)

    def spread(cells: Floats) -> Image.Image:
        image = Image.fromarray(np.round(255 * cells).astype(np.uint8))
        return image.transform(
            photo.size, Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
        )

    levels = spread(heat)
    tables = (np.interp(range(256), (0, 128, 255), stops).astype(int).tolist() for stops in _RAMP)
    colours = Image.merge("RGBA", [levels.point(table) for table in tables])
    dimmed = photo.point(lambda value: round(value * _UNSEEN_BRIGHTNESS))
    photo = Image.composite(photo, dimmed, spread(np.ones_like(heat)))
    photo.paste(colours, mask=colours)
    return photo


def _occlusion(pipeline: Pipeline, result: Result, class_index: int) -> Floats:
    """For each cell, the mean fall in the class's log-odds when a 2 x 2 window hides it."""

    def log_odds(read: Result) -> float:
        return float(pipeline.task.decision.log_odds(read.outputs["logits"], class_index)[0])

    height, width = pipeline.contract.size
    side = math.sqrt(height * width / _OCCLUSION_CELLS)
    rows, columns = (max(round(length / side), 2) for length in (height, width))
    falls, windows = np.zeros((2, rows, columns), np.float32)
    whole = log_odds(result)
    for row, column in product(range(rows - 1), range(columns - 1)):
        hidden = result.views.pixels[0].copy()
        down = slice(row * height // rows, (row + 2) * height // rows)
        across = slice(column * width // columns, (column + 2) * width // columns)
        hidden[down, across] = np.round(255 * np.array(pipeline.contract.mean)).clip(0, 255)
        falls[row : row + 2, column : column + 2] += whole - log_odds(pipeline.read_pixels(hidden))
        windows[row : row + 2, column : column + 2] += 1
    heat: Floats = np.maximum(falls / windows, 0)
    return heat
