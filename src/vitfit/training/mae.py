"""The objective of MAE (arXiv 2111.06377): hide three patches in four, and redraw them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from vitfit.geometry import Grid, Size, grid_of
from vitfit.models.architecture import Tensors
from vitfit.models.families import patch_map
from vitfit.models.model import Model
from vitfit.models.sincos import sincos_axis, sincos_table
from vitfit.training.augment import Augmentation
from vitfit.training.examples import Examples, reading
from vitfit.training.loop import Objective
from vitfit.training.rates import layered_groups
from vitfit.training.sampling import Batch
from vitfit.training.visible import can_skip_patches, encode_visible

HIDDEN = 0.75
_NEW_DECODER = {
    "decoder_hidden_size": 128,
    "decoder_num_hidden_layers": 2,
    "decoder_num_attention_heads": 4,
    "decoder_intermediate_size": 512,
}
_DECODER_ALONE = 0.15
"""The share of a run for which a new decoder's random gradients are kept from the encoder."""
_PICTURED = 6


class _Decoder(nn.Module):
    """Its tensors have the names of the published checkpoints, so that theirs load."""

    positions: Tensor

    def __init__(self, config: dict[str, Any], features: int, grid: Grid, values: int) -> None:
        super().__init__()
        width, heads = config["decoder_hidden_size"], config["decoder_num_attention_heads"]
        ratio, depth = (
            config["decoder_intermediate_size"] / width,
            config["decoder_num_hidden_layers"],
        )
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.decoder_embed = nn.Linear(features, width)
        blocks = (Block(width, heads, ratio, qkv_bias=True) for _ in range(depth))
        self.decoder_blocks = nn.Sequential(*blocks)
        self.decoder_norm = nn.LayerNorm(width)
        self.decoder_pred = nn.Linear(width, values)
        self.register_buffer("positions", sincos_table(grid, width), persistent=False)

    def forward(self, encoded: Tensor, visible: Tensor) -> Tensor:
        """B x (prefix + V) x D and B x V patch numbers -> B x cells x values."""
        tokens, prefix = self.decoder_embed(encoded).float(), encoded.shape[1] - visible.shape[1]
        places = visible[..., None].expand(-1, -1, tokens.shape[2])
        blanks = self.mask_token.expand(len(tokens), len(self.positions), -1)
        patches = blanks.scatter(1, places, tokens[:, prefix:]) + self.positions
        decoded = self.decoder_blocks(torch.cat([tokens[:, :prefix], patches], dim=1))
        drawn: Tensor = self.decoder_pred(self.decoder_norm(decoded[:, prefix:]))
        return drawn


