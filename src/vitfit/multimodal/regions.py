"""The regions that could be an image's foreground, from cuts of the graph of its patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import linalg, ndimage, sparse

from vitfit.geometry import Grid
from vitfit.runtime import Floats

Mask = NDArray[np.bool_]

_MOST_CLUSTERS = 7
_SMALLEST, _LARGEST = 0.015, 0.9
_FRAGMENT = 0.3
# Cosines are raised to this power, so that many weak likenesses do not outweigh a few strong ones.
_SHARPNESS = 6
# Neighbours of one colour are also linked, by this share of a patch's links through its features.
_NEIGHBOUR_SHARE, _NEIGHBOUR_COLOUR = 0.2, 30.0
# What counts for and against a region, in units of the logarithm of its normalised cut.
_BORDER, _RAGGED, _PLAIN, _SHARED = 1.5, 0.5, 1.0, 3.5
_FEWEST_OTHERS = 2


@dataclass(frozen=True)
class Region:
    mask: Mask
    """rows x columns."""
    merit: float
    look: Floats
    """The direction of its mean feature."""


def find_regions(features: Floats, picture: Image.Image) -> list[Region]:
    """Candidates from rows x columns x D features of unit length, in order of merit."""
    grid = Grid(*features.shape[:2])
    detail = _detail(picture, grid)
    if not detail.any():
        return []
    patches = features.reshape(grid.cells, -1)
    links = np.clip(patches @ patches.T, 0.01, None) ** _SHARPNESS
    colours = np.asarray(picture.resize(grid[::-1], Image.Resampling.BOX), np.float32)
    strength = _NEIGHBOUR_SHARE * links.sum(axis=1).mean() / 4
    links += strength * neighbour_links(colours, _NEIGHBOUR_COLOUR).toarray()
    masks = {mask.tobytes(): mask for mask in _clusters(links, grid)}.values()
    regions = [
        Region(mask, _merit(mask, links, detail), unit(features[mask].mean(axis=0)))
        for mask in masks
        if _SMALLEST < mask.mean() < _LARGEST
    ]
    return sorted(regions, key=lambda region: -region.merit)


def choose(regions: Sequence[Region], others: Sequence[Floats]) -> Region:
    """The foreground, favouring a region that resembles those chosen in the set's other images.

    This settles a receipt on a photo of a dog, where either could be meant.
    """
    if len(others) < _FEWEST_OTHERS:
        return regions[0]
    looks = np.stack(others)
    return max(regions, key=lambda each: each.merit + _SHARED * np.median(looks @ each.look))


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)
    return scaled


def neighbour_links(colours: Floats, tolerance: float, least: float = 0.0) -> Any:
    """H x W x 3 -> a sparse HW x HW matrix that links adjacent cells as far as they look alike."""
    places = np.arange(colours.shape[0] * colours.shape[1]).reshape(colours.shape[:2])
    first = np.r_[places[1:].ravel(), places[:, 1:].ravel()]
    second = np.r_[places[:-1].ravel(), places[:, :-1].ravel()]
    flat = colours.reshape(places.size, -1)
    weights = np.exp(-np.square(flat[first] - flat[second]).sum(axis=1) / tolerance**2) + least
    links = sparse.csc_array((weights, (first, second)), shape=(places.size, places.size))
    return links + links.T


def _clusters(links: Floats, grid: Grid) -> Iterator[Mask]:
    """Every cluster of the spectral clusterings into 2, 3... parts, without fragments or holes."""
    scale = links.sum(axis=1) ** -0.5
    leading = (grid.cells - _MOST_CLUSTERS, grid.cells - 1)
    _, vectors = linalg.eigh(links * scale * scale[:, None], subset_by_index=leading)
    embedding = vectors[:, ::-1] * scale[:, None]
    for count in range(2, _MOST_CLUSTERS + 1):
        # Pivoted QR assigns the clusters with no seed and no iteration, unlike k-means.
        points = embedding[:, :count]
        pivots = linalg.qr(points.T, mode="r", pivoting=True)[1][:count]
        labels = np.abs(points @ linalg.polar(points[pivots].T)[0]).argmax(axis=1)
        for label in np.unique(labels):
            pieces, _ = ndimage.label(labels.reshape(grid) == label)
            areas = np.r_[0, np.bincount(pieces.ravel())[1:]]
            yield ndimage.binary_fill_holes((areas >= _FRAGMENT * areas.max())[pieces])


def _detail(picture: Image.Image, grid: Grid, side: int = 8) -> Floats:
    """The mean steepness of brightness in each patch."""
    grey = np.asarray(picture.convert("L").resize((grid.columns * side, grid.rows * side)))
    steepness = np.hypot(*np.gradient(grey.astype(np.float32)))
    means: Floats = steepness.reshape(grid.rows, side, grid.columns, side).mean(axis=(1, 3))
    return means


def _merit(mask: Mask, links: Floats, detail: Floats) -> float:
    """High if it is unlike the rest, off the border, compact, and no plainer than the rest."""
    inside = mask.ravel().astype(np.float32)
    to_inside, to_outside = links @ inside, links @ (1 - inside)
    cut = to_outside @ inside
    normalised_cut = cut / to_inside.sum() + cut / to_outside.sum()
    border = np.r_[mask[0], mask[-1], mask[:, 0], mask[:, -1]]
    outline = np.diff(mask, axis=0).sum() + np.diff(mask, axis=1).sum() + border.sum()
    # Two levels of grey are noise: they keep one flat region from seeming richer than another.
    plainness = np.log((detail[~mask].mean() + 2) / (detail[mask].mean() + 2))
    return -float(
        np.log(normalised_cut)
        + _BORDER * border.mean()
        + _RAGGED * np.log(outline / np.sqrt(mask.sum()))
        + _PLAIN * max(plainness, 0)
    )
