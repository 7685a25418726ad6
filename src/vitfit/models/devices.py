"""Where torch runs."""

import torch

from vitfit.errors import InputError
from vitfit.runtime import Device


def torch_device(device: Device) -> torch.device:
    if device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if device == "cuda":
        raise InputError("device cuda was asked for, but torch finds no GPU: use --device cpu")
    return torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16 itself, and so gains by it."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
