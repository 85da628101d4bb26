"""When a Numba kernel may use threads."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba
import torch

from nightseg.parallel import allowed_cores

_SMALLEST_SHARE = 8192  # pixels; below this, waking a thread costs more than it saves
_pool = threading.Lock()
_importing_process = os.getpid()


@contextmanager
def numba_threads(pixels: int) -> Iterator[int]:
    """Yield how many threads to use: PyTorch's number within the quota, or 1 where Numba's pool would abort.

    Its OpenMP pool does not survive a fork, and its fallback pool cannot be entered by two threads.
    """
    wanted = torch.get_num_threads()
    threads = min(wanted, allowed_cores(), numba.config.NUMBA_NUM_THREADS, pixels // _SMALLEST_SHARE)
    forked = os.getpid() != _importing_process or multiprocessing.parent_process() is not None
    if threads < 2 or forked or not _pool.acquire(blocking=False):
        yield 1
        return
    try:
        numba.set_num_threads(threads)
        yield threads
    finally:
        _pool.release()
        if torch.get_num_threads() != wanted:  # starting Numba's pool resets the OpenMP count that they share
            torch.set_num_threads(wanted)
