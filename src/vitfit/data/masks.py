"""Folders of masks among the images: telling them from classes, and pairing them with images."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from vitfit.contract import NORMAL_NAMES
from vitfit.errors import InputError
from vitfit.geometry import Size
from vitfit.images.decode import open_picture
from vitfit.images.files import entries, images_under

MASK_FOLDER = re.compile(r"(?:^|/)(?:masks?|ground[ _-]?truths?)(?=/|$)", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[_-](mask|gt|label)$", re.IGNORECASE)
_SAMPLED = 7


def without_masks(root: Path, names: list[str]) -> tuple[list[str], list[str]]:
    """The images and the masks among the files below `root`. A class may be called "mask" too."""
    folders: dict[str, list[str]] = defaultdict(list)
    for name in names:
        found = MASK_FOLDER.search(name)
        folders[name[: found.end()] if found else ""].append(name)
    images = folders.pop("", [])
    masks = {
        name
        for folder, files in folders.items()
        if images and _are_masks(root, folder, files, images)
        for name in files
    }
    masks |= masks_among(root, images)
    return [name for name in names if name not in masks], sorted(masks)


def masks_among(root: Path, names: list[str]) -> set[str]:
    """Masks in their images' own folder: a_mask.png or a.png, beside a.jpg."""
    stems = Counter(name.rpartition(".")[0] for name in names)
    masks = [
        name
        for name in names
        for stem, _, suffix in [name.rpartition(".")]
        if (stems[stem] > 1 and suffix.lower() == "png")
        or ((bare := _MASK_ENDING.sub("", stem)) != stem and bare in stems)
    ]
    others = sorted(set(names) - set(masks)) if masks else []
    return set(masks) if others and _are_masks(root, "", masks, others) else set()


def masks_in(root: Path) -> list[str]:
    """The files in those of its folders that are named as masks."""
    return [
        f"{entry.name}/{name}"
        for entry in entries(root)
        if entry.is_dir() and MASK_FOLDER.fullmatch(entry.name)
        for name in images_under(root / entry.name)
    ]


def paired(images: Sequence[str], masks: Sequence[str]) -> list[str]:
    """Each image's mask, or "". Class folders often number their files alike."""
    namesakes: dict[str, list[PurePosixPath]] = defaultdict(list)
    for image in map(PurePosixPath, dict.fromkeys(images)):
        namesakes[image.stem].append(image)
    found: dict[PurePosixPath, str] = {}
    for mask in masks:
        *folders, name = PurePosixPath(MASK_FOLDER.sub("", mask)).parts
        owners = namesakes.get(PurePosixPath(name).stem) or namesakes.get(image_stem(name), [])
        # The image that shares the most folders with the mask, and then one with a defect.
        fits = [
            (len({*folders} & {*image.parts}), image.parent.name.lower() not in NORMAL_NAMES)
            for image in owners
        ]
        if fits and fits.count(best := max(fits)) == 1 and any(best):
            found[owners[fits.index(best)]] = mask
    return [found.get(PurePosixPath(image), "") for image in images]


def image_stem(name: str) -> str:
    """The stem of the image that a mask of this name is for."""
    return _MASK_ENDING.sub("", PurePosixPath(name).stem)


def _are_masks(root: Path, folder: str, files: list[str], images: list[str]) -> bool:
    """Names alone cannot tell: faces with and without a mask may well be numbered alike."""
    if "truth" in folder.rpartition("/")[2].lower():
        return True
    stems = set(map(image_stem, images))
    pairs = sum(image_stem(name) in stems for name in files) > len(files) / 2
    # Soft edges and several grey levels are allowed only to files that pair with images.
    return _shading(root, files) < min(0.4 if pairs else 0.05, _shading(root, images) / 3)


def _shading(root: Path, names: list[str]) -> float:
    """The usual share of pixels between black and the brightest; all, if none is black."""
    shares = []
    for name in names[:: max(len(names) // _SAMPLED, 1)]:
        with suppress(InputError):  # It is reported later, with every other unreadable file.
            levels = np.asarray(open_picture(root / name, Size(256, 256))).max(axis=2)
            black, brightest = levels <= 8, levels >= max(int(levels.max()) - 8, 0)
            shares.append(1 - (black | brightest).mean() * black.any())
    return float(np.median(shares or [1]))
