"""Progress bars, and work spread over threads in order and with flat memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import joblib
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

T = TypeVar("T")
R = TypeVar("R")

console = Console(stderr=True)
_watcher: ContextVar[Callable[[str, float], None] | None] = ContextVar("watcher", default=None)


@contextmanager
def watched(watcher: Callable[[str, float], None]) -> Iterator[None]:
    """Give `watcher` the label and the share done of every bar in this thread. It may raise, to stop the work."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def bar(label: str, total: float | None) -> Iterator[Callable[..., None]]:
    """Yield `update(done, note="")`. The bar shows only in a terminal."""
    watcher = _watcher.get()
    with _drawn_bar(label, total) as draw:

        def update(done: float, note: str = "") -> None:
            if watcher:
                watcher(label, done / total if total else 0.0)
            draw(done, note)

        yield update


@contextmanager
def _drawn_bar(label: str, total: float | None) -> Iterator[Callable[[float, str], None]]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.fields[note]}", markup=False),
    )
    if not console.is_terminal or os.environ.get("LOCAL_RANK", "0") != "0":
        yield lambda done, note: None  # a disabled bar of an older rich would still print an empty line
        return
    with Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task(label, total=total, note="")
        yield lambda done, note: progress.update(task, completed=done, note=note)


def track(items: Iterable[T], label: str, total: int | None) -> Iterator[T]:
    with bar(label, total) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done)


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
