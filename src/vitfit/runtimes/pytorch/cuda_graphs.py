"""A function of one batch on a GPU, recorded as a CUDA graph for each size and then replayed.

A ViT's kernels take less time than Python does to launch them. Recording removes the launches in
milliseconds, where `torch.compile` would spend many seconds before the first answer.
"""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

Results = dict[str, Tensor]

_RECORDING = threading.Lock()
"""torch can record one graph at a time in a process."""


class Replayer:
    """Takes and gives tensors on the CPU. Any number of threads may call it."""

    def __init__(self, function: Callable[[Tensor], Results]) -> None:
        self._function = function
        self._lock, self._stream = threading.Lock(), torch.cuda.Stream()
        self._stream.wait_stream(torch.cuda.current_stream())
        # One replay's results are copied out before the next begins, so all can share memory.
        self._pool = torch.cuda.graph_pool_handle()
        self._inputs: dict[torch.Size, Tensor] = {}
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Results]] = {}

    def __call__(self, batch: Tensor) -> Results:
        with self._lock, torch.cuda.stream(self._stream):
            return {name: part.cpu() for name, part in self._results(batch).items()}

    def _results(self, batch: Tensor) -> Results:
        shape = batch.shape
        if shape not in self._inputs:
            # Kernels are loaded and chosen on their first run, which cannot be recorded.
            self._inputs[shape] = batch.cuda()
            return self._function(self._inputs[shape])
        self._inputs[shape].copy_(batch)
        if shape not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            with _RECORDING, torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                self._graphs[shape] = graph, self._function(self._inputs[shape])
        graph, results = self._graphs[shape]
        graph.replay()
        return results
