"""Many files in order, read ahead on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from vitfit.cores import usable_cores
from vitfit.errors import InputError
from vitfit.progress import track

S = TypeVar("S")
T = TypeVar("T")

_MAX_THREADS = 8
_AHEAD_A_THREAD = 4


def read_all(read: Callable[[S], T], paths: Sequence[S], description: str) -> Iterator[T]:
    """Apply `read` to each file as a task with progress, and stop at one that cannot be read."""
    for result in track(read_ahead(read, paths), description, len(paths)):
        if isinstance(result, InputError):
            raise result
        yield result


def read_ahead(
    read: Callable[[S], T],
    paths: Iterable[S],
    threads: int | None = None,
    *,
    large: bool = False,
) -> Iterator[T | InputError]:
    """Apply `read` to each file, holding a few results for each thread, or one if `large`."""

    def attempt(path: S) -> T | InputError:
        try:
            return read(path)
        except InputError as error:
            # Its traceback would keep the half-decoded picture alive.
            error.__cause__ = error.__context__ = None
            return error.with_traceback(None)

    rest = iter(paths)
    first = list(islice(rest, 2))
    threads = threads or min(usable_cores(), _MAX_THREADS)
    if threads == 1 or len(first) < 2:
        yield from map(attempt, chain(first, rest))
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="vitfit-decode")
    pending: deque[Future[T | InputError]] = deque()
    try:
        for path in chain(first, rest):
            pending.append(pool.submit(attempt, path))
            if len(pending) > (threads - 1 if large else threads * _AHEAD_A_THREAD):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
