"""Copies of images at the size that a token budget allows."""

from dataclasses import replace
from pathlib import Path

from PIL import Image

from vitfit.costing.bill import Charge, Uncounted
from vitfit.errors import InputError
from vitfit.images.decode import open_picture
from vitfit.images.stream import read_all
from vitfit.multimodal.folders import check_folder, indexed_folder, output_stems

INDEX = "tokens.json"
_PHOTOS = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif", ".avif"}


def write_copies(
    lines: list[Charge | Uncounted], folder: Path, *, overwrite: bool
) -> list[Charge | Uncounted]:
    """Write each counted image at its line's size: upright, in sRGB, and without metadata."""
    paths = [Path(str(line.path)) for line in lines]
    check_folder(folder, INDEX, paths, overwrite=overwrite)
    if not any(isinstance(line, Charge) for line in lines):
        return lines
    written: list[Charge | Uncounted] = []
    with indexed_folder(folder, INDEX, written, overwrite=overwrite) as work:

        def copy(job: tuple[Charge | Uncounted, Path, Path]) -> Charge | Uncounted:
            line, path, stem = job
            if isinstance(line, Uncounted):
                return line
            try:
                picture = open_picture(path, at_least=line.size)
            except InputError as error:
                return Uncounted(path=line.path, error=str(error))
            # Every vendor takes these two formats. PNG keeps the text of screenshots sharp.
            name = f"{stem}{'.jpg' if path.suffix.lower() in _PHOTOS else '.png'}"
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            picture.resize(line.size[::-1], Image.Resampling.LANCZOS).save(work / name, quality=95)
            return replace(line, copy=str(folder / name))

        jobs = list(zip(lines, paths, output_stems(paths), strict=True))
        written += read_all(copy, jobs, "Writing copies")
    return written
