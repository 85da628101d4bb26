"""What `adapt` gains, and whether its harm check tells good runs from bad ones without night labels.

    python benchmarks/adapting.py --data DIR --out runs/adapting [--only NAME...] [--minutes 5]

The runs are in trials/adapting.yaml. Finished ones are skipped. Scores are mIoU in CamVid's eleven classes, or on MFNet
in the classes that the model shares with it. A run that the check rejects is scored as it would have been without it.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import yaml
from scorecard import DAY_SETS, eleven_class_miou, figures

import nightseg
from nightseg.data.layouts import open_dataset
from nightseg.training.folder import RunFolder

TRIALS = yaml.safe_load((Path(__file__).parent / "trials/adapting.yaml").read_text())
FRAMES, STEPS = 24, 60


def true_miou(model: str | Path, data: Path, name: str) -> float:
    loaded, dataset = nightseg.load(model, runtime="pytorch"), open_dataset(data / name)
    if name.startswith("mfnet"):
        return float(np.mean(list(figures(loaded, dataset, darkened=False)["iou"].values())))
    return eleven_class_miou(loaded, dataset)


def starting_model(name: str, data: Path, runs: Path) -> tuple[str | Path, Path | None]:
    """The model, and its day data."""
    if name not in TRIALS["starts"]:
        return name, None
    start, folder = TRIALS["starts"][name], RunFolder(runs / f"base-{name}")
    if folder.read_metrics() is None:
        nightseg.train(data / start["data"], folder.path, steps=start["steps"], resume=folder.started, report=False)
    return folder.path, data / start["data"]


def run(name: str, trial: dict, seed: int, data: Path, runs: Path, minutes: float | None) -> dict:
    folder = RunFolder(runs / f"{name}.{seed}")
    if not (record := folder.path / "record.json").exists():
        start, day = starting_model(trial["start"], data, runs)
        settings = {"cache.folder": str(runs / "cache")} | trial.get("set", {})
        if "method" not in trial and not minutes:
            settings["footage.frames"] = trial.get("frames", FRAMES)
        options = {"minutes": minutes} if minutes else {"steps": trial.get("steps", STEPS)}
        options |= {key: trial.get(key) for key in ("method", "teacher")}
        shutil.rmtree(folder.path, ignore_errors=True)
        target = data / f"{trial['night']}-unlabelled"
        nightseg.adapt(start, day, target, folder.path, settings=settings, seed=seed, report=False, **options)
        adapted = folder.rejected_model if folder.rejected_model.exists() else folder.model
        signals = [trial["night"], *(DAY_SETS if "seeds" in trial else ())]
        scores = {signal: [true_miou(model, data, signal) for model in (start, adapted)] for signal in signals}
        record.write_text(json.dumps({"scores": scores} | (folder.read_metrics() or {})))
    return json.loads(record.read_text())


def describe(name: str, record: dict) -> str:
    pairs = record["scores"] | record.get("checks", {})
    changes = [f"{signal} {a:.1f} {b - a:+.1f}" for signal, (a, b) in pairs.items() if a is not None]
    return f"{name}: {', '.join(changes)}; {record['steps']} steps; {record['rejected'] or 'kept'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, help="in place of each run's own")
    parser.add_argument("--minutes", type=float, help="in place of each run's steps and frames")
    arguments = parser.parse_args()
    for name in arguments.only or TRIALS["runs"]:
        trial = TRIALS["runs"][name]
        for seed in arguments.seeds or trial.get("seeds", [0]):
            record = run(name, trial, seed, arguments.data, arguments.out, arguments.minutes)
            print(describe(f"{name}.{seed}", record), flush=True)


if __name__ == "__main__":
    main()
