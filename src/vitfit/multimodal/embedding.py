"""Many images through an encoder, in order, by one process or several."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch

from vitfit.adaptation.views import as_batch
from vitfit.costing.tiling import Tiling
from vitfit.errors import InputError
from vitfit.geometry import Grid
from vitfit.images.preprocess import Pixels
from vitfit.images.stream import read_ahead
from vitfit.models.model import Model
from vitfit.multimodal.vector_file import Embedded, Kind
from vitfit.multimodal.views import TiledImage, pool_patches, read_views
from vitfit.runtime import Floats
from vitfit.training.distributed import Distributed

# Larger batches are no faster on a CPU, and only take memory.
_PIXELS_A_BATCH = {"cpu": 8 * 224**2, "cuda": 128 * 224**2}


class Embedder:
    def __init__(self, model: Model, tiling: Tiling, kind: Kind, distributed: Distributed) -> None:
        self._model = model if distributed.device.type == "cpu" else model.copy()
        self._model.module.to(distributed.device)
        self._tiling, self._kind, self._distributed = tiling, kind, distributed
        height, width = model.contract.size
        self._batch_size = max(1, _PIXELS_A_BATCH[distributed.device.type] // (height * width))

    def run(self, paths: Sequence[Path]) -> Iterator[Embedded | InputError]:
        """An item for each file, the same in every process.

        The processes take whole batches in turn, so an image has the same neighbours, and the
        same vectors, however many processes there are.
        """
        distributed, contract = self._distributed, self._model.contract
        step = 1 if self._tiling.tile else self._batch_size
        starts = range(0, len(paths), step)
        mine = [
            paths[start : start + step] for start in starts[distributed.rank :: distributed.size]
        ]
        views = read_ahead(lambda path: read_views(path, contract, self._tiling), chain(*mine))
        for turn in range(len(starts[:: distributed.size])):
            batch = mine[turn] if turn < len(mine) else ()
            done = self._embedded(batch, list(islice(views, len(batch))))
            yield from chain(*distributed.gather(done))

    def _embedded(
        self, paths: Sequence[Path], items: list[TiledImage | InputError]
    ) -> list[Embedded | InputError]:
        pixels = [view for item in items if isinstance(item, TiledImage) for view in item.pixels]
        vectors = chain.from_iterable(
            self._encode(pixels[start : start + self._batch_size])
            for start in range(0, len(pixels), self._batch_size)
        )
        return [
            Embedded(path, item.size, item.tiles, np.vstack([next(vectors) for _ in item.pixels]))
            if isinstance(item, TiledImage)
            # A plain error, since those of other processes arrive pickled.
            else InputError(str(item))
            for path, item in zip(paths, items, strict=True)
        ]

    @torch.inference_mode()
    def _encode(self, pixels: Sequence[Pixels]) -> Floats:
        """B x H x W x C -> B x N x D."""
        batch = as_batch(pixels, self._model.contract).to(self._distributed.device)
        if self._kind == "class":
            return self._model.read(batch)["embedding"][:, None].cpu().numpy()
        return pool_patches(self._model.features(batch), self._tiling.pool).cpu().numpy()


def feature_grid(model: Model) -> Grid:
    """The last layer's map, which in Swin and convolutional models is coarser than the patches."""
    with torch.inference_mode():
        blank = torch.zeros(1, model.contract.channels, *model.contract.size)
        return Grid(*model.features(blank).shape[2:])
