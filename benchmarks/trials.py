"""Run a list of training trials and score each on the night signals. Finished trials are skipped.

    python benchmarks/trials.py benchmarks/trials/ablation.yaml --data DIR --out runs/trials [--jobs 12]

DIR holds camvid/ and mfnet/. A trial gives `data`, `steps`, `seeds` and `set`; and `adapt` or `distil`, to name
the trial that it starts from. Night labels judge designs here; no trial trains on them or picks weights by them.
"""

import argparse
import json
import logging
import multiprocessing
import os
import time
import traceback
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean

import torch
import yaml

import nightseg
from nightseg.progress import cores
from nightseg.training.loop import Interrupted

FOOTAGE = {"camvid": "camvid/dusk-unlabelled", "mfnet": "mfnet/night-unlabelled"}
SIGNALS = {"camvid": ["camvid/day", "camvid/dusk", "mfnet/night"], "mfnet": ["mfnet/night"]}


def run(name: str, trial: dict, seed: int, arguments: argparse.Namespace, deadline: float) -> None:
    data, out = arguments.data, arguments.out / f"{name}.{seed}"
    if (out / "scores.json").exists() or time.time() > deadline:
        return
    logging.getLogger("nightseg").setLevel(logging.ERROR)
    torch.set_num_threads(max(cores() // arguments.jobs, 1))
    started, train = time.time(), data / trial["data"] / "train"
    options = {key: trial.get(key) for key in ("recipe", "steps", "minutes")}
    options |= {"settings": trial.get("set"), "seed": seed, "resume": True, "report": False}
    try:
        if parent := trial.get("adapt") or trial.get("distil"):
            model = parent if parent in ("default", "accurate") else arguments.out / f"{parent}.{seed}"
            while isinstance(model, Path) and not (model / "metrics.json").exists() and time.time() < deadline:
                time.sleep(1)
            target = data / FOOTAGE[trial.get("footage", trial["data"])]
            if "adapt" in trial:
                nightseg.adapt(model, train, target, out, method=trial.get("method"), **options)
            else:
                nightseg.distil(model, train, out, target=target, **options)
        else:
            nightseg.train(train, out, **options)
        figures = {}
        for score in nightseg.evaluate([data / signal for signal in trial.get("signals", SIGNALS[trial["data"]])], out):
            shared = {name: iou for name, iou in score.iou.items() if iou is not None}
            figures |= shared if score.unscored else {Path(score.data).name: score.miou}
        (out / "scores.json").write_text(json.dumps(figures))
        rejected = json.loads((out / "metrics.json").read_text()).get("rejected") or ""
        print(
            f"{name}.{seed} {time.time() - started:.0f}s",
            *(f"{value:.1f}" for value in figures.values()),
            rejected,
            flush=True,
        )
    except Interrupted:
        os._exit(1)  # or the pool would start the next trial
    except Exception:
        traceback.print_exc(limit=-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1e9, help="start no trial after this long")
    arguments = parser.parse_args()
    trials = {name: trial for name, trial in yaml.safe_load(arguments.trials.read_text()).items() if name[0] != "_"}
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for name, trial in trials.items():
            for seed in trial.get("seeds", [0]):
                pool.submit(run, name, trial, seed, arguments, time.time() + arguments.seconds)
    for name in trials:
        columns = defaultdict(list)
        for path in sorted(arguments.out.glob(f"{name}.[0-9]/scores.json")):
            for signal, value in json.loads(path.read_text()).items():
                columns[signal].append(value)
        cells = (
            f"{signal} {mean(values):.1f} ±{(max(values) - min(values)) / 2:.1f}" for signal, values in columns.items()
        )
        print(f"{name:24}", *cells, sep="  ")


if __name__ == "__main__":
    main()
