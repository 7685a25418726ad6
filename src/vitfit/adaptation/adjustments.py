"""The few numbers that a resized model learns. Each folds into a tensor that it already has.

A few hundred images cannot steer whole weight matrices without overfitting them. They can steer
what a change of scale upsets: how sharply each head attends, how much each head and hidden unit
adds, and the spatial layout of the patch kernel and of the position embedding.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from vitfit.adaptation.temperature import attention_heads, sharpened
from vitfit.models.architecture import Tensors
from vitfit.models.families import KERNEL
from vitfit.models.model import Model


class _Remix(nn.Module):
    """Mixes the rows of a picture among themselves, and its columns."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.zeros(rows, rows))
        self.across = nn.Parameter(torch.zeros(columns, columns))

    def forward(self, pictures: Tensor) -> Tensor:
        pictures = pictures + self.down @ pictures
        return pictures + pictures @ self.across


class Adjustments(nn.Module):
    """Every parameter starts at zero, which changes nothing."""

    def __init__(self, model: Model, *, shift_vectors: bool) -> None:
        """`shift_vectors` lets the norms and biases move as well."""
        super().__init__()
        contract, tensors = model.contract, dict(model.encoder.named_parameters())
        assert contract.patch and contract.grid
        self._grid, self._prefix_rows = contract.grid, contract.prefix.position_rows
        self._heads = attention_heads(model.encoder)
        self._outputs = {f"{layer}.proj.weight": heads for layer, heads in self._heads.items()}
        self._outputs |= {n: t.shape[1] for n, t in tensors.items() if n.endswith("fc2.weight")}
        self._vectors = [
            name
            for name, tensor in tensors.items()
            if shift_vectors and tensor.ndim == 1 and name.endswith(("weight", "bias"))
            if not name.startswith("head")
        ]
        self.sharpness = nn.ParameterList(torch.zeros(heads) for heads in self._heads.values())
        self.volume = nn.ParameterList(torch.zeros(groups) for groups in self._outputs.values())
        self.shifts = nn.ParameterList(torch.zeros_like(tensors[name]) for name in self._vectors)
        self.kernel = _Remix(*contract.patch)
        self.positions = _Remix(*contract.grid) if "pos_embed" in tensors else nn.Identity()

    def parameter_groups(self) -> list[dict[str, Any]]:
        remixes = [*self.kernel.parameters(), *self.positions.parameters()]
        return [
            {"params": self.sharpness, "lr": 1e-2},
            {"params": [*self.volume, *remixes], "lr": 5e-3},
            {"params": self.shifts, "lr": 5e-4},
        ]

    def halve(self) -> None:
        for parameter in self.parameters():
            parameter.detach().mul_(0.5)

    def forward(self, tensors: Mapping[str, Tensor]) -> Tensors:
        """The tensors that the adjustments change, as they would then be."""
        changed = {
            n: tensors[n] + shift for n, shift in zip(self._vectors, self.shifts, strict=True)
        }
        gains = {layer: gain.exp() for layer, gain in zip(self._heads, self.sharpness, strict=True)}
        changed |= sharpened({**tensors, **changed}, gains)
        for name, gain in zip(self._outputs, self.volume, strict=True):
            weight = tensors[name]
            changed[name] = weight * gain.exp().repeat_interleave(weight.shape[1] // len(gain))
        changed[KERNEL] = self.kernel(tensors[KERNEL])
        if "pos_embed" in tensors:
            kept, cells = tensors["pos_embed"].tensor_split([self._prefix_rows], dim=1)
            mixed = self.positions(cells.mT.unflatten(2, self._grid))
            changed["pos_embed"] = torch.cat([kept, mixed.flatten(2).mT], dim=1)
        return changed
