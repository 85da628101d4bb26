"""Sharing work among the processes of a torchrun, SLURM or Fabric job. With one process, it never loads PyTorch."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from nightseg.errors import NightsegError
from nightseg.extras import require_extra

T = TypeVar("T")

# The other processes wait while the first decodes or labels a whole data set. One that dies closes its connections,
# which ends the wait at once.
LONGEST_WAIT = timedelta(days=7)


@dataclass(frozen=True)
class Job:
    """This process's place among those that a launcher started, and where they meet."""

    rank: int
    processes: int
    address: str
    port: int


def launched_job() -> Job | None:
    """The job of torchrun or srun that this process belongs to."""
    given = os.environ
    if "RANK" in given and (int(given.get("WORLD_SIZE", 1)) > 1 or "TORCHELASTIC_RUN_ID" in given):
        rank, processes, address, port = given["RANK"], given["WORLD_SIZE"], "127.0.0.1", 29500
    elif int(given.get("SLURM_STEP_NUM_TASKS", 1)) > 1:  # sbatch sets SLURM_NTASKS too, but starts one process
        require_extra("train", "Sharing work among several tasks")
        from lightning.fabric.plugins.environments import SLURMEnvironment

        rank, processes = given["SLURM_PROCID"], given["SLURM_STEP_NUM_TASKS"]
        nodes = given.get("SLURM_STEP_NODELIST", given.get("SLURM_NODELIST", "127.0.0.1"))
        address = SLURMEnvironment.resolve_root_node_address(nodes)
        # The same in every task, and different for jobs and steps that share a node.
        port = 15000 + (int(given.get("SLURM_JOB_ID", 0)) + 1009 * int(given.get("SLURM_STEP_ID", 0))) % 10000
    else:
        return None
    return Job(int(rank), int(processes), given.get("MASTER_ADDR", address), int(given.get("MASTER_PORT", port)))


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


def position() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    group = sys.modules.get("torch.distributed")
    return (
        (group.get_rank(), group.get_world_size())
        if group and group.is_available() and group.is_initialized()
        else (0, 1)
    )


def gather(work: Callable[[], T]) -> list[T]:
    """Every process's result. If one meets a fault, all raise it, so that none is left waiting."""
    if position()[1] == 1:
        return [work()]
    import torch.distributed

    outcome: Any
    try:
        outcome = work()
    except (NightsegError, OSError) as error:
        outcome = error
    outcomes: list[Any] = [None] * position()[1]
    torch.distributed.all_gather_object(outcomes, outcome)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def on_first(work: Callable[[], T]) -> T:
    """Do `work` in the first process only, and give all its result."""
    result: Any = gather(lambda: work() if position()[0] == 0 else None)[0]
    return result
