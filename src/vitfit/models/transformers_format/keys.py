"""The names that transformers gives each family's tensors, without the base model's prefix.

Its files and, since version 5, its modules spell some names differently. Both spellings are read,
and the first, which is the files', is written.
"""

from vitfit.models.key_table import Renaming, within


def _block(attention: str) -> tuple[Renaming, ...]:
    return (
        Renaming("norm1.*", "layernorm_before.*"),
        Renaming("norm2.*", "layernorm_after.*"),
        *within("attn.", f"attention.{attention}.", Renaming("qkv.*", "query.* key.* value.*")),
        Renaming("attn.proj.*", "attention.output.dense.*"),
        Renaming("mlp.fc1.*", "intermediate.dense.*"),
        Renaming("mlp.fc2.*", "output.dense.*"),
        *within("attn.", "attention.", _PROJECTIONS, Renaming("proj.*", "o_proj.*")),
        _MLP,
    )


_PROJECTIONS = Renaming("qkv.*", "q_proj.* k_proj.* v_proj.*")
_MLP = Renaming("mlp.fc#.*", "mlp.fc#.*")
_NORMS = Renaming("norm#.*", "norm#.*")
_TABLE = "relative_position_bias_table"
_ENDS = (
    Renaming("cls_token", "embeddings.cls_token"),
    Renaming("dist_token", "embeddings.distillation_token"),
    Renaming("reg_token", "embeddings.register_tokens"),
    Renaming("pos_embed", "embeddings.position_embeddings"),
    Renaming("patch_embed.proj.*", "embeddings.patch_embeddings.projection.*"),
    Renaming("norm.*", "layernorm.*"),
)
_HEAD = Renaming("head.*", "classifier.*")


def _blocks(*rules: Renaming) -> tuple[Renaming, ...]:
    return within("blocks.#.", "encoder.layer.#.", *rules) + within(
        "blocks.#.", "layers.#.", *rules
    )


VIT = (*_ENDS, *_blocks(*_block("attention")), _HEAD)

MAE_DECODER = (
    Renaming("mask_token", "decoder.mask_token"),
    Renaming("decoder_pos_embed", "decoder.decoder_pos_embed"),
    Renaming("decoder_*.*", "decoder.decoder_*.*"),
    *within("decoder_blocks.#.", "decoder.decoder_layers.#.", *_block("attention")),
    *within("decoder_blocks.#.", "decoder.decoder_encoder.layer.#.", *_block("attention")),
)

DEIT = (
    Renaming("head.*", "cls_classifier.*"),
    Renaming("head_dist.*", "distillation_classifier.*"),
    *VIT,
)

DINOV2 = (
    *_ENDS,
    *_blocks(
        _NORMS,
        _MLP,
        Renaming("ls#.gamma", "layer_scale#.lambda1"),
        Renaming("mlp.fc1.*", "mlp.weights_in.*"),
        Renaming("mlp.fc2.*", "mlp.weights_out.*"),
        Renaming("mlp.fc1.*", "mlp.gate_proj.* mlp.up_proj.*"),
        Renaming("mlp.fc2.*", "mlp.down_proj.*"),
        *_block("attention"),
    ),
    _HEAD,
)

BEIT = (
    *_blocks(
        Renaming("attn.q_bias", "attention.attention.query.bias"),
        Renaming("attn.v_bias", "attention.attention.value.bias"),
        Renaming("attn.q_bias", "attention.q_proj.bias"),
        Renaming("attn.v_bias", "attention.v_proj.bias"),
        Renaming("gamma_#", "lambda_#"),
        Renaming(f"attn.{_TABLE}", f"attention.attention.relative_position_bias.{_TABLE}"),
        Renaming(f"attn.{_TABLE}", f"relative_position_bias.{_TABLE}"),
    ),
    Renaming(f"rel_pos_bias.{_TABLE}", f"encoder.relative_position_bias.{_TABLE}"),
    Renaming(f"rel_pos_bias.{_TABLE}", f"shared_position_bias.{_TABLE}"),
    Renaming("fc_norm.*", "pooler.layernorm.*"),
    *VIT,
)

