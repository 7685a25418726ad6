"""The first look's network. It learns beside the encoder, at about a thirtieth of its cost."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from vitfit.models.model import Reader
from vitfit.runtimes.onnx.build import traced
from vitfit.runtimes.onnx.session import INPUT
from vitfit.training.sampling import seeded

_FIRST_EVIDENCE = -3.0


class ScreenNetwork(nn.Module):
    """Four small convolutions, which score each 16 x 16 pixels of a picture of any size."""

    def __init__(self, channels: int, seed: int) -> None:
        super().__init__()
        self.channels = channels
        with seeded(seed):
            self.layers = nn.Sequential(
                *_convolution(channels, 16, 7, 4),
                *_convolution(16, 16, 3, 1),
                nn.MaxPool2d(2, ceil_mode=True),
                *_convolution(16, 32, 3, 1),
                nn.MaxPool2d(2, ceil_mode=True),
                *_convolution(32, 32, 3, 1),
                last := nn.Conv2d(32, 1, 1),
            )
        first = self.get_parameter("layers.0.weight").detach()
        # Most filters start blind to brightness, as a defect shows in detail.
        first[4:] -= first[4:].mean(dim=(2, 3), keepdim=True)
        last.get_parameter("bias").detach().fill_(_FIRST_EVIDENCE)

    def forward(self, pixels: Tensor) -> Tensor:
        """B x H x W x C bytes -> B x 1 x rows x columns log-odds."""
        cells: Tensor = self.layers(pixels.permute(0, 3, 1, 2).float() - 128)
        return cells

    def graph(self) -> bytes:
        """For one picture: H x W x C bytes in, and rows x columns out."""
        network = deepcopy(self).cpu()
        example = torch.zeros(64, 64, self.channels, dtype=torch.uint8)
        axes = {INPUT: {0: "height", 1: "width"}, "cells": {0: "rows", 1: "columns"}}
        with torch.autocast("cpu", enabled=False):
            return traced(
                Reader(network, lambda pixels: network(pixels[None])[0, 0]), example, axes
            )


def _convolution(inputs: int, outputs: int, side: int, stride: int) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return [layer, nn.BatchNorm2d(outputs, momentum=0.03), nn.ReLU()]
