"""A model as a bundle: each runtime's files, and what each computed when it was written."""

from collections.abc import Mapping
from pathlib import Path

from vitfit.bundle import Bundle, write_bundle
from vitfit.models.model import Model
from vitfit.runtime import PYTORCH, RUNTIMES
from vitfit.runtimes.pytorch.session import TorchSession
from vitfit.runtimes.reference_output import ReferenceOutput, graph_record


def save_bundle(model: Model, folder: Path, built: Mapping[str, bytes] | None = None) -> Bundle:
    """Write the weights into a staged folder, with the files that other runtimes have `built`."""
    expected = ReferenceOutput.of(TorchSession(model, "cpu"))
    files = {**model.attachments, **PYTORCH.build(model), **(built or {})}
    files[PYTORCH.reference_file] = expected.encoded()
    for runtime in RUNTIMES:
        if runtime is not PYTORCH and runtime.file in files:
            session = runtime.open(files.__getitem__, model.manifest, "cpu")
            files[runtime.reference_file] = graph_record(session, expected).encoded()
    folder.mkdir(parents=True, exist_ok=True)
    return write_bundle(folder, model.manifest, files)
