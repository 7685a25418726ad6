"""Multiple-instance learning on frozen patches: which patch of a defective image is the defect."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

_SHRINKAGE = 0.01
_BANK = 4000
_RIDGE, _OWN_RIDGE = 0.05, 0.5
"""On the weights that all classes share, and on each class's difference from those."""
_STEPS, _RATE = 70, 0.025
_FOLDS = 3


@dataclass(frozen=True)
class UsualPatches:
    """The spread of a set's patches, and the direction in which a drawn flaw moves one."""

    mean: Tensor
    whitening: Tensor
    flaw: Tensor

    @classmethod
    def fit(cls, patches: Tensor, flawed: Tensor) -> Self:
        """From N x D and M x D."""
        variances, axes = torch.linalg.eigh(torch.cov(patches.T.double()))
        spreads = (variances.clamp(min=0) + _SHRINKAGE * variances.mean() + 1e-12).sqrt()
        mean, whitening = patches.mean(dim=0), (axes / spreads).float()
        return cls(mean, whitening, functional.normalize((flawed - mean).sum(0) @ whitening, dim=0))

    def whitened(self, patches: Tensor) -> Tensor:
        """A whitened patch's length is its Mahalanobis distance."""
        return (patches - self.mean) @ self.whitening

    def flawedness(self, whitened: Tensor) -> Tensor:
        return (whitened.float() * self.flaw).sum(dim=1)

    def suspects(self, whitened: Tensor, count: int) -> Tensor:
        """The indices of the patches that are most unusual or most like a flaw, the most first."""
        measures = torch.stack([whitened.float().norm(dim=1), self.flawedness(whitened)])
        return measures.argsort(descending=True).argsort().amin(dim=0).argsort(stable=True)[:count]


@dataclass(frozen=True)
class Bags:
    """The most unusual patches of each image."""

    patches: Tensor
    """Images x K x D, whitened, the most unusual first."""
    flawedness: Tensor
    present: NDArray[np.bool_]
    """Images x defects."""
    groups: Sequence[str]

    def odds(self) -> tuple[Tensor, NDArray[np.float64]]:
        """Images x K x defects log-odds, and each defect's AUROC in grouped cross-validation."""
        from sklearn.metrics import roc_auc_score

        oddness, good, folds = self._oddness(), ~self.present.any(axis=1), self._folds()
        held_out = np.zeros(self.present.shape)
        for fold in range(_FOLDS):
            found = self._fitted(oddness, folds != fold).logsumexp(dim=1).numpy()
            held_out[folds == fold] = found[folds == fold]
        scores = [
            roc_auc_score(own[own | good], held[own | good]) if own.any() else 0.5
            for own, held in zip(self.present.T, held_out.T, strict=True)
        ]
        return self._fitted(oddness, folds >= 0), np.array(scores)

    def _folds(self) -> NDArray[np.intp]:
        """Objects are dealt out in the order of their classes, so each fold has some of each."""
        names, objects = np.unique(np.asarray(self.groups), return_inverse=True)
        kinds = np.zeros(len(names))
        np.maximum.at(kinds, objects, self.present.any(axis=1) + self.present.argmax(axis=1))
        folds: NDArray[np.intp] = kinds.argsort(kind="stable").argsort()[objects] % _FOLDS
        return folds

    def _oddness(self) -> Tensor:
        """Images x K x 3: how far from the usual patch and from other good objects', how flawed.

        With few labels these find a defect where a linear rule would find only noise.
        """
        good, groups = ~self.present.any(axis=1), np.asarray(self.groups)
        bank = self.patches[torch.tensor(good), : max(_BANK // int(good.sum()), 4)].float()
        nearest = [
            torch.cdist(own.float(), bank[others if others.any() else ~others].flatten(0, 1)).amin(
                dim=1
            )
            for own, others in zip(self.patches, groups[:, None] != groups[good], strict=True)
        ]
        measures = torch.stack(
            [self.patches.float().norm(dim=2), torch.stack(nearest), self.flawedness], dim=2
        )
        worst = measures[torch.tensor(good)].amax(dim=1)
        spread = worst.std(dim=0, correction=0) + 0.02 * worst.mean(dim=0) + 1e-6
        oddness: Tensor = (measures - worst.median(dim=0).values) / spread
        return oddness

    @torch.enable_grad()
    def _fitted(self, oddness: Tensor, rows: NDArray[np.bool_]) -> Tensor:
        """A linear rule for each defect against the good images, pooled by log-sum-exp."""
        present = torch.from_numpy(self.present[rows]).float()
        good = 1 - present.amax(dim=1, keepdim=True)
        weights = present / present.sum(dim=0).clamp(min=1) + good / good.sum().clamp(min=1)
        width, defects = self.patches.shape[2], present.shape[1]
        shared, own = torch.zeros(width, 1), torch.zeros(width, defects)
        trust, bias = torch.tensor([[0.3], [0.3], [0.7]]).repeat(1, defects), torch.zeros(defects)
        parameters = [each.requires_grad_() for each in (shared, own, trust, bias)]
        optimizer = torch.optim.Adam(parameters, _RATE)
        patches, odd = self.patches[torch.tensor(rows)].float(), oddness[torch.tensor(rows)]
        for _ in range(_STEPS):
            pooled = (patches @ (shared + own) + odd @ trust).logsumexp(dim=1) + 3 * bias - 2
            losses = functional.binary_cross_entropy_with_logits(pooled, present, reduction="none")
            ridge = _RIDGE * shared.square().sum() + _OWN_RIDGE * own.square().sum() / defects
            optimizer.zero_grad()
            ((weights * losses).sum() / (2 * defects) + ridge).backward()
            optimizer.step()
        return (self.patches.float() @ (shared + own) + oddness @ trust).detach()
