"""A model in memory: a timm encoder, its head, its contract and its history."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, overload

import torch
from pydantic import JsonValue
from torch import Tensor, nn

from vitfit.bundle import FIRST_LOOK, Fate, HeadKind, Manifest, Step
from vitfit.contract import Contract, FirstLook, SampleRange
from vitfit.errors import InputError
from vitfit.images.scale import scale_to_use
from vitfit.models.architecture import Architecture, Tensors
from vitfit.models.assembly import assemble, flat_tensors, structure_of
from vitfit.models.families import Encoder, family_of, patch_map
from vitfit.models.heads import PatchClassifier
from vitfit.models.position_embedding import PositionEmbedding
from vitfit.runtime import PYTORCH


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """No method changes this model, and all but `on_scale` return one with its own weights."""

    module: nn.Module
    """A normalised batch in, logits out; a backbone gives its embedding."""
    architecture: Architecture
    contract: Contract
    head: HeadKind
    head_trained: bool
    history: tuple[Step, ...] = ()
    attachments: dict[str, bytes] = field(default_factory=dict)
    """Further files of the bundle, which every later step carries on."""
    stored_as: Mapping[str, torch.dtype] = field(default_factory=dict)
    """The tensors that came in a type other than float32, in which all of them are held."""
    finest_positions: PositionEmbedding | None = None
    """The checkpoint's own, if its library runs the model at a coarser grid. It is not saved."""

    def __repr__(self) -> str:
        return f"Model({self.architecture.name}, {self.contract.size.spelled()}, head {self.head})"

    @property
    def encoder(self) -> Encoder:
        return self.module.encoder if isinstance(self.module, PatchClassifier) else self.module

    @property
    def manifest(self) -> Manifest:
        return Manifest(
            contract=self.contract,
            head=self.head,
            head_trained=self.head_trained,
            history=self.history,
        )

    @property
    def depth(self) -> int:
        """The number of blocks; for Swin and convolutional models, of stages."""
        return len(self.encoder.feature_info)

    @property
    def blocks(self) -> list[nn.Module]:
        """The `depth` modules that `features` numbers, from the input on."""
        return [self.encoder.get_submodule(info["module"]) for info in self.encoder.feature_info]

    @property
    def can_shorten(self) -> bool:
        return family_of(self.encoder).layout == "tokens"

    @overload
    def features(self, batch: Tensor, layers: int | None = None) -> Tensor: ...
    @overload
    def features(self, batch: Tensor, layers: Sequence[int]) -> list[Tensor]: ...
    def features(
        self, batch: Tensor, layers: int | Sequence[int] | None = None
    ) -> Tensor | list[Tensor]:
        """Patch features, B x D x rows x columns, after the model's last norm.

        `layers` numbers blocks from 0, or from -1 backwards. A list of them gives a list of maps.
        """
        encoder = self.encoder
        if layers is None:
            return patch_map(encoder, encoder.forward_features(batch)).permute(0, 3, 1, 2)
        if isinstance(layers, int):
            return self.features(batch, [layers])[0]
        if not layers or not all(-self.depth <= layer < self.depth for layer in layers):
            raise InputError(f"layers {list(layers)} are not among 0 to {self.depth - 1}")
        ordered = sorted({layer % self.depth for layer in layers})
        maps = encoder.forward_intermediates(
            batch, indices=ordered, norm=True, stop_early=True, intermediates_only=True
        )
        return [maps[ordered.index(layer % self.depth)] for layer in layers]

    def read(self, batch: Tensor) -> dict[str, Tensor]:
        """Whichever the model has of `logits`, `embedding` and `heatmap`, from one pass."""
        return self.conclude(self.encoder.forward_features(batch))

    def read_with_features(self, batch: Tensor) -> dict[str, Tensor]:
        """As `read`, and also `features`: B x D x rows x columns."""
        output = self.encoder.forward_features(batch)
        features = patch_map(self.encoder, output).permute(0, 3, 1, 2)
        return {"features": features, **self.conclude(output)}

    def conclude(self, output: Tensor) -> dict[str, Tensor]:
        """The rest of `read`, given what the encoder's `forward_features` returned."""
        encoder = self.encoder
        if isinstance(self.module, PatchClassifier):
            patches = patch_map(encoder, output)
            logits, evidence = self.module.patch_head(patches.flatten(1, 2))
            if self.contract.windows:  # Each patch is an answer of its own, so it is calibrated.
                evidence = evidence / self.module.patch_head.temperature
            heatmap = evidence.transpose(1, 2).unflatten(2, patches.shape[1:3])
            return {"logits": logits, "embedding": patches.mean(dim=(1, 2)), "heatmap": heatmap}
        if self.head == "none":
            return {"embedding": encoder.forward_head(output)}
        embedding = encoder.forward_head(output, pre_logits=True)
        classifier = encoder.get_classifier()
        if not isinstance(classifier, nn.Linear):
            return {"logits": encoder.forward_head(output), "embedding": embedding}
        outputs = {"logits": classifier(embedding), "embedding": embedding}
        if family_of(encoder).averages(encoder):
            outputs["heatmap"] = classifier(patch_map(encoder, output)).permute(0, 3, 1, 2)
        return outputs

    def tensors(self) -> Tensors:
        """The weights under the names that a bundle gives them. These are not copies."""
        return flat_tensors(self.module)

    def stored_tensors(self) -> Tensors:
        """The weights in the types that they came in, wherever that loses nothing."""
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.tensors().items()}
        for name in tensors.keys() & self.stored_as.keys():
            narrow = tensors[name].to(self.stored_as[name])
            if torch.equal(narrow.to(tensors[name].dtype), tensors[name]):
                tensors[name] = narrow
        return tensors

    @property
    def position_revision(self) -> str | None:
        """A hash that changes whenever the grid or a position embedding does."""
        if self.contract.grid is None:
            return None
        digest = hashlib.sha256(str(self.contract.grid).encode())
        for name, tensor in sorted(self.tensors().items()):
            if name == "pos_embed" or "relative_position" in name or name.startswith("rope."):
                digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def copy(self) -> "Model":
        return replace(self, module=deepcopy(self.module), attachments=dict(self.attachments))

    def recorded(self, step: Step, **changed_fields: Any) -> "Model":
        """The model with `step` at the end of its history."""
        model = replace(self, **changed_fields).copy()
        step = step.changed(position_revision=model.position_revision)
        return replace(model, history=(*model.history, step))

    def rebuilt(
        self,
        action: str,
        tensors: Tensors,
        fates: Mapping[str, Fate],
        *,
        details: Mapping[str, JsonValue] | None = None,
        **changed_fields: Any,
    ) -> "Model":
        """A model of other tensors or another architecture, and the step that says what changed.

        A tensor without a fate was copied. The contract's grid and tokens follow the architecture.
        """
        # The familiarity check was fitted to the old embeddings, so it does not fit the new ones.
        plan = replace(self, **changed_fields)
        kept = {n: each for n, each in plan.attachments.items() if n != PYTORCH.familiarity_file}
        module = assemble(plan.architecture, tensors, plan.head, "the new model")
        model = replace(plan, module=module, attachments=kept)
        model = replace(model, contract=plan.contract.changed(**structure_of(model.encoder)))
        every: dict[str, Fate] = dict.fromkeys(self.tensors(), "dropped")
        every.update({name: fates.get(name, "copied") for name in tensors})
        step = Step(
            action=action,
            old_grid=self.contract.grid,
            new_grid=model.contract.grid,
            old_patch=self.contract.patch,
            new_patch=model.contract.patch,
            position_revision=model.position_revision,
            tensors=every,
            details=dict(details or {}),
        )
        return replace(model, history=(*self.history, step))

    def without_windows(self) -> "Model":
        """The same weights, not copied, reading only the view of the whole frame."""
        return replace(self.looking(None), contract=self.contract.changed(windows=None))

    def looking(self, first_look: FirstLook | None) -> "Model":
        """The same weights, not copied. With no first look, every window is read."""
        kept = {n: each for n, each in self.attachments.items() if first_look or n != FIRST_LOOK}
        return replace(self, contract=self.contract.looking(first_look), attachments=kept)

    def on_scale(self, sample_range: SampleRange | None) -> "Model":
        """The same weights, not copied, reading deep images on that scale.

        The model keeps its own scale if none is given, or if its own also suits the new images.
        """
        scale = scale_to_use(self.contract.sample_range, sample_range)
        return replace(self, contract=self.contract.changed(sample_range=scale))


class Reader(nn.Module):
    """A function of `module`'s weights as a module, which torch can move, train and export."""

    def __init__(self, module: nn.Module, read: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.module, self._read = module, read

    def forward(self, batch: Tensor) -> Any:
        return self._read(batch)
