"""What every product in int8 shares: the ranges that were seen, and the scales that they give."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import numpy_helper

from vitfit.runtime import Floats
from vitfit.runtimes.onnx.session import INPUT, inference_session

DOMAIN = "com.microsoft"
SIGNED_LEVELS = 63
"""The right side of a product takes 7 bits: without VNNI, two 8-bit products' sum saturates."""
HEADROOM = 1.15
"""How far past the calibration images' range an input may go before it is clipped."""
_ROWS_AN_IMAGE = 12


@dataclass
class Seen:
    """What one tensor held: each channel's extremes, and a sample of its rows."""

    low: Floats = field(default_factory=lambda: np.zeros(1, np.float32))
    high: Floats = field(default_factory=lambda: np.zeros(1, np.float32))
    rows: list[Floats] = field(default_factory=list)

    @property
    def reach(self) -> Floats:
        return np.maximum(self.high, -self.low)

    def unsigned(self, factors: Floats | float = 1.0) -> tuple[np.float32, np.uint8]:
        """The scale and zero point that fit it in a byte, after multiplying by `factors`."""
        low, high = HEADROOM * (self.low * factors).min(), HEADROOM * (self.high * factors).max()
        scale = np.float32(max(high - low, 1e-8) / 255)
        return scale, np.uint8(round(float(-low / scale)))


def watch(model: onnx.ModelProto, names: list[str], batches: Iterable[Floats]) -> dict[str, Seen]:
    """Run `model` on the batches. It gains the named tensors as outputs."""
    shown = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in shown)
    session, random = inference_session(model.SerializeToString()), np.random.default_rng(0)
    seen = {name: Seen() for name in names}
    for batch in batches:
        for name, values in zip(names, session.run(names, {INPUT: batch}), strict=True):
            rows, record = values.reshape(-1, values.shape[-1]), seen[name]
            record.low = np.minimum(record.low, rows.min(axis=0))
            record.high = np.maximum(record.high, rows.max(axis=0))
            # The first row is the class token, which is one in hundreds and decides the answer.
            record.rows.append(rows[[0, *random.integers(len(rows), size=_ROWS_AN_IMAGE)]])
    return seen


def constant(graph: onnx.GraphProto, name: str, value: object) -> str:
    graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return name
