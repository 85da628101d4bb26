"""How many cores to use, and a threaded `map` that keeps its order and its memory flat."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import joblib

T = TypeVar("T")
R = TypeVar("R")


@cache
def allowed_cores() -> int:
    """The cores that this process's affinity and its container's CPU quota leave it."""
    return joblib.cpu_count()


def cores() -> int:
    """How many threads to compute with: `allowed_cores`, or fewer if OMP_NUM_THREADS says so."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # it may list a count for each nesting
    return min(int(asked), allowed_cores()) if asked.isdecimal() and int(asked) else allowed_cores()


def threaded(work: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> Iterator[R]:
    """Like `map`, but a few items ahead of the consumer. Decoders release the GIL, so threads are enough."""
    threads = threads or min(cores(), 8)
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
