"""The serving graph on ONNX Runtime."""

import os
from pathlib import Path

# Official builds read this once, as they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

from vitfit.bundle import GRAPH, Bundle
from vitfit.contract import Contract
from vitfit.cores import usable_cores
from vitfit.errors import InputError
from vitfit.familiarity import Familiarity
from vitfit.runtime import Floats, Outputs

onnxruntime.disable_telemetry_events()  # For a program that loaded the runtime before vitfit.

INPUT = "pixels"
GRAPH_FAMILIARITY = "familiarity_onnx.npz"


def open_session(graph: Path | bytes, threads: int = 0) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Left to itself the runtime counts the machine's physical cores, not those it may use.
    confined = usable_cores() != os.cpu_count()
    options.intra_op_num_threads = threads or (usable_cores() if confined else 0)
    options.log_severity_level = 4  # Its errors are raised too, and are said once, by us.
    # Threads that spin between runs would take the cores from decoding and from other models.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Our graphs hold their int8 operators already, and these rewrites would only add conversions.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxSession:
    name = "ONNX Runtime on cpu"

    def __init__(
        self,
        graph: Path | bytes,
        contract: Contract,
        familiarity: Familiarity | None = None,
        *,
        threads: int = 0,
    ) -> None:
        self.contract, self.familiarity = contract, familiarity
        self._graph = graph
        self._twin: OnnxSession | None = None
        self._session = open_session(graph, threads)
        self._outputs = [output.name for output in self._session.get_outputs()]

    def single_threaded(self) -> "OnnxSession":
        if self._twin is None and usable_cores() > 1:
            self._twin = OnnxSession(self._graph, self.contract, self.familiarity, threads=1)
        return self._twin or self

    def run(self, batch: Floats) -> Outputs:
        named = dict(zip(self._outputs, self._session.run(None, {INPUT: batch}), strict=True))
        return Outputs(
            named.get("logits"), named["embedding"], named.get("heatmap"), named.get("features")
        )


def open_graph(bundle: Bundle) -> OnnxSession:
    """A bundle's serving graph, from the bytes that its manifest vouches for."""
    graph = bundle.read(GRAPH)
    stored = GRAPH_FAMILIARITY in bundle.manifest.checksums
    familiarity = Familiarity.from_bytes(bundle.read(GRAPH_FAMILIARITY)) if stored else None
    try:
        return OnnxSession(graph, bundle.contract, familiarity)
    except Exception as error:  # The runtime's errors share no narrower base.
        raise InputError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load {bundle.path / GRAPH} "
            f"({' '.join(str(error).split())}): upgrade it, or run vitfit optimize again"
        ) from error
