"""Class or patch vectors for many images, in a file."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from vitfit import options
from vitfit.costing.tiling import Tiling
from vitfit.errors import InputError
from vitfit.geometry import Grid, Size, SizeLike
from vitfit.images.files import find_images
from vitfit.multimodal.vector_file import Kind, check_vector_file, vector_file
from vitfit.options import Option
from vitfit.progress import track
from vitfit.workflows.checks import check_any_exists, check_model


@dataclass(frozen=True)
class Embedding:
    output: Path
    images: int
    vectors: int
    width: int
    size: Size
    """What the encoder reads each view at."""
    grid: Grid
    """The vectors of one view."""
    errors: list[str]
    """Why each file that was left out could not be read."""


@options.command
def embed(
    model: options.Model,
    images: options.Images,
    output: Annotated[str | Path, Option("An .npz or .safetensors file.", "FILE")],
    *,
    vectors: Annotated[
        Kind | None, Option("By default class, or patches with --detail high or --pool.")
    ] = None,
    detail: Annotated[
        Literal["low", "high"], Option("low: one view. high: that overview, then tiles.")
    ] = "low",
    pool: Annotated[int, Option("Average each N x N group of patches.", "N", least=1)] = 1,
    tile: Annotated[
        int, Option("The most pixels of the image in a tile's side.", "PX", least=1)
    ] = 512,
    size: Annotated[
        SizeLike | None, Option("Read each view at this size, not the model's own.", "HxW")
    ] = None,
    crop: options.Crop = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> Embedding | None:
    """Write the vectors of `images` to an .npz or .safetensors file.

    `vectors` is "class" by default, and "patches" with high detail or pooling. Under `torchrun`
    the first process writes the file and returns the summary; the others return None.
    """
    kind = vectors or ("patches" if detail == "high" or pool > 1 else "class")
    if kind == "class" and pool > 1:
        raise InputError("--pool merges patches, and a view has one class vector: leave one out")
    output = Path(output)
    check_model(model, size)
    found = find_images(images)
    check_any_exists(found)
    check_vector_file(output, overwrite=overwrite, inputs=[model, *found])

    # Bad input has been refused by now, without the wait for torch.
    from vitfit.adaptation.resize import resize
    from vitfit.models.loading import load_model
    from vitfit.multimodal.embedding import Embedder, feature_grid
    from vitfit.training.distributed import Distributed

    distributed = Distributed(device)
    paths = distributed.lead(lambda: found)  # One list for all, though a folder may be growing.
    encoder = load_model(model)
    if size is not None or crop is not None:
        encoder = resize(encoder, encoder.contract.size if size is None else size, crop=crop)
    patches = feature_grid(encoder) if kind == "patches" else Grid(1, 1)
    tiling = Tiling(patches, pool, tile if detail == "high" else None)
    items = Embedder(encoder, tiling, kind, distributed).run(paths)
    contract = encoder.contract
    settings = {
        "model": str(model),
        "vectors": kind,
        "size": contract.size,
        "crop": contract.crop,
        "tile": tiling.tile,
        "pool": pool,
    }

    def write() -> Embedding:
        errors = []
        with vector_file(output, tiling.pooled, settings, overwrite=overwrite) as writer:
            for item in track(items, "Embedding", len(paths)):
                if isinstance(item, InputError):
                    errors.append(str(item))
                else:
                    writer.add(item)
            if not writer.images:
                raise InputError(f"none of the images could be read; the first was {errors[0]}")
        counts = writer.images, writer.vectors, writer.width
        return Embedding(output, *counts, contract.size, tiling.pooled, errors)

    if not distributed.leads:
        deque(items, maxlen=0)  # Drawing the items does this process's share of the work.
    summary = distributed.lead(write)
    return summary if distributed.leads else None
