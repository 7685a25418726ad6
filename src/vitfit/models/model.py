"""A model in memory: a timm encoder, its head, its contract and its history."""

import hashlib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import safetensors.torch
import torch
from pydantic import JsonValue
from torch import Tensor, nn

from vitfit import bundle
from vitfit.bundle import Bundle, Fate, HeadKind, Manifest, Step
from vitfit.contract import Contract, SampleRange
from vitfit.errors import InputError
from vitfit.familiarity import FAMILIARITY
from vitfit.images.scale import scale_to_use
from vitfit.models import surgery
from vitfit.models.architecture import Architecture, Tensors
from vitfit.models.assembly import assemble, flat_tensors, structure_of
from vitfit.models.families import Encoder, family_of, patch_map
from vitfit.models.heads import PatchClassifier
from vitfit.models.position_embedding import PositionEmbedding
from vitfit.models.timm_format import timm_config
from vitfit.runtimes import reference_output
from vitfit.runtimes.onnx.session import OnnxSession
from vitfit.runtimes.pytorch.session import TorchSession
from vitfit.runtimes.reference_output import Reading


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Every method that returns a model returns an independent one, and leaves this one alone."""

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
    """The checkpoint's own table, where its library runs it at a coarser grid. It is not saved."""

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

    def read(self, batch: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        """Logits, embedding and heat map (B x classes x rows x columns), from one pass."""
        return self.conclude(self.encoder.forward_features(batch))

    def conclude(self, output: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        """The rest of `read`, given what the encoder's `forward_features` returned."""
        encoder = self.encoder
        if isinstance(self.module, PatchClassifier):
            patches = patch_map(encoder, output)
            logits, evidence = self.module.patch_head(patches.flatten(1, 2))
            heatmap = evidence.transpose(1, 2).unflatten(2, patches.shape[1:3])
            return logits, patches.mean(dim=(1, 2)), heatmap
        if self.head == "none":
            return None, encoder.forward_head(output), None
        embedding = encoder.forward_head(output, pre_logits=True)
        classifier = encoder.get_classifier()
        if not isinstance(classifier, nn.Linear):
            return encoder.forward_head(output), embedding, None
        if not family_of(encoder).averages(encoder):
            return classifier(embedding), embedding, None
        heatmap = classifier(patch_map(encoder, output)).permute(0, 3, 1, 2)
        return classifier(embedding), embedding, heatmap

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
        """A hash that changes whenever the grid or a position table does."""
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
        # What was familiar is a region of the old embedding, which says nothing of the new one.
        kept = {name: each for name, each in self.attachments.items() if name != FAMILIARITY}
        plan = replace(self, **{"attachments": kept, **changed_fields})
        module = assemble(plan.architecture, tensors, plan.head, "the new model")
        model = replace(plan, module=module)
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

    def with_head(self, kind: HeadKind, labels: Sequence[str] = ()) -> "Model":
        """The encoder under a new, untrained head, or under none."""
        return surgery.with_head(self, kind, labels)

    def on_scale(self, sample_range: SampleRange | None) -> "Model":
        """The model reading deep images on that scale.

        It keeps its own if none is given, or if its own suits the set that the other was fitted to.
        """
        scale = scale_to_use(self.contract.sample_range, sample_range)
        contract = self.contract.changed(sample_range=scale)
        return replace(self, contract=contract).copy()

    def shortened(self, blocks: int) -> "Model":
        """The first `blocks` blocks; the whole model, unless it `can_shorten`."""
        return surgery.shortened(self, blocks)

    def with_distillation_token(self) -> "Model":
        """A distilled DeiT whose second token and head start as copies of the first."""
        return surgery.with_distillation_token(self)

    def reading(self) -> Reading:
        """What the model makes of the fixed image."""
        return Reading.of(TorchSession(self, "cpu"))

    def save(self, folder: Path, graph: bytes | None = None) -> Bundle:
        """Write a bundle into a staged folder."""
        reading = self.reading()
        files = {
            **self.attachments,
            bundle.WEIGHTS: safetensors.torch.save(self.stored_tensors()),
            bundle.CONFIG: timm_config(self.architecture, self.contract, self.head),
            reference_output.WEIGHTS: reading.encoded(),
        }
        if graph:
            files[bundle.GRAPH] = graph
            session = OnnxSession(graph, self.contract)
            files[reference_output.GRAPH] = reference_output.graph_record(
                session, reading
            ).encoded()
        return bundle.write_bundle(folder, self.manifest, files)
