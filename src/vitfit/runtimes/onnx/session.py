"""The serving graph on ONNX Runtime."""

import os
from functools import cached_property

# Official builds read this once, as they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

from vitfit.bundle import Manifest
from vitfit.contract import Contract
from vitfit.cores import usable_cores
from vitfit.errors import InputError
from vitfit.runtime import ONNX, Device, Floats, Outputs, ReadFile

onnxruntime.disable_telemetry_events()  # For a program that loaded the runtime before vitfit.

INPUT = "pixels"


def inference_session(graph: bytes, threads: int = 0) -> onnxruntime.InferenceSession:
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
    runtime = ONNX
    batch_size = 1  # One image's activations stay in the CPU's cache.

    def __init__(self, graph: bytes, contract: Contract, *, threads: int = 0) -> None:
        self.contract, self._graph = contract, graph
        self._twin: OnnxSession | None = None
        self._session = inference_session(graph, threads)
        self._names = [output.name for output in self._session.get_outputs()]

    @cached_property
    def engine(self) -> str:
        """A graph's precision shows only in the operators that it names."""
        return f"ONNX Runtime on cpu, {'int8' if b'QuantizeLinear' in self._graph else 'float32'}"

    def single_threaded(self) -> "OnnxSession":
        if self._twin is None and usable_cores() > 1:
            self._twin = OnnxSession(self._graph, self.contract, threads=1)
        return self._twin or self

    def run(self, batch: Floats) -> Outputs:
        return dict(zip(self._names, self._session.run(None, {INPUT: batch}), strict=True))


def open_session(read: ReadFile, manifest: Manifest, device: Device) -> OnnxSession:
    graph = read(ONNX.file)
    try:
        return OnnxSession(graph, manifest.contract)
    except Exception as error:  # The runtime's errors share no narrower base.
        raise InputError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load {ONNX.file} "
            f"({' '.join(str(error).split())}): upgrade it, or run vitfit optimize again"
        ) from error
