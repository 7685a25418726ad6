"""The objective of DINO (arXiv 2104.14294): match an EMA teacher across crops of an image."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vitfit.images.preprocess import Pixels
from vitfit.models.families import Encoder
from vitfit.models.model import Model
from vitfit.training.augment import Transform, random_crop, transformed, uniform_strengths
from vitfit.training.distributed import Distributed
from vitfit.training.examples import Examples
from vitfit.training.loop import Collapse, Objective
from vitfit.training.rates import layered_groups
from vitfit.training.sampling import Batch
from vitfit.training.visible import can_skip_patches, encode_visible

_PROTOTYPES = 512
_TEACHER_TEMPERATURE, _STUDENT_TEMPERATURE = 0.04, 0.1
_GLOBAL_AREA, _LOCAL_AREA = (0.5, 1.0), (0.1, 0.3)
_CROPS_OF_EACH = 2
_EMA_RATE = 0.02
"""One minus the teacher's momentum. It is higher than the paper's, as runs here are short."""
_HEAD_ALONE = 0.1
_LEAST_SPREAD = 0.05
_LEAST_INFORMATION = 0.02


class _Network(nn.Module):
    def __init__(self, encoder: Encoder, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Sequential(nn.Linear(width, 512), nn.GELU(), nn.Linear(512, 128, bias=False))
        self.prototypes = nn.Parameter(torch.randn(_PROTOTYPES, 128))

    def likeness(self, embeddings: Tensor, usual: Tensor) -> Tensor:
        """B x D -> the cosine to each prototype.

        Images of one domain have similar embeddings, so the head reads them less their mean.
        """
        departures = functional.layer_norm(embeddings.float() - usual, usual.shape)
        directions = functional.normalize(self.head(departures).float(), dim=1)
        return (directions @ functional.normalize(self.prototypes, dim=1).T).float()


class DinoObjective(Objective):
    """`model` is the teacher, and so holds the result."""

    usual: Tensor
    centre: Tensor
    first_spread: Tensor
    behind: Tensor

    def __init__(
        self, model: Model, train: Examples, held_out: Examples, distributed: Distributed
    ) -> None:
        super().__init__()
        self.examples, self.held_out, self.distributed = train, held_out, distributed
        self.learner = model.copy()
        with torch.no_grad():
            embeddings = self._held_out_embeddings(model.encoder)
        self.student = _Network(self.learner.encoder, embeddings.shape[1])
        self.teacher = deepcopy(self.student)
        self.teacher.encoder = model.encoder
        self.register_buffer("usual", embeddings.mean(dim=0))
        self.register_buffer("centre", torch.zeros(_PROTOTYPES))
        self.register_buffer("first_spread", _spread(embeddings))
        self.register_buffer("behind", torch.zeros(()))

    def parameter_groups(self) -> list[dict[str, Any]]:
        head = {"params": [*self.student.head.parameters(), self.student.prototypes], "lr": 1e-3}
        return [*layered_groups(self.learner, scale=0.2), head]

    def prepare(self, batch: Batch) -> Batch:
        """The global crops, the local crops, and any patches that those are limited to."""
        pictures = list(zip(self.examples.pixels(batch.indices), batch.generators, strict=True))

        def crops(areas: tuple[float, float]) -> Tensor:
            return self.examples.inputs([_view(*each, areas) for each in _CROPS_OF_EACH * pictures])

        if not can_skip_patches(self.student.encoder):
            return replace(batch, tensors=(crops(_GLOBAL_AREA), crops(_LOCAL_AREA)))
        # A quarter of a global crop's patches is a local crop at a quarter of the cost.
        visible = torch.stack([self._window(each) for each in _CROPS_OF_EACH * batch.generators])
        return replace(batch, tensors=(crops(_GLOBAL_AREA), crops(_GLOBAL_AREA), visible))

    def forward(self, batch: Batch) -> Tensor:
        (wide, local, *visible), encoder = batch.tensors, self.student.encoder
        with torch.no_grad():
            embeddings = self.teacher.encoder(wide)
            likeness = self.teacher.likeness(embeddings, self.usual)
            self._means = (embeddings.float().mean(dim=0).cpu(), likeness.mean(dim=0).cpu())
            targets = self._assignments(likeness).chunk(_CROPS_OF_EACH)
        # A new head's gradients are noise, so at first they are kept from the encoder.
        with torch.set_grad_enabled(batch.fraction >= _HEAD_ALONE):
            if visible:
                near = encoder.forward_head(encode_visible(encoder, local, *visible))
            else:
                near = encoder(local)
            seen = torch.cat([encoder(wide), near])
        logits = self.student.likeness(seen, self.usual) / _STUDENT_TEMPERATURE
        guesses = logits.split(len(batch.indices))
        losses = [
            functional.cross_entropy(guess, target)
            for crop, guess in enumerate(guesses)
            for taught, target in enumerate(targets)
            if crop != taught
        ]
        return torch.stack(losses).mean()

    def after_step(self, fraction: float) -> None:
        rate = _EMA_RATE * (1 + math.cos(math.pi * fraction)) / 2
        for slow, fast in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            slow.lerp_(fast, rate)
        means = zip(*self.distributed.gather(self._means), strict=True)
        for running, batch_means in zip((self.usual, self.centre), means, strict=True):
            running.lerp_(torch.stack(batch_means).mean(dim=0).to(self.device), 0.1)
        self.behind += 1

    def review(self) -> float:
        """The number of steps done, so that the last healthy teacher is the one kept."""
        embeddings = self._held_out_embeddings(self.teacher.encoder)
        if not _spread(embeddings) > _LEAST_SPREAD * self.first_spread:
            raise Collapse("the features collapsed: every image gives nearly the same embedding")
        assignments = self._assignments(self.teacher.likeness(embeddings, self.usual))
        entropy = torch.special.entr
        if (
            entropy(assignments.mean(0)).sum() - entropy(assignments).sum(1).mean()
            < _LEAST_INFORMATION
        ):
            raise Collapse("the teacher collapsed: it gives every image the same target")
        return float(self.behind)

    def _assignments(self, likeness: Tensor) -> Tensor:
        return ((likeness - self.centre) / _TEACHER_TEMPERATURE).softmax(dim=1)

    def _held_out_embeddings(self, encoder: Encoder) -> Tensor:
        batches = self.held_out.batches("Checking for collapse")
        inputs = (self.held_out.inputs(pixels, self.device) for _, pixels in batches)
        return torch.cat([encoder(each).float() for each in inputs])

    def _window(self, random: np.random.Generator) -> Tensor:
        rows, columns = self.student.encoder.patch_embed.grid_size
        height, width = math.ceil(rows / 2), math.ceil(columns / 2)
        top, left = random.integers([rows - height + 1, columns - width + 1])
        numbers = torch.arange(rows * columns).view(rows, columns)
        return numbers[top : top + height, left : left + width].flatten()


def _view(pixels: Pixels, random: np.random.Generator, areas: tuple[float, float]) -> Pixels:
    crop = torch.from_numpy(random_crop(pixels, random, areas).copy()).permute(2, 0, 1)
    enlarged = functional.interpolate(crop[None], pixels.shape[:2], mode="bilinear")[0]
    return transformed(enlarged.permute(1, 2, 0).numpy(), Transform.TONE, uniform_strengths(random))


def _spread(embeddings: Tensor) -> Tensor:
    return functional.normalize(embeddings, dim=1).var(dim=0).sum()
