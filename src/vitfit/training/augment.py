"""Changes to a training image that usually keep its label.

The light ones never lose a pixel and never blur a mark away, since the defect may be anywhere.
"""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from enum import IntFlag, auto

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from vitfit.images.preprocess import Pixels

_SHRINK = 0.3
_TURN_RADIANS = 0.1
_TONE = 0.3
_SHIFT_PIXELS = 8

Strengths = Callable[[int], NDArray[np.float64]]
"""Draws that many numbers from -1 to 1."""


class Transform(IntFlag):
    MIRROR = auto()
    UPEND = auto()
    TONE = auto()
    SHIFT = auto()
    SHRINK = auto()


@dataclass(frozen=True)
class Augmentation:
    """A random mix of the transforms that are switched on, for images without labels."""

    mirror: bool = True
    upend: bool = True
    tone: bool = True
    shift: bool = True
    shrink: bool = True

    def __call__(self, pixels: Pixels, random: np.random.Generator) -> Pixels:
        allowed = sum(each for each, on in zip(Transform, astuple(self), strict=True) if on)
        drawn = drawn_transforms(random) | (0 if self.shrink else Transform.SHIFT)
        return transformed(pixels, drawn & allowed, uniform_strengths(random))


def random_crop(pixels: Pixels, random: np.random.Generator, areas: tuple[float, float]) -> Pixels:
    """A window whose share of the area lies within `areas`, mirrored half of the time."""
    area, shape = random.uniform(*areas), math.exp(random.uniform(-0.25, 0.25))
    height, width = (
        max(1, round(side * min(1, math.sqrt(area * stretch))))
        for side, stretch in zip(pixels.shape, (shape, 1 / shape), strict=False)
    )
    top = random.integers(pixels.shape[0] - height + 1)
    left = random.integers(pixels.shape[1] - width + 1)
    return pixels[top : top + height, left : left + width][:, :: random.choice([1, -1])]


def drawn_transforms(random: np.random.Generator) -> Transform:
    """A change of tone, a shrink or a shift, and each flip half of the time."""
    mirror, upend, shrink = (random.random(3) < 0.5).tolist()
    moved = Transform.SHRINK if shrink else Transform.SHIFT
    return Transform(Transform.TONE | moved | mirror * Transform.MIRROR | upend * Transform.UPEND)


def uniform_strengths(random: np.random.Generator) -> Strengths:
    return lambda count: random.uniform(-1, 1, count)


def transformed(pixels: Pixels, transforms: Transform, strengths: Strengths) -> Pixels:
    if Transform.SHRINK in transforms:
        pixels = _shrunk_and_turned(pixels, strengths)
    if Transform.SHIFT in transforms:
        # Rolling moves marks against the patch grid, and what leaves one edge enters the other.
        shift = np.round(_SHIFT_PIXELS * strengths(2)).astype(int)
        pixels = np.roll(pixels, tuple(shift), axis=(0, 1))
    if Transform.TONE in transforms:
        pixels = _toned(pixels, *np.exp(_TONE * strengths(2)))
    if Transform.MIRROR in transforms:
        pixels = pixels[:, ::-1]
    return pixels[::-1] if Transform.UPEND in transforms else pixels


def _toned(pixels: Pixels, gain: float, gamma: float) -> Pixels:
    """Brighter or darker, along a curve that never clips: two shades stay two shades."""
    shades = np.linspace(0, 1, 256) ** gamma
    shades = gain * shades / (1 + max(gain - 1, 0) * shades)
    curve: Pixels = np.round(255 * shades).astype(np.uint8)
    return curve.take(pixels)


def _shrunk_and_turned(pixels: Pixels, strengths: Strengths) -> Pixels:
    """The whole image, smaller and at a slight angle, somewhere in its frame."""
    height, width = pixels.shape[:2]
    angle = _TURN_RADIANS * strengths(1)[0] * min(height, width) / max(height, width)
    cos, sin = math.cos(angle), math.sin(angle)
    # In grid_sample's coordinates, where the frame runs from -1 to 1 on both axes.
    forward = np.array([[cos, -sin * height / width], [sin * width / height, cos]])
    forward *= np.exp(-_SHRINK * (1 + strengths(2)) / 2)
    forward /= max(np.abs(forward).sum(axis=1).max(), 1)
    offset = strengths(2) * (1 - np.abs(forward).sum(axis=1))
    backward = np.linalg.inv(forward)
    return _resampled(pixels, np.c_[backward, -backward @ offset])


def _resampled(pixels: Pixels, backward: np.ndarray) -> Pixels:
    """Sample at `backward` (2 x 3) times each pixel's place, mirroring beyond the edges."""
    image = torch.tensor(np.ascontiguousarray(pixels)).permute(2, 0, 1)[None].float()
    with torch.autocast("cpu", enabled=False):
        grid = functional.affine_grid(torch.tensor(backward[None]).float(), [*image.shape], False)
        moved = functional.grid_sample(image, grid, padding_mode="reflection", align_corners=False)
    return moved[0].permute(1, 2, 0).round().byte().numpy()
