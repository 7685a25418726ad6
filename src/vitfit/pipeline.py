"""The one way from an image to an answer: decode, cut views, run, merge and decide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from time import perf_counter
from typing import NamedTuple

import numpy as np

from vitfit.contract import Contract
from vitfit.cores import usable_cores
from vitfit.errors import InputError
from vitfit.familiarity import Familiarity, describe
from vitfit.first_look import Screen, looked_over
from vitfit.images.decode import Decoded
from vitfit.images.headers import Source
from vitfit.images.preprocess import Pixels, decode, normalise
from vitfit.images.stream import read_ahead
from vitfit.images.views import Views, views_of
from vitfit.regions import find_regions, shown_classes, view_odds
from vitfit.runtime import Floats, Outputs, Session
from vitfit.task import UNFAMILIAR, Answer, Task, task_of

_ROWS_AT_ONCE = 3
_JUDGED_WINDOWS = 8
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
    logits: Floats | None
    """The image's own, from those of its views."""
    answer: Answer | None
    """None, as are the logits, for a backbone."""
    seconds: Seconds

    @property
    def embedding(self) -> Floats:
        """That of the view of the whole frame."""
        first: Floats = self.outputs["embedding"][0]
        return first

    def answered(self) -> Answer:
        assert self.answer, "backbones are refused before they are asked for an answer"
        return self.answer


@dataclass(frozen=True)
class Pipeline:
    """Any number of threads may use it at once."""

    session: Session
    familiarity: Familiarity | None = None
    screen: Screen | None = None
    """The network of the contract's first look."""

    def __post_init__(self) -> None:
        assert self.screen or not self.contract.first_look, "a first look needs its network"

    @property
    def contract(self) -> Contract:
        return self.session.contract

    @property
    def task(self) -> Task:
        return task_of(self.contract)

    def single_threaded(self) -> "Pipeline":
        screen = self.screen and self.screen.single_threaded()
        return replace(self, session=self.session.single_threaded(), screen=screen)

    def read(self, source: Source) -> Result:
        return self.run([self.prepare(source)])[0]

    def read_pixels(self, pixels: Pixels) -> Result:
        """For one image that is framed already: H x W x C."""
        return self.run([Prepared(Views([pixels]))])[0]

    def stream(self, sources: Sequence[Source]) -> Iterator[Result | InputError]:
        """An item for each source, in order: its result, or why it cannot be read.

        Decoding runs ahead on other threads. With many sources, each core takes whole images.
        """
        # Windows are cut from the decoded frame, so their results keep all of it in memory.
        cores, large = usable_cores(), self.contract.windows is not None
        if len(sources) >= _FILES_A_CORE * cores:
            alone = self.single_threaded()
            if alone.session is not self.session:
                yield from read_ahead(alone.read, sources, threads=cores, large=large)
                return
        waiting = read_ahead(self.prepare, sources, threads=1 if large else None)
        while items := list(islice(waiting, 1 if large else self.session.batch_size)):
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
        return self.prepare_decoded(decoded, perf_counter() - started)

    def prepare_decoded(self, decoded: Decoded, decoding: float = 0.0) -> Prepared:
        started = perf_counter()
        views = views_of(decoded, self.contract)
        cut_at = perf_counter()
        views = looked_over(views, self.screen, self.contract.first_look)
        return Prepared(views, Seconds(decoding, cut_at - started, perf_counter() - cut_at))

    def run(self, images: Sequence[Prepared]) -> list[Result]:
        """Run every view of these images, and give each image its own rows and its answer."""
        started, running = perf_counter(), 0.0
        views, batches = chain.from_iterable(image.views.pixels for image in images), []
        while rows := list(islice(views, max(len(images), self.session.batch_size, _ROWS_AT_ONCE))):
            batch = normalise(np.stack(rows) if len(rows) > 1 else rows[0][None], self.contract)
            ready = perf_counter()
            batches.append(self.session.run(batch))
            running += perf_counter() - ready
        outputs = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
        resizing = (perf_counter() - started - running) / len(images)
        edges = pairwise(np.cumsum([0, *(len(image.views.pixels) for image in images)]))
        results = []
        for (own, seconds), (first, end) in zip(images, edges, strict=True):
            deciding, parts = perf_counter(), {name: o[first:end] for name, o in outputs.items()}
            logits = merged_logits(parts["logits"], self.contract) if "logits" in parts else None
            answer = None if logits is None else self._answer(own, parts, logits)
            model = seconds.model + running / len(images) + perf_counter() - deciding
            seconds = Seconds(seconds.decode, seconds.resize + resizing, model)
            results.append(Result(own, parts, logits, answer, seconds))
        return results

    def _answer(self, views: Views, outputs: Outputs, logits: Floats) -> Answer:
        if not np.isfinite(logits).all():
            raise InputError("the model's output is not a number: train or optimize it again")
        contract = self.contract
        answer = self.task.decision.answer(logits[None], contract)
        if contract.normal is not None:
            odds = view_odds(logits[None], shown_classes(answer, contract), contract)
            answer = replace(answer, defect_score=float(np.logaddexp.reduce(odds[0])))
        if "heatmap" in outputs and views.boxes:
            answer = replace(answer, regions=find_regions(views, outputs, answer, contract))
        if self._is_unfamiliar(views, outputs["embedding"]):
            labels = None if answer.labels is None else (UNFAMILIAR,)
            return replace(answer, label=UNFAMILIAR, index=None, confidence=0.0, labels=labels)
        return answer

    def _is_unfamiliar(self, views: Views, embeddings: Floats) -> bool:
        if not (known := self.familiarity):
            return False
        judged: Sequence[int] = [0]
        if len(embeddings) > 1 and (finer := known.for_larger_frame(views.size)):
            known, judged = finer, range(1, len(embeddings))[-_JUDGED_WINDOWS:]
        return all(known.is_unfamiliar(embeddings[at], describe(views.pixels[at])) for at in judged)


def merged_logits(logits: Floats, contract: Contract) -> Floats:
    """Views x classes -> classes. A defect in any one view is a defect of the image."""
    if len(logits) > 1 and contract.normal is not None:
        logits = logits - logits[:, [contract.labels.index(contract.normal)]]
    merged: Floats = logits.max(axis=0)
    return merged
