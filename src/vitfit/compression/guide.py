"""What the answer depends on, read from gradients, so that merging can spare it.

To second order, moving a token by d costs |g|^2 d'Fd, where g is the gradient of the logits at
that token and F says along which directions such gradients lie. Neither is known when serving,
so for each block that merges both are fitted beforehand: F by its leading directions, and log |g|
by a linear function of the token.
"""

from collections.abc import Collection, Iterable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from vitfit.models.model import Model
from vitfit.task import task_of
from vitfit.training.speed import fast_attention, mixed_precision

Guides = Mapping[int, Tensor]
"""By block, D x (1 + R). It takes a normed token to the log of its weight, then its coordinates."""

_RANK = 96
_RIDGE = 0.01
_SOFTENING = 1.5


def fit_guides(model: Model, blocks: Collection[int], batches: Iterable[Tensor]) -> Guides:
    """From one backward pass for each batch of normalised images."""
    width, prefix = model.encoder.num_features, model.encoder.num_prefix_tokens
    moments = {block: torch.zeros(3, width, width) for block in blocks}
    generator = torch.Generator().manual_seed(0)
    for batch in batches:
        for block, (tokens, gradients) in _gradients(model, blocks, batch, generator).items():
            normed = functional.layer_norm(tokens[:, prefix:].float(), (width,))
            normed = (normed - normed.mean(dim=1, keepdim=True)).flatten(0, 1)
            gradients = functional.normalize(gradients[:, prefix:].float(), dim=(1, 2), eps=1e-30)  # type: ignore[arg-type]
            lengths = gradients.norm(dim=2, keepdim=True).clamp(min=1e-5)
            # The square root keeps a few tokens with large gradients from deciding alone.
            directions = (gradients / lengths.sqrt()).flatten(0, 1)
            moments[block][0] += normed.T @ normed
            moments[block][1] += directions.T @ directions
            moments[block][2, :, :1] += normed.T @ lengths.log().flatten(0, 1)
    return {block: _guide(*sums.double().nan_to_num()) for block, sums in moments.items()}


def _gradients(
    model: Model, blocks: Collection[int], batch: Tensor, generator: torch.Generator
) -> dict[int, tuple[Tensor, Tensor]]:
    """Each block's output, and the gradient there of a random mix of the probabilities."""
    outputs: list[Tensor] = []
    hooks = [
        model.blocks[block].register_forward_hook(lambda _, __, output: outputs.append(output))
        for block in sorted(blocks)
    ]
    with torch.enable_grad(), fast_attention(model.module, batch.device):
        with mixed_precision(batch.device):
            logits = model.module(batch.detach().requires_grad_()).float()
        for hook in hooks:
            hook.remove()
        beliefs = task_of(model.contract).learning.beliefs(logits / _SOFTENING, model.contract)
        # With these weights, the gradient's covariance is the Fisher information.
        mix = torch.randn(beliefs.shape, generator=generator) / (beliefs.detach() + 1e-30).sqrt()
        gradients = torch.autograd.grad(beliefs, outputs, mix)
    pairs = zip(sorted(blocks), outputs, gradients, strict=True)
    return {block: (output.detach(), gradient) for block, output, gradient in pairs}


def _guide(spread: Tensor, sensitivity: Tensor, trend: Tensor) -> Tensor:
    ridge = (_RIDGE * spread.diagonal().mean() + 1e-12) * torch.eye(len(spread))
    log_weight = 2 * torch.linalg.solve(spread + ridge, trend[:, :1])
    values, axes = torch.linalg.eigh(sensitivity / (sensitivity.trace() + 1e-30))
    root = axes * values.clamp(min=0).sqrt()
    # Of the sensitive directions, keep those along which tokens really differ.
    leading = torch.linalg.eigh(root.T @ spread @ root).eigenvectors[:, -_RANK:]
    return torch.cat([log_weight, root @ leading], dim=1).float()
