"""A float graph's matrix products in int8, except for those that int8 would spoil.

Every scale is fixed beforehand, since one taken from the batch makes an image's answer depend on
its neighbours.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import onnx
from onnx import helper, numpy_helper

from vitfit.runtime import Floats
from vitfit.runtimes.onnx.int8 import DOMAIN, watch
from vitfit.runtimes.onnx.int8_scores import find_scores
from vitfit.runtimes.onnx.int8_weights import best_product

_SMALLEST_WEIGHT = 32
"""A product with a side under this, such as a head for a few classes, costs nothing in float."""


@dataclass(frozen=True)
class _Replacement:
    error: float
    nodes: Callable[[onnx.GraphProto], list[onnx.NodeProto]]


@dataclass(frozen=True)
class _Layer:
    source: str
    output: str
    weight: Floats
    bias: Floats | float


class Quantiser:
    """Calibrates a graph on some normalised batches, then writes it at any tolerance."""

    def __init__(self, graph: bytes, batches: Iterable[Floats]) -> None:
        self.float_graph = graph
        model = onnx.load_from_string(graph)
        layers, scores = list(_layers(model.graph)), list(find_scores(model.graph))
        operands = [side for each in scores for side in (each.queries, each.keys)]
        names = sorted({each.source for each in layers} | {each.source for each in operands})
        seen = watch(model, names, batches) if names else {}
        self._replacements = {
            each.output: _Replacement(each.error(seen), partial(each.nodes, seen=seen))
            for each in scores
        }
        for layer in layers:
            product = best_product(layer.weight, layer.bias, seen[layer.source])
            nodes = partial(product.nodes, source=layer.source, output=layer.output)
            self._replacements[layer.output] = _Replacement(float(product.error), nodes)

    @property
    def errors(self) -> list[float]:
        """Each product's relative error in int8."""
        return [each.error for each in self._replacements.values()]

    def graph(self, tolerance: float) -> bytes:
        """The graph with every product in int8 whose error is within `tolerance`."""
        model = onnx.load_from_string(self.float_graph)
        graph = model.graph
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            better = self._replacements.get(node.output[0])
            nodes += better.nodes(graph) if better and better.error <= tolerance else [node]
        needed, kept = {output.name for output in graph.output}, []
        for node in reversed(nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        tensors = [tensor for tensor in graph.initializer if tensor.name in needed]
        rewritten = helper.make_graph(kept[::-1], graph.name, graph.input, graph.output, tensors)
        imports = [*model.opset_import, helper.make_opsetid(DOMAIN, 1)]
        written: bytes = helper.make_model(
            rewritten, opset_imports=imports, ir_version=model.ir_version
        ).SerializeToString()
        return written


def _layers(graph: onnx.GraphProto) -> Iterator[_Layer]:
    """Each product with a weight matrix, taking in a following addition if that is its bias."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    for node in graph.node:
        if node.op_type != "MatMul" or node.input[1] not in constants:
            continue
        weight = numpy_helper.to_array(constants[node.input[1]])
        if weight.ndim != 2 or min(weight.shape) < _SMALLEST_WEIGHT:
            continue
        after = readers[node.output[0]]
        added = after[0].input if len(after) == 1 and after[0].op_type == "Add" else ()
        biases = [n for n in added if n in constants and constants[n].dims == [weight.shape[1]]]
        if biases:
            bias = numpy_helper.to_array(constants[biases[0]])
            yield _Layer(node.input[0], after[0].output[0], weight, bias)
        else:
            yield _Layer(node.input[0], node.output[0], weight, 0.0)
