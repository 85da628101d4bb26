"""Runs that are stopped, killed, starved of disk or spread over processes."""

import errno
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import NIGHTSEG, ROOT, TINY, TINY_FLAGS, make_dataset, same_tensors, weights
from test_machines import free_port

import nightseg
from nightseg import NightsegError
from nightseg.training.loop import Interrupted, Loop

ON_CPU = {"report": False, "device": "cpu"}
ALWAYS_SAVING = TINY | {"checkpoint_seconds": 0}


def at_step(monkeypatch, step, action):
    """Call `action(objective)` once that many steps are done."""
    original = Loop._step

    def take_step(self, *arguments):
        original(self, *arguments)
        if self.progress.step == step:
            action(self.objective)

    monkeypatch.setattr(Loop, "_step", take_step)


def saved_step(run):
    return torch.load(run / "resume.pt")["position"]["step"]


@pytest.mark.parametrize("kind", ["train", "cached", "adversarial", "self-train", "distil", "teacher", "teach"])
@pytest.mark.slow
def test_interrupting_and_resuming_gives_the_same_weights(kind, run, day, night, tmp_path, monkeypatch):
    def start(out, **options):
        if kind in ("train", "cached"):
            return nightseg.train(day, out, **options, **ON_CPU)
        if kind == "distil":
            return nightseg.distil(run, day, out, target=night / "images", **options, **ON_CPU)
        if kind == "teach":
            return nightseg.teach(run, night, out, **options, **ON_CPU)
        return nightseg.adapt(run, day, night / "images", out, method=kind, **options, **ON_CPU)

    own = {name: {"footage.guard": False} for name in ("self-train", "adversarial", "teacher")} | {"teach": {}}
    own["adversarial"] |= {"crop": [64, 64]}
    own["teacher"] |= {"teacher": str(run)}
    own["cached"] = {"objective": "cached", "model.encoder": "test_vit", "model.pretrained": False, "cache.crops": 6}
    own["cached"] |= {"model.frozen": True, "model.detail": "rgb"}
    options = {"steps": 10, "seed": 3, "settings": own.get(kind, TINY | {"model.input": "W"})}
    start(tmp_path / "whole", **options)
    at_step(monkeypatch, 5, lambda _: signal.raise_signal(signal.SIGINT if kind == "train" else signal.SIGTERM))
    with pytest.raises(Interrupted, match="after step 5"):
        start(tmp_path / "parts", **options)
    start(tmp_path / "parts", resume=True, **(options if kind == "adversarial" else {}))
    assert same_tensors(*(torch.load(tmp_path / name / "resume.pt")["objective"] for name in ("whole", "parts")))
    assert same_tensors(weights(tmp_path / "whole"), weights(tmp_path / "parts"))


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(day, tmp_path, monkeypatch):
    at_step(monkeypatch, 4, lambda objective: objective.network.scale_layers()[0].scale.data.fill_(float("nan")))
    for name, settings, message in (
        ("saving", ALWAYS_SAVING, "scale' turned NaN or infinite at step 4"),
        ("between", TINY, "loss turned NaN or infinite at step 5"),
    ):
        with pytest.raises(NightsegError, match=message):
            nightseg.train(day, tmp_path / name, settings=settings | {"model.input": "W"}, steps=9, **ON_CPU)
    assert saved_step(tmp_path / "saving") == 3
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "saving").values())


def test_a_full_disk_keeps_the_last_good_checkpoint(day, tmp_path, monkeypatch, cli):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    at_step(monkeypatch, 3, lambda _: monkeypatch.setattr(Path, "write_bytes", write_half))
    outcome = cli("train", day, "--out", tmp_path, *TINY_FLAGS, "--set", "checkpoint_seconds=0")
    assert (outcome.status, "No space left" in outcome.err) == (1, True)
    assert saved_step(tmp_path) == 2
    assert len(nightseg.load(tmp_path).classes) == 11
    assert not list(tmp_path.glob(".partial*"))


def train_on(day, out):
    nightseg.train(day, out, settings=ALWAYS_SAVING, steps=10**6, resume=(out / ".lock").exists(), **ON_CPU)


@pytest.mark.slow
def test_twenty_kills_lose_no_finished_checkpoint(day, tmp_path):
    context, moments, reached = multiprocessing.get_context("forkserver"), random.Random(0), 0
    context.set_forkserver_preload(["nightseg.training.start", "torch.utils.tensorboard"])
    for _ in range(20):
        process = context.Process(target=train_on, args=(day, tmp_path))
        process.start()
        try:
            while process.is_alive() and (
                not (tmp_path / "model.safetensors").exists() or saved_step(tmp_path) == reached
            ):
                time.sleep(0.05)
            with pytest.raises(NightsegError, match="Another run"):
                train_on(day, tmp_path)
            seen = saved_step(tmp_path)
            time.sleep(moments.uniform(0, 0.15))
        finally:
            process.kill()
            process.join()
        assert process.exitcode == -signal.SIGKILL
        assert saved_step(tmp_path) >= seen > reached
        assert len(nightseg.load(tmp_path).classes) == 11
        reached = saved_step(tmp_path)


CPU_ONLY = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


@pytest.mark.slow
def test_two_processes_stay_in_step_and_score_like_one(run, day, night, tmp_path):
    five, one = make_dataset(tmp_path / "five", count=5), make_dataset(tmp_path / "one", count=1)
    line = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    line += [ROOT / "tests/two_processes.py", run, day, night, five, one, tmp_path]
    done = subprocess.run(line, env=CPU_ONLY, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    for name in ("supervised", "adversarial", "self-train", "teacher", "corrections"):
        first, second = (torch.load(tmp_path / f"{name}-{rank}.pt") for rank in (0, 1))
        assert same_tensors(first["weights"], second["weights"])
        assert first["steps"] == second["steps"] > 1
        assert not torch.equal(first["batch"], second["batch"])
    # One of Gloo's threads that outlives Python now and then aborts the process.
    assert not any("gloo" in (tmp_path / f"threads-{rank}.txt").read_text() for rank in (0, 1))
    alone = nightseg.evaluate([five, one], nightseg.load(run, device="cpu", float32=True))
    assert [record["confusion"] for record in json.loads((tmp_path / "scores.json").read_text())] == [
        score.confusion.tolist() for score in alone
    ]


@pytest.mark.slow
def test_the_command_starts_its_own_processes(day, tmp_path):
    line = [*NIGHTSEG, "train", day, "--out", tmp_path, *TINY_FLAGS, "--steps", "3", "--devices", "2"]
    done = subprocess.run(line, env=CPU_ONLY, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert (saved_step(tmp_path), done.stdout.count("The model is in")) == (3, 1)


@pytest.mark.slow
def test_the_same_command_runs_under_slurm(day, tmp_path):
    job = {
        "SLURM_NTASKS": "2",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_NNODES": "2",
        "SLURM_NTASKS_PER_NODE": "1",
        "SLURM_LOCALID": "0",
    }
    job |= {"SLURM_JOB_NAME": "night", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    line = [*NIGHTSEG, "train", day, "--out", tmp_path, *TINY_FLAGS, "--steps", "3"]
    tasks = [
        subprocess.Popen(
            line, env=CPU_ONLY | job | {"SLURM_PROCID": rank, "SLURM_NODEID": rank}, stdout=subprocess.PIPE
        )
        for rank in "01"
    ]
    try:
        assert [b"The model is in" in task.communicate(timeout=240)[0] for task in tasks] == [True, False]
    finally:
        for task in tasks:
            task.kill()
    assert saved_step(tmp_path) == 3
