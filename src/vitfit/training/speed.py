"""Settings of the machine that make a training step cheaper."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import nn

from vitfit.models.devices import has_bfloat16

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def uses_bfloat16(device: torch.device) -> bool:
    """True where the hardware computes in bfloat16, unless VITFIT_PRECISION is float32."""
    return has_bfloat16(device) and os.environ.get("VITFIT_PRECISION") != "float32"


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16(device))


@contextmanager
def fast_attention(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Use timm's written-out attention for bfloat16 on a CPU, where the fused kernel is slower."""
    slow = device.type == "cpu" and uses_bfloat16(device)
    fused = [layer for layer in module.modules() if slow and getattr(layer, "fused_attn", False)]
    for layer in fused:
        vars(layer)["fused_attn"] = False
    try:
        yield
    finally:
        for layer in fused:
            vars(layer)["fused_attn"] = True


@cache
def reuse_freed_memory() -> None:
    """Stop glibc from mapping and unmapping every large activation at every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
