"""Where in an image a model found its evidence, as numbers and drawn on the photo."""

import math
from itertools import product

import numpy as np
from PIL import Image, ImageChops

from vitfit.geometry import Size
from vitfit.images.decode import Box, open_picture
from vitfit.images.headers import Source
from vitfit.pipeline import Pipeline, Result
from vitfit.regions import patch_odds, shown_classes, view_odds
from vitfit.runtime import Floats

_OCCLUSION_CELLS = 48
# Red, green, blue and opacity at heat 0, 0.5 and 1. The page's legend repeats these colours.
_RAMP = ((255, 255, 229), (214, 176, 0), (10, 0, 30), (0, 115, 150))
_UNSEEN_BRIGHTNESS = 0.45
_MOST_VIEWS, _FAINTEST = 64, 0.02


def heat_grids(pipeline: Pipeline, result: Result) -> Floats:
    """Views x rows x columns, from 0 to 1: the evidence for a defect, or else for the answer.

    A patch head states its evidence. Any other model is asked again with parts of the image hidden.
    Evidence for a defect is on one scale for all images, so a good part stays blank.
    """
    contract, outputs = pipeline.contract, result.outputs
    classes = shown_classes(result.answered(), contract)
    odds = view_odds(outputs["logits"], classes, contract)
    if "heatmap" not in outputs:
        heat = _occlusion(pipeline, result, classes[odds[0].argmax()])[None]
    elif contract.windows:
        return _chance(patch_odds(outputs, classes, contract).max(axis=1))
    else:
        # Under log-sum-exp pooling, this is in proportion to each patch's share of the logit.
        evidence = patch_odds(outputs, classes, contract).max(axis=1)
        heat = np.exp(evidence - evidence.max())
        # What the typical patch also has, as all do in a clean image, points nowhere.
        heat = np.maximum(heat - np.median(heat), 0)
    relative = contract.normal is None and result.answered().labels is None
    strength = 1 if relative else _chance(odds.max())
    return strength * heat / heat.max() if heat.any() else heat


def heat_picture(
    pipeline: Pipeline, source: Source, result: Result | None = None, longest: int = 1024
) -> Image.Image:
    """The upright photo, at most `longest` a side, under its heat. What was cut off is dimmed."""
    result = result or pipeline.read(source)
    heat, boxes = heat_grids(pipeline, result), result.views.boxes
    photo = open_picture(source, Size(longest // 2, longest // 2))
    photo.thumbnail((longest, longest))

    def spread(cells: Floats, box: Box) -> Image.Image:
        across, down = cells.shape[1] / box.width, cells.shape[0] / box.height
        left, top = -box.left * across, -box.top * down
        extent = (left, top, left + across, top + down)
        image = Image.fromarray(np.round(255 * cells).astype(np.uint8))
        return image.transform(
            photo.size, Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
        )

    peaks = heat.max(axis=(1, 2))
    first, *others = np.argsort(-peaks)[:_MOST_VIEWS].tolist()
    levels = spread(heat[first], boxes[first])
    for view in (view for view in others if peaks[view] > _FAINTEST):
        levels = ImageChops.lighter(levels, spread(heat[view], boxes[view]))
    tables = (np.interp(range(256), (0, 128, 255), stops).astype(int).tolist() for stops in _RAMP)
    colours = Image.merge("RGBA", [levels.point(table) for table in tables])
    dimmed = photo.point(lambda value: round(value * _UNSEEN_BRIGHTNESS))
    photo = Image.composite(photo, dimmed, spread(np.ones_like(heat[0]), boxes[0]))
    photo.paste(colours, mask=colours)
    return photo


def _chance(odds: Floats) -> Floats:
    chance: Floats = (1 + np.tanh(odds / 2)) / 2
    return chance


def _occlusion(pipeline: Pipeline, result: Result, class_index: int) -> Floats:
    """For each cell, the mean fall in the class's log-odds when a 2 x 2 window hides it."""

    def log_odds(read: Result) -> float:
        logits = read.outputs["logits"]
        return float(pipeline.task.decision.log_odds(logits, class_index, pipeline.contract)[0])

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
