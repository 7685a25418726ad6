"""The ways of running a model: what each must offer, and the table of them."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from vitfit.bundle import GRAPH, WEIGHTS, Bundle, Manifest
from vitfit.contract import Contract

if TYPE_CHECKING:
    from vitfit.models.model import Model

Device = Literal["auto", "cpu", "cuda"]
Floats = NDArray[np.float32]
Outputs = dict[str, Floats]
"""By name, each with a row for each input: `embedding` (D), and whichever the model has of `logits`
(classes), `heatmap` (classes x rows x columns) and a backbone's `features` (D x rows x columns)."""
ReadFile = Callable[[str], bytes]


class Session(Protocol):
    """A serving file that is ready to run. Any number of threads may run it at once."""

    runtime: "Runtime"
    contract: Contract
    batch_size: int
    """How many inputs it runs best at a time."""

    @property
    def engine(self) -> str:
        """The library, device and precision, for people."""

    def run(self, batch: Floats) -> Outputs:
        """Run a normalised B x C x H x W batch."""

    def single_threaded(self) -> "Session":
        """The same model on one thread, or itself. With images waiting, one a core is faster."""


@dataclass(frozen=True)
class Runtime:
    """`package` has `build.build` and `session.open_session`. Each is imported when it is used."""

    package: str
    devices: tuple[Device, ...]
    file: str
    """The bundle's file that it runs. What that file computed is stored in the other two."""
    reference_file: str
    familiarity_file: str

    def build(self, model: "Model") -> dict[str, bytes]:
        """The files that it needs to run `model`."""
        files: dict[str, bytes] = import_module(f"{self.package}.build").build(model)
        return files

    def open(self, read: ReadFile, manifest: Manifest, device: Device = "auto") -> Session:
        module = import_module(f"{self.package}.session")
        session: Session = module.open_session(read, manifest, device)
        return session


ONNX = Runtime(
    "vitfit.runtimes.onnx", ("auto", "cpu"), GRAPH, "fixed_image_onnx.json", "familiarity_onnx.npz"
)
PYTORCH = Runtime(
    "vitfit.runtimes.pytorch",
    ("auto", "cpu", "cuda"),
    WEIGHTS,
    "fixed_image.json",
    "familiarity.npz",
)
RUNTIMES = (ONNX, PYTORCH)
"""In order of preference."""


def runtime_for(bundle: Bundle, device: Device = "auto") -> Runtime:
    """The first runtime that has its file in the bundle and runs on the device."""
    files = bundle.manifest.checksums
    return next((r for r in RUNTIMES if r.file in files and device in r.devices), PYTORCH)
