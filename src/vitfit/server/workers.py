"""The bounded queue, and the threads that take uploads from it to an answer."""

import asyncio
import base64
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import perf_counter

from fastapi import HTTPException

from vitfit.cores import usable_cores
from vitfit.errors import InputError
from vitfit.heatmap import heat_picture
from vitfit.images.headers import UnreadableImage
from vitfit.server.answers import ImageAnswer
from vitfit.server.metrics import Metrics
from vitfit.server.uploads import Upload
from vitfit.server.versions import Version


class Workers:
    """A thread for each core. Only the event loop touches the counts, so they need no lock."""

    def __init__(self, metrics: Metrics, capacity: int) -> None:
        self._metrics = metrics
        self._capacity = capacity
        self._cores = usable_cores()
        self._threads = ThreadPoolExecutor(self._cores, "predict")
        self._requests = 0
        self._images = 0
        metrics.queued.set_function(lambda: self._requests)

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Taken before a body is read, so that the queue bounds the uploads held as well."""
        if self._requests >= self._capacity:
            raise HTTPException(
                503, "the server's queue is full: try again shortly", headers={"Retry-After": "1"}
            )
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def answer(
        self, version: Version, uploads: list[Upload], *, heatmap: bool
    ) -> list[ImageAnswer]:
        loop, queued_at = asyncio.get_running_loop(), perf_counter()
        self._images += len(uploads)
        try:
            results = [
                loop.run_in_executor(self._threads, self._run, version, upload, heatmap, queued_at)
                for upload in uploads
            ]
            # Every thread must be done with its file before the caller closes them all.
            finished = await asyncio.gather(*results, return_exceptions=True)
        finally:
            self._images -= len(uploads)
        answers, unreadable = [], []
        for upload, result in zip(uploads, finished, strict=True):
            if isinstance(result, UnreadableImage):
                unreadable.append(f"{upload.name}: {result.cause}")
            elif isinstance(result, InputError):  # The model's fault, not the caller's.
                raise HTTPException(500, str(result))
            elif isinstance(result, BaseException):
                raise result
            else:
                answers.append(result)
        if unreadable:
            raise HTTPException(422, "\n".join(unreadable))
        for answer in answers:
            self._metrics.predictions.labels(answer.label).inc()
        return answers

    def _run(
        self, version: Version, upload: Upload, heatmap: bool, queued_at: float
    ) -> ImageAnswer:
        waited = perf_counter() - queued_at
        content = upload.file.read()
        prepared = version.alone.prepare(content)
        pipeline = version.crowded if self._images >= self._cores else version.alone
        (result,) = pipeline.run([prepared])
        for stage, seconds in {"queue": waited, **result.seconds._asdict()}.items():
            self._metrics.seconds[stage].observe(seconds)
        found, labels = result.answered(), pipeline.contract.labels
        answer = ImageAnswer(
            name=upload.name,
            label=found.label,
            index=found.index,
            unfamiliar=found.unfamiliar or None,
            confidence=found.confidence,
            **found.details(labels),
        )
        if heatmap:
            heat_picture(pipeline, content, result).save(jpeg := io.BytesIO(), "JPEG", quality=88)
            answer.heatmap = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
        return answer
