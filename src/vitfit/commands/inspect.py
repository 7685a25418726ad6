"""`inspect`: what a model expects, and how it came to be."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Any, Unpack

from vitfit import options
from vitfit.bundle import Bundle, Manifest, is_bundle, open_bundle
from vitfit.errors import InputError
from vitfit.models.source import check_source
from vitfit.options import Option
from vitfit.runtime import PYTORCH, RUNTIMES
from vitfit.runtimes import reference_output
from vitfit.runtimes.reference_output import ReferenceOutput, Replay
from vitfit.workflows.described import BareWeights, load_described


@dataclass(frozen=True)
class Inspection:
    model: str
    manifest: Manifest
    digest: str | None = None
    """None, unless the model is a bundle."""
    before: ReferenceOutput | None = None
    """The reference output before the last resize."""
    after: ReferenceOutput | None = None
    replays: tuple[Replay, ...] = ()

    def as_json(self) -> dict[str, Any]:
        return {
            "model": self.model,
            **dict(self.manifest.contract),
            **{key: value for key, value in self.manifest if key != "contract"},
            "digest": self.digest,
            "fixed_image": {"before": self.before, "after": self.after},
            "replays": self.replays,
        }


@options.command
def inspect(
    model: options.Model,
    *,
    verify: Annotated[
        bool, Option("Replay the fixed image, and compare with what is stored.")
    ] = False,
    **described: Unpack[BareWeights],
) -> Inspection:
    """Describe a model. `verify` also raises if a bundle's reference output has changed."""
    if is_bundle(model) and not any(described.values()):
        bundle = open_bundle(model)
        before, after = (
            reference_output.stored(bundle, name) if name in bundle.manifest.checksums else None
            for name in (reference_output.BEFORE, PYTORCH.reference_file)
        )
        replays = _replays(bundle) if verify else ()
        return Inspection(str(model), bundle.manifest, bundle.digest, before, after, replays)
    if verify:
        check_source(model)
        raise InputError(
            f"{model} is not a bundle, so it has nothing to replay: leave out --verify"
        )
    return Inspection(str(model), load_described(model, described).manifest)


def _replays(bundle: Bundle) -> tuple[Replay, ...]:
    """Replay the file that would be served and, where torch is installed, the weights too."""
    runtimes = [each for each in RUNTIMES if each.file in bundle.manifest.checksums]
    if len(runtimes) > 1 and not find_spec("torch"):
        runtimes.remove(PYTORCH)
    sessions = (each.open(bundle.read, bundle.manifest, "cpu") for each in runtimes)
    replays = tuple(reference_output.replay(bundle, session) for session in sessions)
    for replay in replays:
        if not replay.intact:
            raise InputError(
                f"{bundle.path} no longer gives its stored outputs with {replay.engine} (off by "
                f"{replay.error:.2g}, where {replay.tolerance:.2g} is allowed): make it again "
                "with the libraries installed here"
            )
    return replays
