"""Attention's product of queries and keys, in int8.

The product with the values stays in float: over hundreds of tokens, most weights would round to 0.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from vitfit.runtimes.onnx.int8 import DOMAIN, HEADROOM, SIGNED_LEVELS, Seen, constant

Producers = Mapping[str, onnx.NodeProto]

_NOISE_LEFT = 0.4
"""How much of the scores' noise reaches the output, which is a mean over several keys."""


@dataclass(frozen=True)
class Operand:
    """A tensor as it is before the transpositions and scaling that lead to the product."""

    source: str
    transpositions: tuple[onnx.NodeProto, ...]
    factor: float


@dataclass(frozen=True)
class AttentionScores:
    output: str
    queries: Operand
    keys: Operand
    factor: float
    """All the scaling, before the product and after."""

    def error(self, seen: Mapping[str, Seen]) -> float:
        """An absolute error in a score is a relative one in its share of attention."""
        queries, keys = (np.concatenate(seen[o.source].rows) for o in (self.queries, self.keys))
        query_step, _, key_step = self._scales(seen)
        variance = (np.mean(queries**2) * key_step**2 + np.mean(keys**2) * query_step**2) / 12
        return _NOISE_LEFT * self.factor * math.sqrt(queries.shape[1] * variance)

    def nodes(self, graph: onnx.GraphProto, seen: Mapping[str, Seen]) -> list[onnx.NodeProto]:
        nodes = []

        def held(part: str, value: object) -> str:
            return constant(graph, f"{self.output}.{part}", value)

        def rounded(side: str, operand: Operand, step: str, zero: str) -> str:
            name = f"{self.output}.{side}"
            nodes.append(helper.make_node("QuantizeLinear", [operand.source, step, zero], [name]))
            for turn in operand.transpositions:
                nodes.append(helper.make_node("Transpose", [name], [name := f"{name}.turned"]))
                nodes[-1].attribute.extend(turn.attribute)
            return name

        query_step, query_zero, key_step = self._scales(seen)
        step, zero = held("query_step", query_step), held("query_zero", query_zero)
        queries = rounded("queries", self.queries, step, zero)
        keys = rounded("keys", self.keys, held("key_step", key_step), held("key_zero", np.int8(0)))
        inputs = [queries, keys, step, held("scale", np.float32(self.factor * key_step)), zero]
        product = helper.make_node("MatMulIntegerToFloat", inputs, [self.output], domain=DOMAIN)
        return [*nodes, product]

    def _scales(self, seen: Mapping[str, Seen]) -> tuple[np.float32, np.uint8, np.float32]:
        reach = max(HEADROOM * seen[self.keys.source].reach.max(), 1e-8)
        return *seen[self.queries.source].unsigned(), np.float32(reach / SIGNED_LEVELS)


def find_scores(graph: onnx.GraphProto) -> Iterator[AttentionScores]:
    """The product behind each softmax, past any bias that is added to it."""
    producers = {name: node for node in graph.node for name in node.output}
    for softmax in (node for node in graph.node if node.op_type == "Softmax"):
        output = softmax.input[0]
        while output in producers and producers[output].op_type in ("Add", "Reshape"):
            output = producers[output].input[0]
        scaled = _operand(output, producers)
        product = producers.get(scaled.source)
        if product and product.op_type == "MatMul" and not scaled.transpositions:
            queries, keys = (_operand(name, producers) for name in product.input)
            if queries.source in producers and keys.source in producers:
                yield AttentionScores(
                    output, queries, keys, scaled.factor * queries.factor * keys.factor
                )


def _operand(name: str, producers: Producers) -> Operand:
    transpositions: list[onnx.NodeProto] = []
    factor = 1.0
    while node := producers.get(name):
        if node.op_type == "Transpose":
            transpositions.insert(0, node)
        elif node.op_type == "Mul" and (scalar := _scalar(node.input[1], producers)):
            factor *= scalar
        else:
            break
        name = node.input[0]
    return Operand(name, tuple(transpositions), factor)


def _scalar(name: str, producers: Producers) -> float | None:
    node = producers.get(name)
    if node is None or node.op_type != "Constant":
        return None
    value = numpy_helper.to_array(node.attribute[0].t)
    return float(value.item()) if value.size == 1 else None
