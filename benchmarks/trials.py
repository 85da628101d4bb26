"""Run a list of training trials and score each. Finished trials are skipped, and stopped ones resumed.

    python benchmarks/trials.py benchmarks/trials/head.yaml --data DIR --out runs/trials [--jobs 2] [--only NAME...]

A trial gives `data`, a list of folders under DIR, and may give `recipe`, `set`, `steps` or `minutes`, `seeds`, `target`
and `signals`. `adapt` or `distil` names the trial or bundled model that it starts from. Night labels judge designs
here; no trial trains on them or picks weights by them.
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
from scorecard import describe, scorecard

import nightseg
from nightseg.locate import bundled_names
from nightseg.parallel import cores
from nightseg.training.folder import RunFolder
from nightseg.training.loop import Interrupted

SIGNALS = ["bdd/night", "nuimages/night", "bdd/day"]


def run(name: str, trial: dict, seed: int, data: Path, runs: Path) -> None:
    out, started = runs / f"{name}.{seed}", time.time()
    if (out / "scores.json").exists():
        return
    sets, target = [data / one for one in trial["data"]], data / trial["target"] if "target" in trial else None
    options = {key: trial.get(key) for key in ("recipe", "steps", "minutes")}
    options |= {"settings": trial.get("set"), "seed": seed, "resume": RunFolder(out).started, "report": False}
    parent = trial.get("adapt") or trial.get("distil")
    if parent and parent not in bundled_names():
        parent = runs / f"{parent}.{seed}"
        while not (parent / "metrics.json").exists():
            time.sleep(1)
    if "adapt" in trial:
        nightseg.adapt(parent, sets, target, out, method=trial.get("method"), **options)
    elif "distil" in trial:
        nightseg.distil(parent, sets, out, target=target, **options)
    else:
        nightseg.train(sets, out, target=target, **options)
    card = scorecard(out, data, trial.get("signals", SIGNALS))
    (out / "scores.json").write_text(json.dumps(card))
    metrics = json.loads((out / "metrics.json").read_text())
    heading = f"{name}.{seed}: {metrics['steps']} steps, {time.time() - started:.0f} s. {metrics['rejected'] or ''}"
    print(heading, describe(card), sep="\n", flush=True)


def run_in_worker(threads: int, *arguments: object) -> None:
    logging.getLogger("nightseg").setLevel(logging.ERROR)
    torch.set_num_threads(threads)
    try:
        run(*arguments)
    except Interrupted:
        os._exit(1)  # or the pool would start the next trial
    except Exception:
        traceback.print_exc(limit=-4)


def summarise(name: str, runs: Path) -> str:
    """Each figure's mean over the seeds, and half its range."""
    columns = defaultdict(list)
    for path in sorted(runs.glob(f"{name}.[0-9]/scores.json")):
        for signal, record in json.loads(path.read_text()).items():
            for figure in record.keys() & {"miou", "boundary", "car", "person"}:
                columns[f"{signal} {figure}"].append(record[figure])
    cells = (f"{key} {mean(row):.1f} ±{(max(row) - min(row)) / 2:.1f}" for key, row in sorted(columns.items()))
    return f"{name:20}" + "  ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    trials = yaml.safe_load(arguments.trials.read_text())
    trials = {name: trials[name] for name in arguments.only or trials if name[0] != "_"}
    threads = max(cores() // arguments.jobs, 1)
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        for name, trial in trials.items():
            for seed in trial.get("seeds", [0]):
                pool.submit(run_in_worker, threads, name, trial, seed, arguments.data, arguments.out)
    print(*(summarise(name, arguments.out) for name in trials), sep="\n")


if __name__ == "__main__":
    main()
