"""DeiT's recipe (arXiv 2012.12877): crops, RandAugment, erasing, MixUp and CutMix.

It suits objects that fill the frame. It can crop away or cover a small defect.
"""

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from vitfit.images.preprocess import Pixels
from vitfit.training.sampling import seeded

_ERASE_CHANCE = 0.25
_MIX = v2.RandomChoice([v2.MixUp(alpha=0.8), v2.CutMix()])


def mixed(pair: Pixels, beliefs: Tensor, random: np.random.Generator) -> tuple[Pixels, Tensor]:
    """Two images, each distorted, mixed into one. Their beliefs are mixed in the same shares."""
    _, height, width, channels = pair.shape
    shape = width / height
    steps = [
        v2.RandomResizedCrop((height, width), (0.25, 1.0), (shape * 3 / 4, shape * 4 / 3)),
        v2.RandomHorizontalFlip(),
        *([v2.RandAugment()] if channels in (1, 3) else []),
        v2.RandomErasing(_ERASE_CHANCE, value=128),
    ]
    # torchvision draws from the global generator, so that is seeded for this example alone.
    with seeded(int(random.integers(2**62))):
        images = [v2.Compose(steps)(image) for image in torch.tensor(pair).permute(0, 3, 1, 2)]
        blends, beliefs = _MIX(torch.stack(images).float(), beliefs)
    return blends[0].round().byte().permute(1, 2, 0).numpy(), beliefs[0]
