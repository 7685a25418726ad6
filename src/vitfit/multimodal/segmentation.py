"""An image's foreground from a self-supervised encoder's patch features, with no labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter

from vitfit.adaptation.resize import resize
from vitfit.adaptation.views import as_batch
from vitfit.errors import InputError
from vitfit.geometry import Grid, Size
from vitfit.images.decode import open_picture
from vitfit.images.headers import read_size
from vitfit.images.preprocess import load_pixels
from vitfit.models.model import Model
from vitfit.multimodal.colour_map import ColourMap
from vitfit.multimodal.outline import sharpened
from vitfit.multimodal.regions import Region, choose, find_regions, unit
from vitfit.progress import track
from vitfit.runtime import Floats

_SAMPLE = 16
_SHORTEST_SIDE = 4
_TINT = (255, 40, 130)


@dataclass(frozen=True)
class Segmentation:
    """All at the upright image's own size."""

    mask: Image.Image
    overlay: Image.Image
    components: Image.Image


@dataclass(frozen=True)
class _Study:
    features: Floats
    regions: list[Region]


class Segmenter:
    def __init__(self, model: Model, patches: int, device: torch.device) -> None:
        if model.contract.patch is None or model.contract.positions == "windows":
            raise InputError(
                f"{model.architecture.name} has no fine map of patches to segment: use a plain "
                "ViT, such as facebook/dinov2-small"
            )
        self._source, self._patch = model, model.contract.patch
        self._patches, self._device = patches, device
        self._encoder = lru_cache(maxsize=4)(self._resized)

    def run(self, paths: Sequence[Path], *, alone: bool) -> Iterator[Segmentation | InputError]:
        """An item for each file. Unless `alone`, an even sample of the set guides them all."""
        places = np.linspace(0, len(paths) - 1, 0 if alone else min(_SAMPLE, len(paths)))
        sample = {}
        for place in track(places.round().astype(int), "Studying the set", len(places)):
            with suppress(InputError):  # It is reported in its turn.
                sample[place] = self._study(paths[place])
        looks = {place: study.regions[0].look for place, study in sample.items() if study.regions}
        colours = ColourMap([study.features for study in sample.values()]) if sample else None
        for place, path in enumerate(paths):
            try:
                study = sample.get(place) or self._study(path)
                picture = open_picture(path)
            except InputError as error:
                yield error
                continue
            mask = Image.new("L", picture.size)
            if study.regions:
                others = [look for other, look in looks.items() if other != place]
                mask = sharpened(choose(study.regions, others).mask, picture)
            components = (colours or ColourMap([study.features]))(study.features)
            components = components.resize(picture.size, Image.Resampling.BILINEAR)
            yield Segmentation(mask, _overlay(picture, mask), components)

    def _study(self, path: Path) -> _Study:
        encoder = self._encoder(self._grid_for(read_size(path)))
        contract = encoder.contract
        batch = as_batch([load_pixels(path, contract)], contract)
        with torch.inference_mode():
            features = encoder.features(batch.to(self._device))[0].permute(1, 2, 0).cpu().numpy()
        features = unit(features)
        return _Study(features, find_regions(features, open_picture(path, contract.size)))

    def _grid_for(self, size: Size) -> Grid:
        """About as many patches as were asked for, in the image's shape."""
        aspect = (size.height / self._patch.height) / (size.width / self._patch.width)
        rows = round((self._patches * aspect) ** 0.5)
        rows = min(max(rows, _SHORTEST_SIDE), self._patches // _SHORTEST_SIDE)
        return Grid(rows, round(self._patches / rows))

    def _resized(self, grid: Grid) -> Model:
        size = Size(grid.rows * self._patch.height, grid.columns * self._patch.width)
        encoder = resize(self._source, size, crop="stretch")
        encoder.module.to(self._device)
        return encoder


def _overlay(picture: Image.Image, mask: Image.Image) -> Image.Image:
    """The foreground tinted and outlined, on a dimmed background."""
    tint = Image.new("RGB", picture.size, _TINT)
    overlay = Image.composite(
        Image.blend(picture, tint, 0.2), picture.point(lambda v: v // 2), mask
    )
    # A blurred mask is grey only near its outline.
    blurred = mask.filter(ImageFilter.BoxBlur(max(picture.size) // 400 + 1))
    overlay.paste(tint, mask=blurred.point([0] + [255] * 254 + [0]))
    return overlay