_DINOV3_BLOCK = (
    _NORMS,
    Renaming("attn.q_bias", "attention.q_proj.bias"),
    Renaming("attn.v_bias", "attention.v_proj.bias"),
    *within("attn.", "attention.", _PROJECTIONS, Renaming("proj.*", "o_proj.*")),
    Renaming("gamma_#", "layer_scale#.lambda1"),
    Renaming("mlp.fc1.*", "mlp.gate_proj.* mlp.up_proj.*"),
    Renaming("mlp.fc2.*", "mlp.down_proj.*"),
    Renaming("mlp.fc1.*", "mlp.up_proj.*"),
)
DINOV3 = (
    Renaming("patch_embed.proj.*", "embeddings.patch_embeddings.*"),
    Renaming("norm.*", "norm.*"),
    *_ENDS,
    *within("blocks.#.", "layer.#.", *_DINOV3_BLOCK),
    *within("blocks.#.", "model.layer.#.", *_DINOV3_BLOCK),
)

_TOWER = (
    Renaming("patch_embed.proj.*", "embeddings.patch_embedding.*"),
    Renaming("pos_embed", "embeddings.position_embedding.weight", leading_axes=1),
    *within(
        "blocks.#.",
        "encoder.layers.#.",
        Renaming("norm#.*", "layer_norm#.*"),
        *within("attn.", "self_attn.", _PROJECTIONS, Renaming("proj.*", "out_proj.*")),
        _MLP,
    ),
    Renaming("norm.*", "post_layernorm.*"),
)
CLIP = (
    *_TOWER,
    Renaming("cls_token", "embeddings.class_embedding", leading_axes=2),
    Renaming("norm_pre.*", "pre_layrnorm.*"),
    Renaming("head.weight", "visual_projection.weight"),
)
SIGLIP = (
    *_TOWER,
    *within(
        "attn_pool.",
        "head.",
        Renaming("latent", "probe"),
        Renaming("q.* kv.*", "attention.in_proj_*", shares=(1, 2)),
        Renaming("proj.*", "attention.out_proj.*"),
        Renaming("norm.*", "layernorm.*"),
        _MLP,
    ),
    _HEAD,
)

_STAGES = range(6)
SWIN = (
    *_ENDS,
    Renaming("patch_embed.norm.*", "embeddings.norm.*"),
    *within(
        "layers.#.blocks.#.",
        "encoder.layers.#.blocks.#.",
        Renaming(f"attn.{_TABLE}", f"attention.self.{_TABLE}"),
        Renaming(f"attn.{_TABLE}", f"attention.relative_position_bias.{_TABLE}"),
        *_block("self"),
    ),
    # timm merges patches at the start of a stage, and transformers at the end of the one before.
    *(
        Renaming(f"layers.{stage + 1}.downsample.*.*", f"encoder.layers.{stage}.downsample.*.*")
        for stage in _STAGES
    ),
    Renaming("head.fc.*", "classifier.*"),
)

_RESIDUAL = (
    *(Renaming(f"conv{n + 1}.*", f"layer.{n}.convolution.*") for n in range(3)),
    *(Renaming(f"bn{n + 1}.*", f"layer.{n}.normalization.*") for n in range(3)),
    Renaming("downsample.0.*", "shortcut.convolution.*"),
    Renaming("downsample.1.*", "shortcut.normalization.*"),
)
RESNET = (
    Renaming("conv1.*", "embedder.embedder.convolution.*"),
    Renaming("bn1.*", "embedder.embedder.normalization.*"),
    *(
        rule
        for stage in _STAGES
        for rule in within(f"layer{stage + 1}.#.", f"encoder.stages.{stage}.layers.#.", *_RESIDUAL)
    ),
    Renaming("fc.*", "classifier.1.*"),
)
