"""The command line: parse, call one public function, print."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nightseg.cli.commands import app
from nightseg.errors import NightsegError, UsageError
from nightseg.launcher import is_first_process

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "Failed to allocate memory", "bad_alloc")


def main() -> None:
    handler = logging.StreamHandler(_Stderr())
    logging.getLogger("nightseg").handlers = [handler]
    logging.getLogger("nightseg").setLevel(logging.INFO if is_first_process() else logging.ERROR)
    logging.getLogger("nightseg").propagate = False
    try:
        with _signals_as_ctrl_c():
            app(prog_name="nightseg")
    except Exception as error:
        if os.environ.get("NIGHTSEG_DEBUG"):
            raise
        print(f"nightseg: {_explain(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except SystemExit as stop:
        if stop.code != 130:  # Typer's status after Ctrl-C
            raise
        print("nightseg: Stopped. Files that were finished are kept.", file=sys.stderr)
        sys.exit(1)


@contextmanager
def _signals_as_ctrl_c() -> Iterator[None]:
    """`kill`, a job scheduler and a closed terminal would otherwise end the process with files half written."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [number for number in numbers if in_main_thread and signal.getsignal(number) == signal.SIG_DFL]  # nohup
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


class _Stderr:
    """Looks the stream up at each write, since a progress bar swaps it to keep its own line."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)


def _explain(error: Exception) -> str:
    if isinstance(error, NightsegError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename}' if error.filename else ''}. Files that were finished are kept."
    if isinstance(error, MemoryError) or any(words in str(error) for words in _OUT_OF_MEMORY):
        return (
            "Out of memory. Scale very large pictures down, or lower --size; "
            "in training, lower batch, crop or size with --set."
        )
    return f"Unexpected {type(error).__name__}: {error}. Set NIGHTSEG_DEBUG=1 for a traceback, and please report it."
