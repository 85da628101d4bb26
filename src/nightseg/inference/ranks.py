"""Sharing work among the processes of a torchrun, SLURM or Fabric job. With one process, it never loads PyTorch."""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from nightseg.errors import NightsegError

T = TypeVar("T")


def join_launched_job() -> None:
    """Join the other processes, if torchrun or srun started several."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        import torch.distributed
        from lightning.fabric.plugins.environments import SLURMEnvironment

        if torch.distributed.is_initialized():
            return
        if "RANK" not in os.environ:
            slurm = SLURMEnvironment()
            os.environ.update(MASTER_ADDR=slurm.main_address, MASTER_PORT=str(slurm.main_port))
            os.environ.update(RANK=str(slurm.global_rank()), WORLD_SIZE=str(slurm.world_size()))
        torch.distributed.init_process_group("gloo")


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
