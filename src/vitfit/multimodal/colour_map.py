"""Patch features as colours: their three principal components are red, green and blue."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import linalg

from vitfit.runtime import Floats


class ColourMap:
    def __init__(self, maps: Sequence[Floats]) -> None:
        """Fit to several rows x columns x D maps, so that a colour means the same in each."""
        patches = np.concatenate([features.reshape(-1, features.shape[-1]) for features in maps])
        width = patches.shape[1]
        axes = linalg.eigh(np.cov(patches.T), subset_by_index=(width - 3, width - 1))[1][:, ::-1]
        # An axis has no sign of its own, and libraries differ in the one that they give it.
        self._axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), range(3)])
        self._low, high = np.percentile(patches @ self._axes, [1, 99], axis=0)
        self._range = np.maximum(high - self._low, 1e-6)

    def __call__(self, features: Floats) -> Image.Image:
        """A picture with a pixel for each patch."""
        shares = (features @ self._axes - self._low) / self._range
        return Image.fromarray((255 * shares.clip(0, 1)).round().astype(np.uint8))
