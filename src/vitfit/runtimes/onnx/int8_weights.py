"""A product with a weight matrix, in int8.

Where a few input channels dwarf the rest, part of their range is moved into the weights
(SmoothQuant, arXiv 2211.10438).
"""

from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from vitfit.runtime import Floats
from vitfit.runtimes.onnx.int8 import DOMAIN, SIGNED_LEVELS, Seen, constant

_SMOOTHINGS = (0.5, 0.75)


@dataclass(frozen=True)
class WeightProduct:
    smoothing: Floats | None
    input_scale: np.float32
    input_zero: np.uint8
    weight: NDArray[np.int8]
    weight_scales: Floats
    bias: Floats
    """The layer's own, less the mean error of the output."""
    error: float
    """What is left, relative to the output, as the mean over rows."""

    def nodes(self, graph: onnx.GraphProto, source: str, output: str) -> list[onnx.NodeProto]:
        def held(part: str) -> str:
            return constant(graph, f"{output}.{part}", getattr(self, part))

        nodes = []
        if self.smoothing is not None:
            smoothed = f"{output}.smoothed"
            nodes.append(helper.make_node("Mul", [source, held("smoothing")], [smoothed]))
            source = smoothed
        scale, zero, levels = held("input_scale"), held("input_zero"), f"{output}.levels"
        inputs = [levels, held("weight"), scale, held("weight_scales"), zero, "", held("bias")]
        return [
            *nodes,
            helper.make_node("QuantizeLinear", [source, scale, zero], [levels]),
            helper.make_node("MatMulIntegerToFloat", inputs, [output], domain=DOMAIN),
        ]


def best_product(weight: Floats, bias: Floats | float, seen: Seen) -> WeightProduct:
    rows = np.concatenate(seen.rows)
    exact = rows @ weight

    def product(smoothing: Floats | None) -> WeightProduct:
        factors = np.ones(len(weight), np.float32) if smoothing is None else smoothing
        scale, zero = seen.unsigned(factors)
        scaled = weight / factors[:, None]
        scales = np.abs(scaled).max(axis=0).clip(min=1e-12) / SIGNED_LEVELS
        levels = np.round(scaled / scales)
        inputs = np.round(rows * factors / scale).clip(-int(zero), 255 - int(zero))
        errors = inputs @ levels * (scale * scales) - exact
        drift = errors.mean(axis=0)
        relative = np.linalg.norm(errors - drift, axis=1) / (np.linalg.norm(exact, axis=1) + 1e-12)
        return WeightProduct(
            smoothing, scale, zero, levels.astype(np.int8), scales, bias - drift, relative.mean()
        )

    # A channel that is small on these images may be large on others, so none is scaled up far.
    reach = seen.reach.clip(min=max(float(np.median(seen.reach)), 1e-6))
    strength = np.abs(weight).max(axis=1).clip(min=1e-6)
    plain = product(None)
    smoothed = min(
        (product(strength ** (1 - a) / reach**a) for a in _SMOOTHINGS), key=lambda each: each.error
    )
    # Smoothing takes one more pass over the input, so it has to be worth that.
    return smoothed if smoothed.error < 0.8 * plain.error else plain
