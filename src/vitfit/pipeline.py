"""The one way from an image to an answer: decode, cut views, run, merge and decide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from time import perf_counter
from typing import NamedTuple

import numpy as np

from vitfit.contract import Contract
from vitfit.cores import usable_cores
from vitfit.errors import InputError
from vitfit.familiarity import Familiarity, describe
from vitfit.images.headers import Source
from vitfit.images.preprocess import Pixels, decode, normalise
from vitfit.images.stream import read_ahead
from vitfit.images.views import Views, views_of
from vitfit.runtime import Floats, Outputs, Session
from vitfit.task import UNFAMILIAR, Answer, Task, task_of

_FILES_A_CORE = 16
"""With fewer, loading the model a second time for single threads costs more than it saves."""


class Seconds(NamedTuple):
    """One image's share of each stage. Resizing includes normalisation, and the model deciding."""

    decode: float = 0.0
    resize: float = 0.0
    model: float = 0.0


class Prepared(NamedTuple):
    views: Views
    seconds: Seconds = Seconds()


@dataclass(frozen=True)
class Result:
    views: Views
    outputs: Outputs
    """A row for each view."""
    answer: Answer | None
    """None for a backbone."""
    seconds: Seconds

    @property
    def embedding(self) -> Floats:
        mean: Floats = self.outputs["embedding"].mean(axis=0)
        return mean

    def answered(self) -> Answer:
        assert self.answer, "backbones are refused before they are asked for an answer"
        return self.answer


@dataclass(frozen=True)
class Pipeline:
    """Any number of threads may use it at once."""

    session: Session
    familiarity: Familiarity | None = None

    @property
    def contract(self) -> Contract:
        return self.session.contract

    @property
    def task(self) -> Task:
        return task_of(self.contract)

    def single_threaded(self) -> "Pipeline":
        return replace(self, session=self.session.single_threaded())

    def read(self, source: Source) -> Result:
        return self.run([self.prepare(source)])[0]

    def read_pixels(self, pixels: Pixels) -> Result:
        """For one image that is framed already: H x W x C."""
        return self.run([Prepared(Views(pixels[None]))])[0]

    def stream(self, sources: Sequence[Source]) -> Iterator[Result | InputError]:
        """An item for each source, in order: its result, or why it cannot be read.

        Decoding runs ahead on other threads. With many sources, each core takes whole images.
        """
        cores = usable_cores()
        if len(sources) >= _FILES_A_CORE * cores:
            alone = self.single_threaded()
            if alone.session is not self.session:
                yield from read_ahead(alone.read, sources, threads=cores)
                return
        waiting = read_ahead(self.prepare, sources)
        while items := list(islice(waiting, self.session.batch_size)):
            readable = [item for item in items if isinstance(item, Prepared)]
            results = iter(self.run(readable) if readable else ())
            yield from (item if isinstance(item, InputError) else next(results) for item in items)

    def read_all(self, sources: Sequence[Source]) -> Iterator[Result]:
        """Like `stream`, but it stops at a source that cannot be read."""
        for result in self.stream(sources):
            if isinstance(result, InputError):
                raise result
            yield result

    def prepare(self, source: Source) -> Prepared:
        started = perf_counter()
        decoded = decode(source, self.contract)
        decoded_at = perf_counter()
        views = views_of(decoded, self.contract)
        return Prepared(views, Seconds(decoded_at - started, perf_counter() - decoded_at))

    def run(self, images: Sequence[Prepared]) -> list[Result]:
        """Run every view of these images as one batch, and give each image its own rows."""
        started, pixels = perf_counter(), [image.views.pixels for image in images]
        batch = normalise(np.concatenate(pixels) if len(pixels) > 1 else pixels[0], self.contract)
        ready = perf_counter()
        outputs = self.session.run(batch)
        edges = np.cumsum([0, *map(len, pixels)])
        rows = [{name: part[a:b] for name, part in outputs.items()} for a, b in pairwise(edges)]
        answers = list(map(self._answer, pixels, rows))
        resizing, running = (ready - started) / len(images), (perf_counter() - ready) / len(images)
        return [
            Result(views, own, answer, Seconds(seconds.decode, seconds.resize + resizing, running))
            for (views, seconds), own, answer in zip(images, rows, answers, strict=True)
        ]

    def _answer(self, pixels: Pixels, outputs: Outputs) -> Answer | None:
        if "logits" not in outputs:
            return None
        if not np.isfinite(outputs["logits"]).all():
            raise InputError("the model's output is not a number: train or optimize it again")
        answer = self.task.decision.answer(outputs["logits"], self.contract)
        known = self.familiarity
        if known and known.is_unfamiliar(outputs["embedding"][0], describe(pixels[0])):
            return replace(answer, label=UNFAMILIAR, index=None, confidence=0.0)
        return answer
