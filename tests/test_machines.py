"""Containers, clusters and GPUs, as far as a plain machine can stand in for them."""

import os
import runpy
import socket
import subprocess
import sys
import threading
import time

import pytest
import torch
from helpers import write

from nightseg import NightsegError
from nightseg.launcher import LaunchedJob, is_first_process, launched_job
from nightseg.parallel import cores, threaded
from nightseg.physics.kernels.threads import numba_threads
from nightseg.runtimes.devices import choose_device
from nightseg.training.cluster import launch

SRUN = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
launch_afresh = launch.__wrapped__


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_kernels_compile_where_no_cache_can_be_written(tmp_path, monkeypatch):
    # Files where the folders should be, since permissions do not stop root.
    blocked = write(tmp_path / "__pycache__", "")
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(blocked))
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    source = "from nightseg.physics.kernels.rows import kernel\n@kernel\ndef double(x):\n    return 2 * x"
    double = runpy.run_path(str(write(tmp_path / "doubling.py", source)))["double"]
    assert (double(21), double.stats.cache_path) == (42, None)


@pytest.mark.parametrize(("asked", "expected"), [("", 4), ("2", 2), ("3,1", 3), ("64", 4), ("0", 4), ("many", 4)])
def test_threads_follow_the_variable_within_the_quota(asked, expected, monkeypatch):
    monkeypatch.setattr("nightseg.parallel.allowed_cores", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert cores() == expected
    assert len(set(threaded(lambda _: (time.sleep(0.005), threading.get_ident()), range(12)))) <= expected


def test_pytorch_and_numba_stay_within_the_quota(monkeypatch):
    counts = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    for module in ("parallel", "physics.kernels.threads"):
        monkeypatch.setattr(f"nightseg.{module}.allowed_cores", lambda: 1)
    runpy.run_path(sys.modules[choose_device.__module__].__file__)
    with numba_threads(10**7) as threads:
        assert (counts, threads) == ([1], 1)


@pytest.fixture
def gpus(monkeypatch):
    def install(*capabilities, built=("sm_75", "sm_80", "sm_90", "compute_90"), mps=False):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[gpu])
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(built))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return install


@pytest.mark.parametrize(
    ("capabilities", "options", "expected"),
    [
        ([], {}, "cpu"),
        ([], {"mps": True}, "mps"),
        ([(8, 6)], {}, "cuda:0"),
        ([(12, 0)], {}, "cuda:0"),
        ([(12, 0)], {"built": ["sm_90"]}, "cpu"),
        ([(7, 0)], {}, "cpu"),
        ([(6, 1), (8, 9)], {}, "cuda:1"),
        ([(9, 0)], {"built": ["gfx90a"]}, "cuda:0"),
    ],
)
def test_the_chosen_device_can_run_the_model(capabilities, options, expected, gpus, caplog):
    gpus(*capabilities, **options)
    assert str(choose_device()) == expected
    assert ("Running on the CPU" in caplog.text) == (bool(capabilities) and expected == "cpu")


def test_asking_for_a_gpu_that_is_too_old_names_the_cause(gpus):
    gpus((6, 1))
    with pytest.raises(NightsegError, match="not for GPU 0, which is sm_61"):
        choose_device("cuda")


@pytest.mark.parametrize(("visible", "expected"), [(1, "cuda:0"), (2, "cuda:1")])
@pytest.mark.parametrize(
    "job",
    [
        SRUN | {"SLURM_PROCID": "1", "SLURM_LOCALID": "1"},
        SRUN | {"SLURM_PROCID": "1", "SLURM_LOCALID": "1", "SLURM_STEP_NUM_TASKS": "3", "SLURM_NNODES": "2"},
        {"TORCHELASTIC_RUN_ID": "x", "RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"},
    ],
)
def test_each_task_takes_the_gpu_that_it_sees(job, visible, expected, gpus, monkeypatch):
    gpus(*[(8, 0)] * visible)
    monkeypatch.setattr(os, "environ", {**os.environ, **job, "OMP_NUM_THREADS": "1"})
    monkeypatch.setattr("lightning.fabric.Fabric.launch", lambda _: None)
    for package in ("lightning.fabric.utilities", "lightning_utilities.core"):  # or this process stays rank 1
        monkeypatch.setattr(f"{package}.rank_zero.rank_zero_only.rank", 0, raising=False)
    fabric = launch_afresh("cuda")
    processes = int(job.get("SLURM_STEP_NUM_TASKS", 2))
    assert (str(fabric.device), fabric.global_rank, fabric.world_size) == (expected, 1, processes)


def test_tasks_meet_on_the_first_node_of_their_step(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_NTASKS": "2", "SLURM_PROCID": "0"})
    assert launched_job() is None
    os.environ.update(SRUN, SLURM_NODELIST="gpu[01-09]", SLURM_STEP_NODELIST="gpu[04-05]", SLURM_JOB_ID="770042")
    assert launched_job() == LaunchedJob(0, 2, "gpu04", 15042)


@pytest.mark.slow
def test_srun_with_only_a_task_count_trains_in_step_and_waits_long():
    script = """if True:
        import torch
        from nightseg import ranks
        from nightseg.training.cluster import launch
        fabric = launch("cpu")
        layer = fabric.setup_module(torch.nn.Linear(1, 1))
        fabric.backward(layer(torch.tensor([1.0 + 2 * fabric.global_rank])).sum())
        wait = torch.distributed.group.WORLD._get_backend(fabric.device).options._timeout
        print(ranks.gather(lambda: (ranks.rank(), ranks.world_size())), layer.weight.grad.item(), wait.days)
        torch.distributed.destroy_process_group()"""
    job = os.environ | SRUN | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    tasks = [
        subprocess.Popen(
            [sys.executable, "-c", script],
            env=job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        printed = [task.communicate(timeout=240)[0].splitlines()[-1] for task in tasks]
    finally:
        for task in tasks:
            task.kill()
    assert printed == ["[(0, 2), (1, 2)] 2.0 7"] * 2


@pytest.mark.parametrize(
    ("job", "first"),
    [
        ({}, True),
        ({"LOCAL_RANK": "1", "WORLD_SIZE": "2"}, False),
        ({"RANK": "2", "LOCAL_RANK": "0", "WORLD_SIZE": "4"}, False),
        ({"RANK": "0", "WORLD_SIZE": "4"} | SRUN | {"SLURM_PROCID": "1"}, True),
        (SRUN | {"SLURM_PROCID": "0"}, True),
        (SRUN | {"SLURM_PROCID": "1"}, False),
    ],
)
def test_one_process_reports_under_any_launcher(job, first, monkeypatch):
    monkeypatch.setattr(os, "environ", job)
    assert is_first_process() == first