class MaeObjective(Objective):
    """Where the encoder cannot skip patches, hidden ones are blanked (SimMIM, arXiv 2111.09886)."""

    def __init__(
        self,
        model: Model,
        train: Examples,
        held_out: Examples,
        decoder: tuple[dict[str, Any], Tensors] | None,
    ) -> None:
        super().__init__()
        self.model, self.encoder = model, model.encoder
        self.examples, self.held_out = train, held_out
        contract = model.contract
        self.cell = contract.patch if contract.patch and model.can_shorten else _stride(model)
        self.grid = grid_of(contract.size, self.cell)
        values = math.prod(self.cell) * contract.channels
        self.pretrained = decoder is not None and len(decoder[1]["decoder_pred.bias"]) == values
        config, tensors = decoder if decoder and self.pretrained else (_NEW_DECODER, {})
        self.normalised = bool(config.get("norm_pix_loss"))
        self.decoder = _Decoder(config, self.encoder.num_features, self.grid, values)
        if tensors:
            table, side = (
                tensors["decoder_pos_embed"][0, 1:],
                config["image_size"] // config["patch_size"],
            )
            axis = sincos_axis(table, Grid(side, side)) or "columns"
            self.decoder.positions = sincos_table(self.grid, table.shape[1], axis)
            self.decoder.load_state_dict({n: t for n, t in tensors.items() if "pos_embed" not in n})

    def parameter_groups(self) -> list[dict[str, Any]]:
        decoder = {"params": self.decoder.parameters(), "lr": 5e-5 if self.pretrained else 1e-3}
        # Reconstruction erodes features from other pretraining, so those get a lower rate.
        return [*layered_groups(self.model, scale=0.5 if self.pretrained else 0.1), decoder]

    def prepare(self, batch: Batch) -> Batch:
        inputs = self.examples.augmented(batch, Augmentation(upend=False), torch.device("cpu"))
        return replace(batch, tensors=(inputs,))

    def forward(self, batch: Batch) -> Tensor:
        settled = self.pretrained or batch.fraction >= _DECODER_ALONE
        return self._redraw(batch.tensors[0], batch.generators, learning=settled)[0]

    def review(self) -> float:
        """Minus the error on held-out images, under masks that never change."""
        total = 0.0
        for indices, pixels in self.held_out.batches("Validating"):
            masks = [np.random.default_rng(index) for index in indices]
            loss = self._redraw(self.held_out.inputs(pixels, self.device), masks)[0]
            total += len(indices) * loss.item()
        return -total / len(self.held_out)

    def picture(self) -> Image.Image:
        """Held-out images side by side: as they are, as the encoder saw them, and as redrawn."""
        few, contract = self.held_out.sample(_PICTURED), self.model.contract
        inputs = few.inputs(list(few.pixels(range(len(few)))), self.device)
        with reading(self, self.device):
            masks = [np.random.default_rng(index) for index in range(len(few))]
            _, drawn, hidden = self._redraw(inputs, masks)
        true, hidden = self._cut(inputs), hidden[..., None]
        views = torch.stack([true, true * ~hidden, torch.where(hidden, drawn, true)])
        # view, image, rows, columns, cell height, cell width, channel -> one sheet.
        cells = views.reshape(3, len(few), *self.grid, *self.cell, contract.channels)
        sheet = cells.permute(0, 2, 4, 1, 3, 5, 6).flatten(3, 5).flatten(0, 2).numpy()
        shades = np.clip(255 * (sheet * contract.std + contract.mean), 0, 255).astype(np.uint8)
        order = {"rgb": [0, 1, 2], "bgr": [2, 1, 0]}.get(contract.channel_order, [0, 0, 0])
        return Image.fromarray(shades[..., order])

    def _redraw(
        self, inputs: Tensor, generators: list[np.random.Generator], *, learning: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The error on the hidden cells, every cell as drawn, and B x cells: which were hidden."""
        cells = self.grid.cells
        shown = max(round((1 - HIDDEN) * cells), 1)
        chosen = np.stack([random.permutation(cells)[:shown] for random in generators])
        visible = torch.from_numpy(chosen).to(self.device)
        hidden = torch.ones(len(inputs), cells, dtype=torch.bool, device=self.device)
        hidden.scatter_(1, visible, False)
        with torch.set_grad_enabled(learning and torch.is_grad_enabled()):
            if can_skip_patches(self.encoder):
                encoded = encode_visible(self.encoder, inputs, visible)
            else:
                mask = hidden.view(-1, 1, *self.grid)
                for axis, side in enumerate(self.cell, 2):
                    mask = mask.repeat_interleave(side, dim=axis)
                output = self.encoder.forward_features(inputs * ~mask)
                encoded = patch_map(self.encoder, output).flatten(1, 2)
                visible = torch.arange(cells, device=self.device).expand(len(inputs), -1)
        drawn, true = self.decoder(encoded, visible).float(), self._cut(inputs)
        mean, spread = true.new_zeros(()), true.new_ones(())
        if self.normalised:
            mean, spread = true.mean(2, keepdim=True), (true.var(2, keepdim=True) + 1e-6).sqrt()
        errors = (drawn - (true - mean) / spread).square().mean(dim=2)
        return (errors * hidden).sum() / hidden.sum().clamp(min=1), drawn * spread + mean, hidden

    def _cut(self, inputs: Tensor) -> Tensor:
        """B x C x H x W -> B x cells x (height, width and channel of a cell)."""
        (rows, columns), (height, width) = self.grid, self.cell
        cells = inputs.reshape(len(inputs), -1, rows, height, columns, width)
        return cells.permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)


def _stride(model: Model) -> Size:
    """The pixels behind one cell of the last feature map, for a model that shrinks its map."""
    stride = model.encoder.feature_info[-1]["reduction"]
    return Size(stride, stride)
