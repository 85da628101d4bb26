"""Sharing work among the processes of a torchrun, SLURM or Fabric job. With one process, it never loads PyTorch."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

from nightseg.errors import NightsegError
from nightseg.extras import require_extra
from nightseg.launcher import launched_job

T = TypeVar("T")

# The other processes wait while the first decodes or labels a whole data set. One that dies closes its connections,
# which ends the wait at once.
LONGEST_WAIT = timedelta(days=7)


def join_launched_job() -> None:
    """Join the other processes, if torchrun or srun started several."""
    if (job := launched_job()) and job.processes > 1:
        require_extra("train", "Sharing work among several processes")
        import torch.distributed

        if not torch.distributed.is_initialized():
            os.environ.update(MASTER_ADDR=job.address, MASTER_PORT=str(job.port))
            torch.distributed.init_process_group("gloo", timeout=LONGEST_WAIT, world_size=job.processes, rank=job.rank)
            leave_at_exit()


@cache
def leave_at_exit() -> None:
    """End the job's threads while Python still runs. One that frees a tensor any later aborts the process."""
    import torch.distributed

    def leave() -> None:
        gc.collect()  # a finished run's modules may still hold the group
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()

    atexit.register(leave)


def rank() -> int:
    """This process's number in the group, from 0."""
    return group.get_rank() if (group := _group()) else 0


def world_size() -> int:
    """How many processes the group has."""
    return group.get_world_size() if (group := _group()) else 1


def _group() -> ModuleType | None:
    """`torch.distributed`, once the processes have met."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def gather(work: Callable[[], T]) -> list[T]:
    """Every process's result. If one meets a fault, all raise it, so that none is left waiting."""
    if world_size() == 1:
        return [work()]
    import torch.distributed

    outcome: Any
    try:
        outcome = work()
    except (NightsegError, OSError) as error:
        outcome = error
    outcomes: list[Any] = [None] * world_size()
    torch.distributed.all_gather_object(outcomes, outcome)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def on_first(work: Callable[[], T]) -> T:
    """Do `work` in the first process only, and give all its result."""
    result: Any = gather(lambda: work() if rank() == 0 else None)[0]
    return result
