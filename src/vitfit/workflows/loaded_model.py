"""A model as `eval`, `bench` and `gate` see it: its pipeline, and its origin."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from textwrap import shorten

import numpy as np

from vitfit.bundle import CONFIG, FIRST_LOOK, Bundle
from vitfit.contract import Contract
from vitfit.data.leaks.duplicates import Fingerprints
from vitfit.data.split_record import DataHistory
from vitfit.errors import InputError
from vitfit.evaluation.memory import peak_memory
from vitfit.geometry import Size
from vitfit.options import Paths, listed
from vitfit.pipeline import Pipeline
from vitfit.report.records import as_text
from vitfit.runtime import PYTORCH, RUNTIMES, Device
from vitfit.workflows.opening import open_pipeline, resolved


@dataclass(frozen=True, eq=False)
class LoadedModel:
    name: str
    source: str | Path | Bundle
    pipeline: Pipeline
    device: Device

    @property
    def bundle(self) -> Bundle | None:
        return self.source if isinstance(self.source, Bundle) else None

    @property
    def contract(self) -> Contract:
        return self.pipeline.contract

    @property
    def runs_graph(self) -> bool:
        return self.pipeline.session.runtime is not PYTORCH

    @property
    def merges_tokens(self) -> bool:
        return bool(
            self.bundle and self.runs_graph and self.bundle.compression.get("share", 1) != 1
        )

    def same_as(self, other: "LoadedModel") -> bool:
        """Whether both run the same bytes on the same input, and so can never disagree."""
        if not (self.bundle and other.bundle) or self.bundle.contract != other.bundle.contract:
            return False
        ours, theirs = self.bundle.manifest.checksums, other.bundle.manifest.checksums
        names = [
            CONFIG,
            FIRST_LOOK,
            *(name for each in RUNTIMES for name in (each.file, each.familiarity_file)),
        ]
        return all(ours.get(name) == theirs.get(name) for name in names)

    def digest(self) -> str:
        """A bundle's digest, or for any other model a checksum of its contract and weights."""
        if self.bundle:
            return self.bundle.digest
        from vitfit.models.loading import load_model
        from vitfit.training.run_state import model_digest

        return str(model_digest(load_model(self.source)))

    @cached_property
    def history(self) -> DataHistory:
        return DataHistory.of(self.bundle) if self.bundle else DataHistory(self.name, None, None)

    def peak_memory(self, paths: Sequence[Path], sizes: Sequence[Size], batch: int = 1) -> int:
        """Measured on the largest images, since decoding them is what sets the peak."""
        pixels = np.array([size.height * size.width for size in sizes])
        largest = [paths[index] for index in np.argsort(-pixels, kind="stable")[:64].tolist()]
        source = self.bundle.path if self.bundle else self.source
        return peak_memory(
            partial(open_pipeline, source, self.device, to_predict=False), largest, batch
        )

    def traits(self) -> dict[str, str]:
        """All that can change a model's results, but for its resolution."""
        contract = self.contract
        kept = f" {contract.crop_fraction:g}" if contract.crop == "center" else ""
        traits = {
            "crop": "windows" if contract.windows else contract.crop + kept,
            "classes": ", ".join(sorted(contract.labels)) or "none",
            "patch": str(contract.patch or "none"),
            "channels": f"{contract.channels} {contract.channel_order}",
            "normalisation": f"mean {contract.mean}, std {contract.std}",
            "resampling": contract.resample,
            "thresholds": str(dict(sorted(contract.thresholds.items())) or "none"),
            "engine": self.pipeline.session.engine,
        }
        if self.bundle is None:
            return traits | {"source": self.name}
        manifest = self.bundle.manifest
        actions = {step.action for step in manifest.history}
        traits |= {
            "source": next((step.source for step in manifest.history if step.source), "unknown"),
            "head": manifest.head,
            "optimised": "yes" if "optimize" in actions else "no",
            "training images": _training_images(self.history.seen),
        }
        config = json.loads(self.bundle.read(CONFIG)) if CONFIG in manifest.checksums else {}
        return traits | {"blocks": str(config.get("model_args", {}).get("depth", "all"))}


def load_for_evaluation(
    model: str | Path | Bundle, device: Device, *, name: object = None, to_predict: bool = True
) -> LoadedModel:
    """`model` is as `resolved` gives it. Results call it by `name`, or else by its path."""
    name = name or (model.path if isinstance(model, Bundle) else model)
    pipeline = open_pipeline(model, device, to_predict=to_predict)
    return LoadedModel(as_text(str(name)), model, pipeline, device)


def resolved_all(models: Paths) -> list[tuple[str | Path, str | Path | Bundle]]:
    """Each model's name as it was given, and what that leads to."""
    if not (names := listed(models)):
        raise InputError("no model is given: name at least one")
    return [(name, resolved(name)) for name in names]


def histories_of(*models: object) -> list[DataHistory]:
    """What each of `models` that is a bundle remembers of its data."""
    return [DataHistory.of(model) for model in models if isinstance(model, Bundle)]


def other_differences(candidate: LoadedModel, baseline: LoadedModel) -> tuple[str, ...]:
    """What keeps a comparison of the two from being one of resolutions alone."""
    new, old = candidate.traits(), baseline.traits()
    return tuple(
        f"{trait} ({shorten(old[trait], 90)} to {shorten(new[trait], 90)})"
        for trait in new
        if trait in old and new[trait] != old[trait]
    )


def _training_images(seen: Fingerprints | None) -> str:
    if seen is None:
        return "none on record"
    digest = hashlib.sha256(np.sort(seen.records["digest"]).tobytes()).hexdigest()
    return f"{len(seen)}, set {digest[:6]}"
