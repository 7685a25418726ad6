"""Foreground masks and colour maps for images, with no labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from vitfit import options
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images.files import find_images
from vitfit.multimodal.folders import check_folder, indexed_folder, output_stems
from vitfit.options import Option
from vitfit.progress import track
from vitfit.workflows.checks import check_any_exists, check_model

INDEX = "segments.json"
FEWEST_PATCHES, MOST_PATCHES = 64, 4096


@dataclass(frozen=True)
class Segmented:
    path: str
    size: Size
    foreground_share: float
    box: tuple[int, int, int, int] | None
    """Left, top, right and bottom of the foreground, in pixels; None if there is none."""
    mask: str
    overlay: str
    pca: str


@dataclass(frozen=True)
class Unread:
    path: str
    error: str


@options.command
def segment(
    model: options.Model,
    images: options.Images,
    output: Annotated[str | Path, Option("The folder for masks and overlays.", "DIR")],
    *,
    patches: Annotated[
        int, Option("Read each image as about N patches. More is finer, slower.", "N")
    ] = 1024,
    alone: Annotated[
        bool, Option("Judge each image by itself, not by what the set shares.")
    ] = False,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> list[Segmented | Unread]:
    """Write each image's mask, overlay and principal-component map into the folder `output`.

    What the images share decides between rival foregrounds, unless each is taken `alone`.
    """
    if not FEWEST_PATCHES <= patches <= MOST_PATCHES:
        raise InputError(f"--patches is {patches}: use {FEWEST_PATCHES} to {MOST_PATCHES}")
    paths, output = find_images(images), Path(output)
    check_folder(output, INDEX, [model, *paths], overwrite=overwrite)
    check_model(model)
    check_any_exists(paths)

    # Bad input has been refused by now, without the wait for torch.
    from vitfit.models.devices import torch_device
    from vitfit.models.loading import load_model
    from vitfit.multimodal.segmentation import Segmenter

    found = Segmenter(load_model(model), patches, torch_device(device)).run(paths, alone=alone)
    results: list[Segmented | Unread] = []
    with indexed_folder(output, INDEX, results, overwrite=overwrite) as work:
        jobs = zip(paths, output_stems(paths), found, strict=True)
        for path, stem, item in track(jobs, "Segmenting", len(paths)):
            if isinstance(item, InputError):
                results.append(Unread(str(path), str(item)))
                continue
            (work / stem).parent.mkdir(parents=True, exist_ok=True)
            pictures = {
                "mask.png": item.mask,
                "overlay.jpg": item.overlay,
                "pca.jpg": item.components,
            }
            for ending, picture in pictures.items():
                picture.save(work / f"{stem}.{ending}", quality=90)
            size = Size(item.mask.height, item.mask.width)
            share = item.mask.histogram()[255] / (size.height * size.width)
            files = (str(output / f"{stem}.{ending}") for ending in pictures)
            results.append(Segmented(str(path), size, share, item.mask.getbbox(), *files))
        errors = [result.error for result in results if isinstance(result, Unread)]
        if len(errors) == len(results):
            raise InputError(f"none of the images could be read; the first was {errors[0]}")
    return results
