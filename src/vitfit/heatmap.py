"""Where in an image a model found the evidence for a class, as numbers and drawn on the photo."""

import math
from itertools import product

import numpy as np
from PIL import Image

from vitfit.contract import Contract
from vitfit.geometry import Size
from vitfit.images.decode import Box, Decoded, open_picture
from vitfit.images.framing import placement, scaled_size
from vitfit.images.headers import Source
from vitfit.images.preprocess import Pixels, decode, frame, normalise
from vitfit.runtime import Floats, Session

_OCCLUSION_CELLS = 48
# Red, green, blue and opacity at heat 0, 0.5 and 1. The page's legend repeats these colours.
_RAMP = ((255, 255, 229), (214, 176, 0), (10, 0, 30), (0, 115, 150))
_UNSEEN_BRIGHTNESS = 0.45


def heat_grid(session: Session, pixels: Pixels, class_index: int) -> Floats:
    """Rows x columns over the model's input: each cell's evidence, the strongest being 1.

    A patch head states its evidence. Any other model is asked again with parts of the image hidden.
    """
    batch = normalise(pixels[None], session.contract)
    heatmap = session.run(batch).heatmap
    if heatmap is None:
        heat = _occlusion(session, batch, class_index)
    else:
        # Under log-sum-exp pooling, this is in proportion to each patch's share of the logit.
        heat = np.exp(heatmap[0, class_index] - heatmap[0, class_index].max())
        # What the typical patch also has, as all do in a clean image, points nowhere.
        heat = np.maximum(heat - np.median(heat), 0)
    return heat / heat.max() if heat.any() else heat


def heat_picture(
    session: Session, source: Source, class_index: int, longest: int = 1024
) -> Image.Image:
    """The upright photo, at most `longest` a side, under its heat. What was cut off is dimmed."""
    decoded = decode(source, session.contract)
    heat = heat_grid(session, frame(decoded, session.contract), class_index)
    photo = open_picture(source, Size(longest // 2, longest // 2))
    photo.thumbnail((longest, longest))

    left, top, right, bottom = _input_box(decoded, session.contract)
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


def _input_box(decoded: Decoded, contract: Contract) -> Box:
    """The model's input in fractions of the photo. Padding lies outside 0..1."""
    scaled = scaled_size(decoded.size, contract)
    row, column = placement(scaled, contract.size)
    (width, height), part = decoded.layers[0].size, decoded.box
    across, down = part.width / width / scaled.width, part.height / height / scaled.height
    left, top = part.left / width - column * across, part.top / height - row * down
    return Box(left, top, left + contract.size.width * across, top + contract.size.height * down)


def _occlusion(session: Session, batch: Floats, class_index: int) -> Floats:
    """For each cell, the mean fall in the class's log-odds when a 2 x 2 window hides it."""

    def log_odds(image: Floats) -> float:
        logits = session.run(image).logits
        assert logits is not None, "a backbone has no classes"
        others = np.delete(logits[0], class_index)
        return float(logits[0, class_index] - (np.logaddexp.reduce(others) if others.size else 0))

    height, width = session.contract.size
    side = math.sqrt(height * width / _OCCLUSION_CELLS)
    rows, columns = (max(round(length / side), 2) for length in (height, width))
    falls, windows = np.zeros((2, rows, columns), np.float32)
    whole = log_odds(batch)
    for row, column in product(range(rows - 1), range(columns - 1)):
        hidden = batch.copy()
        down = slice(row * height // rows, (row + 2) * height // rows)
        across = slice(column * width // columns, (column + 2) * width // columns)
        hidden[:, :, down, across] = 0  # The mean colour, once normalised.
        falls[row : row + 2, column : column + 2] += whole - log_odds(hidden)
        windows[row : row + 2, column : column + 2] += 1
    heat: Floats = np.maximum(falls / windows, 0)
    return heat
