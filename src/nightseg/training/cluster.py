"""Setting up Lightning Fabric for one device, several, torchrun or SLURM."""

import logging
import os
from functools import cache

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.fabric.strategies import DDPStrategy

from nightseg.errors import UsageError
from nightseg.inference.devices import choose_device


@cache
def launch(device: str | None = None, devices: int = 1) -> Fabric:
    """A launcher's own process count replaces `devices`."""
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.ERROR)
    logging.getLogger("lightning.fabric.utilities.rank_zero").setLevel(logging.ERROR)
    logging.getLogger("lightning.fabric.utilities.distributed").setLevel(logging.ERROR)
    # Named, because Fabric's own search can hang probing MPI.
    cluster: ClusterEnvironment = LightningEnvironment()
    nodes = 1
    if TorchElasticEnvironment.detect():
        cluster, devices = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = cluster.world_size() // devices
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        cluster, nodes = SLURMEnvironment(auto_requeue=False), int(os.environ.get("SLURM_NNODES", 1))
        devices = cluster.world_size() // nodes
    place = choose_device(device)
    if place.type == "cuda" and devices > torch.cuda.device_count():
        raise UsageError(f"{devices} processes need a GPU each, and this machine has {torch.cuda.device_count()}.")
    several = devices * nodes > 1
    fabric = Fabric(
        accelerator=place.type,
        devices=[place.index or 0] if place.type == "cuda" and not several else devices,
        num_nodes=nodes,
        # Each process keeps its own batch statistics: sharing them would overwrite what a second forward pass needs.
        strategy=DDPStrategy(broadcast_buffers=False, find_unused_parameters=True) if several else "auto",
        plugins=[cluster],
    )
    if several:
        fabric.launch()
    return fabric
