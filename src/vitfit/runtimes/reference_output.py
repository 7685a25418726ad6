"""One drawn image whose outputs are stored in a bundle, so that any machine can replay them.

Checksums show that the files are unchanged. This shows that they still compute the same thing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from vitfit.bundle import Bundle
from vitfit.contract import Contract, Record
from vitfit.geometry import Size
from vitfit.images.preprocess import normalise
from vitfit.runtime import PYTORCH, Floats, Session

BEFORE = "fixed_image_before.json"

FLOAT_TOLERANCE = 1e-3
HALF_TOLERANCE = 0.15
LOOSEST_TOLERANCE = 0.25

_SHAKES = 8
_SHAKE = 1e-3
"""Noise far under one grey level, which still flips as many roundings as another CPU can."""


class ReferenceOutput(Record):
    """A model's outputs for `reference_batch`."""

    size: Size
    embedding: tuple[float, ...]
    logits: tuple[float, ...] | None

    @classmethod
    def of(cls, session: Session, noise: Floats | float = 0.0) -> Self:
        outputs = session.run(reference_batch(session.contract) + noise)
        logits = outputs["logits"][0].tolist() if "logits" in outputs else None
        embedding = outputs["embedding"][0].tolist()
        return cls(size=session.contract.size, embedding=embedding, logits=logits)

    @classmethod
    def mean(cls, readings: Sequence[Self]) -> Self:
        first = readings[0]
        return first.changed(
            embedding=np.mean([each.embedding for each in readings], axis=0).tolist(),
            logits=first.logits and np.mean([r.logits or () for r in readings], axis=0).tolist(),
        )

    def encoded(self) -> bytes:
        return self.model_dump_json().encode()

    def error(self, other: "ReferenceOutput") -> float:
        """How far `other` is from this reading, relative to this one's length."""
        pairs = ((self.embedding, other.embedding), (self.logits or (), other.logits or ()))
        if any(len(ours) != len(theirs) for ours, theirs in pairs):
            return float("inf")
        gaps = [
            np.linalg.norm(np.subtract(a, b)) / np.maximum(np.linalg.norm(a), 1) for a, b in pairs
        ]
        return float(np.max(gaps))


class GraphOutput(ReferenceOutput):
    shaken: ReferenceOutput | None = None
    """The mean of the readings under faint noise, which other CPUs can repeat."""


@dataclass(frozen=True)
class Replay:
    engine: str
    error: float
    tolerance: float
    intact: bool


def reference_batch(contract: Contract) -> Floats:
    """The same slanted stripes at any size, drawn in integers so that every machine agrees."""
    height, width = contract.size
    down = (np.arange(height) * 2 + 1)[:, None, None] * 255 // height
    across = (np.arange(width) * 2 + 1)[None, :, None] * 255 // width
    band = np.arange(contract.channels)[:: -1 if contract.channel_order == "bgr" else 1]
    phase = (band + 1) * down + (5 - 2 * band) * across + down * across // 128
    return normalise(np.abs(phase % 510 - 255).astype(np.uint8)[None], contract)


def graph_record(session: Session, weights: ReferenceOutput) -> GraphOutput:
    """What to store of a graph. One that agrees with its `weights` makes no discrete choices."""
    reading = ReferenceOutput.of(session)
    exact = weights.error(reading) <= FLOAT_TOLERANCE
    return GraphOutput(
        **dict(reading), shaken=None if exact else ReferenceOutput.mean(_shaken(session))
    )


def stored(bundle: Bundle, name: str) -> ReferenceOutput:
    kind = ReferenceOutput if name in (BEFORE, PYTORCH.reference_file) else GraphOutput
    return kind.model_validate_json(bundle.read(name))


def replay(bundle: Bundle, session: Session) -> Replay:
    """Run the reference batch, and compare with what the same file gave when it was saved."""
    expected = stored(bundle, session.runtime.reference_file)
    error = expected.error(ReferenceOutput.of(session))
    tolerance = HALF_TOLERANCE if "float16" in session.engine else FLOAT_TOLERANCE
    if isinstance(expected, GraphOutput) and error > tolerance:
        error, tolerance = _compare_shaken(expected, session)
    return Replay(session.engine, error, tolerance, intact=error <= tolerance)


def _shaken(session: Session) -> list[ReferenceOutput]:
    """Readings under faint noise.

    int8 and token merging make discrete choices. Another CPU may round one of them the other way,
    which changes later ones. Noise does the same, so it shows how far rounding can move the output.
    """
    random, contract = np.random.default_rng(0), session.contract
    shape = (contract.channels, *contract.size)
    return [
        ReferenceOutput.of(session, _SHAKE * random.standard_normal(shape, np.float32))
        for _ in range(_SHAKES)
    ]


def _compare_shaken(expected: GraphOutput, session: Session) -> tuple[float, float]:
    """The error and the tolerance. Rounding averages out over the readings; a fault does not."""
    readings = _shaken(session)
    middle = ReferenceOutput.mean(readings)
    then, runs = (expected.shaken, _SHAKES) if expected.shaken else (expected, 1)
    usual = max(map(middle.error, readings)) * math.sqrt(1 / runs + 1 / _SHAKES)
    return then.error(middle), min(max(2 * usual, FLOAT_TOLERANCE), LOOSEST_TOLERANCE)
