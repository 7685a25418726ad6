"""The two-layer MLP that turns an encoder's vectors into a language model's embeddings."""

from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from vitfit import staging, stamps
from vitfit.errors import InputError


class Projector(nn.Module):
    def __init__(self, vision_width: int, language_width: int, *, seed: int = 0) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.first = nn.Linear(vision_width, language_width)
            self.second = nn.Linear(language_width, language_width)

    def forward(self, vectors: Tensor) -> Tensor:
        """... x vision width -> ... x language width."""
        if vectors.shape[-1] != self.first.in_features:
            raise InputError(
                f"these vectors are {vectors.shape[-1]} wide and the projector reads "
                f"{self.first.in_features}: embed with the encoder that it was made for"
            )
        projected: Tensor = self.second(functional.gelu(self.first(vectors)))
        return projected

    def save(self, file: str | Path, *, overwrite: bool = False) -> None:
        content = safetensors.torch.save(self.state_dict())
        end = 8 + int.from_bytes(content[:8], "little")
        header = content[8:end] + stamps.BLANK
        with staging.staged(Path(file), overwrite=overwrite) as path:
            path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])

    @classmethod
    def load(cls, file: str | Path) -> Self:
        try:
            tensors = safetensors.torch.load_file(file)
            language_width, vision_width = tensors["first.weight"].shape
            projector = cls(vision_width, language_width)
            projector.load_state_dict(tensors)
        except (safetensors.SafetensorError, KeyError, ValueError, RuntimeError) as error:
            raise InputError(f"{file} is not a projector: write one with Projector.save") from error
        return projector
