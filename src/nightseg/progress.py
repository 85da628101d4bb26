"""Progress bars."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from nightseg.launcher import is_first_process

T = TypeVar("T")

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
    if not console.is_terminal or not is_first_process():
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
