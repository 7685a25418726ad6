"""The first look's network on ONNX Runtime, which runs it beside any runtime of the encoder."""

import numpy as np

from vitfit.cores import usable_cores
from vitfit.images.preprocess import Pixels
from vitfit.runtime import Floats
from vitfit.runtimes.onnx.session import INPUT, inference_session


class OnnxScreen:
    def __init__(self, graph: bytes, *, threads: int = 0) -> None:
        self._graph, self._session = graph, inference_session(graph, threads)
        self._twin: OnnxScreen | None = None
        self.grey: bool = self._session.get_inputs()[0].shape[-1] == 1

    def single_threaded(self) -> "OnnxScreen":
        if self._twin is None and usable_cores() > 1:
            self._twin = OnnxScreen(self._graph, threads=1)
        return self._twin or self

    def run(self, pixels: Pixels) -> Floats:
        cells: Floats = self._session.run(None, {INPUT: np.ascontiguousarray(pixels)})[0]
        return cells
