"""Setting up Lightning Fabric for one device, several, torchrun or SLURM."""

import logging
import os
from functools import cache

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.fabric.strategies import DDPStrategy

from nightseg import ranks
from nightseg.errors import UsageError
from nightseg.launcher import LaunchedJob, launched_job
from nightseg.parallel import cores
from nightseg.runtimes.devices import choose_device, usable_gpus


@cache
def launch(device: str | None = None, devices: int = 1) -> Fabric:
    """A launcher's own process count replaces `devices`."""
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.ERROR)
    logging.getLogger("lightning.fabric.utilities.rank_zero").setLevel(logging.ERROR)
    logging.getLogger("lightning.fabric.utilities.distributed").setLevel(logging.ERROR)
    job, place = launched_job(), choose_device(device)
    nodes, devices = (job.processes, 1) if job else (1, devices)
    several = nodes * devices > 1
    if place.type == "mps" and several:
        if device:
            raise UsageError("Apple's GPU takes one process. Leave out --devices, or use --device cpu.")
        place = torch.device("cpu")
    if place.type == "cuda" and devices > len(usable_gpus()):
        raise UsageError(f"{devices} processes need a GPU each, and this machine has {len(usable_gpus())}.")
    gpus = usable_gpus()[:devices] if devices > 1 else [place.index or 0]
    fabric = Fabric(
        accelerator=place.type,
        devices=gpus if place.type == "cuda" else devices,
        num_nodes=nodes,
        strategy=_data_parallel() if several else "auto",
        # Named, because Fabric's own search can hang probing MPI.
        plugins=[_LaunchedProcess(job) if job and several else LightningEnvironment()],
    )
    if several:
        _start(fabric, devices)
    return fabric


def _data_parallel() -> DDPStrategy:
    # Each process keeps its own batch statistics: sharing them would overwrite what a second forward pass needs.
    return DDPStrategy(broadcast_buffers=False, find_unused_parameters=True, timeout=ranks.LONGEST_WAIT)


def _start(fabric: Fabric, devices: int) -> None:
    if "OMP_NUM_THREADS" not in os.environ:  # or Fabric would share out the host's cores, whatever the quota
        os.environ["OMP_NUM_THREADS"] = str(max(cores() // devices, 1))
        torch.set_num_threads(cores())
    try:
        fabric.launch()
        ranks.leave_at_exit()
    except RuntimeError as error:
        # One visible GPU may be a process's own or everyone's; only NCCL can tell.
        if "Duplicate GPU" not in str(error):
            raise
        raise UsageError("Two processes were given the same GPU. Start one process for each GPU.") from None


class _LaunchedProcess(ClusterEnvironment):
    """Shows Fabric each process of a launcher's as a node with one device.

    Fabric's own environments need equally many processes on every node, each of which sees all the node's GPUs.
    """

    def __init__(self, job: LaunchedJob) -> None:
        self._job = job

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return self._job.address

    @property
    def main_port(self) -> int:
        return self._job.port

    @staticmethod
    def detect() -> bool:
        return launched_job() is not None

    def world_size(self) -> int:
        return self._job.processes

    def global_rank(self) -> int:
        return self._job.rank

    def node_rank(self) -> int:
        return self._job.rank

    def local_rank(self) -> int:
        return 0

    def set_world_size(self, size: int) -> None:
        """The launcher has decided it."""

    def set_global_rank(self, rank: int) -> None:
        """The launcher has decided it."""
