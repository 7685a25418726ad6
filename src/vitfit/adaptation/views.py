"""The user's images, shown to two models of different sizes at once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vitfit.contract import Contract
from vitfit.geometry import Size
from vitfit.images import stream
from vitfit.images.preprocess import Pixels, load_pixels, normalise
from vitfit.training.augment import random_crop
from vitfit.training.examples import Examples

_SPARE_DETAIL = 1.25
_AREAS = (0.55, 1.0)


def read_all(paths: Sequence[Path], contract: Contract) -> list[Pixels]:
    return list(stream.read_all(lambda path: load_pixels(path, contract), paths, "Reading images"))


def canvas_contract(student: Contract, teacher: Contract) -> Contract:
    """The student's framing, with enough pixels to cut views of either size from it."""
    zoom = _SPARE_DETAIL * max(1, *(t / s for t, s in zip(teacher.size, student.size, strict=True)))
    size = Size(*(round(zoom * side) for side in student.size))
    return student.changed(size=size, patch=None, grid=None, crop_fraction=1.0)


def scaled(pixels: Pixels, contract: Contract) -> Pixels:
    """All of `pixels`, stretched to the contract's size."""
    mode = "bilinear" if contract.resample == "bilinear" else "bicubic"
    picture = torch.from_numpy(pixels.copy()).permute(2, 0, 1)[None]
    picture = functional.interpolate(picture, contract.size, mode=mode, antialias=True)
    return picture[0].permute(1, 2, 0).numpy()


def as_batch(pictures: Sequence[Pixels], contract: Contract) -> Tensor:
    return torch.from_numpy(normalise(np.stack(pictures), contract))


def random_view(
    canvases: Sequence[Pixels] | Examples,
    index: int,
    contracts: Sequence[Contract],
    random: np.random.Generator,
    blended: float,
) -> list[Tensor]:
    """One random crop as each contract's input, mixed with another's with probability `blended`.

    The teacher labels whatever it is shown, so blends make new examples out of few images
    (arXiv 2106.05237).
    """
    crops = [random_crop(canvases[index], random, _AREAS)]
    weights = [1.0]
    if random.random() < blended:
        crops.append(random_crop(canvases[int(random.integers(len(canvases)))], random, _AREAS))
        weights = [share := random.uniform(0.5, 1), 1 - share]
    batches = [as_batch([scaled(crop, each) for crop in crops], each) for each in contracts]
    return [(torch.tensor(weights).view(-1, 1, 1, 1) * batch).sum(dim=0) for batch in batches]
