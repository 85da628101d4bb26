"""What torchrun, srun or Fabric tell a process through its environment."""

import os
from dataclasses import dataclass

from nightseg.extras import require_extra


@dataclass(frozen=True)
class LaunchedJob:
    """This process's rank among those that a launcher started, and where they meet."""

    rank: int
    processes: int
    address: str
    port: int


def launched_job() -> LaunchedJob | None:
    """The job of torchrun or srun that this process belongs to."""
    given = os.environ
    if _under_torchrun():
        rank, processes, address, port = given["RANK"], given["WORLD_SIZE"], "127.0.0.1", 29500
    elif _under_srun():
        require_extra("train", "Sharing work among several tasks")
        from lightning.fabric.plugins.environments import SLURMEnvironment

        rank, processes = given["SLURM_PROCID"], given["SLURM_STEP_NUM_TASKS"]
        nodes = given.get("SLURM_STEP_NODELIST", given.get("SLURM_NODELIST", "127.0.0.1"))
        address = SLURMEnvironment.resolve_root_node_address(nodes)
        # The same in every task, and different for jobs and steps that share a node.
        port = 15000 + (int(given.get("SLURM_JOB_ID", 0)) + 1009 * int(given.get("SLURM_STEP_ID", 0))) % 10000
    else:
        return None
    address, port = given.get("MASTER_ADDR", address), int(given.get("MASTER_PORT", port))
    return LaunchedJob(int(rank), int(processes), address, port)


def local_rank() -> int:
    """This process's number on its own machine."""
    return int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))


def is_first_process() -> bool:
    """Whether this is the one that reports progress. It is known before the processes have met."""
    variable = "RANK" if _under_torchrun() else "SLURM_PROCID" if _under_srun() else "LOCAL_RANK"
    return os.environ.get(variable, "0") == "0"


def _under_torchrun() -> bool:
    return "RANK" in os.environ and (int(os.environ.get("WORLD_SIZE", 1)) > 1 or "TORCHELASTIC_RUN_ID" in os.environ)


def _under_srun() -> bool:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1  # sbatch sets SLURM_NTASKS too, but starts one process
