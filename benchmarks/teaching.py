"""What `teach` gains from six frames of a night set, scored on that set's other frames and by day.

    python benchmarks/teaching.py --data DIR --out runs/teaching [--model default] [--night nuimages/night]
                                  [--kinds random picked dabs] [--seeds 0 1 2] [--set KEY=VALUE]...

`random` teaches whole masks of frames drawn by the seed, and `picked` of those that `segment --pick` chooses. `dabs`
marks only 20 small discs on the model's errors in each random frame. Scores are mIoU in CamVid's eleven classes.
The taught models have seen night labels, and are for this measurement only.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scorecard import DAY_SETS, eleven_class_miou

import nightseg
from nightseg.data.classes import IGNORE
from nightseg.data.dataset import Dataset
from nightseg.data.layouts import open_dataset
from nightseg.predict.picking import Picker
from nightseg.predict.segmenter import Segmenter

FRAMES, DABS, DAB_RADIUS = 6, 20, 0.008


def picked_frames(model: Segmenter, night: Dataset, among: list[int]) -> list[int]:
    picker: Picker[int] = Picker(FRAMES)
    for index in among:
        picker.offer(index, model.segment(night.frames[index].picture))
    return [index for index, _ in picker.picked()]


def dabbed(truth: np.ndarray, answer: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As a person would: the right class, inside errors that are large enough to notice."""
    radius = round(DAB_RADIUS * truth.shape[1])
    errors = cv2.erode(((truth != answer) & (truth != IGNORE)).astype(np.uint8), np.ones((5, 5), np.uint8))
    marked = np.full_like(truth, IGNORE)
    for row, column in random.permutation(np.argwhere(errors))[:DABS]:
        disc = cv2.circle(np.zeros_like(truth), (column, row), radius, 1, -1).astype(bool)
        marked[disc & (truth == truth[row, column])] = truth[row, column]
    return marked


def write_labels(folder: Path, night: Dataset, indices: list[int], dab_for: Segmenter | None, seed: int) -> Path:
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "classes.txt").write_text("\n".join(night.classes.names))
    for index in indices:
        picture, mask = night.frames[index].picture, night.label(index)[0]
        if dab_for:
            mask = dabbed(mask, dab_for.segment(picture).mask, np.random.default_rng([seed, index]))
        shutil.copy(picture, folder / "images")
        Image.fromarray(mask).save(folder / "masks" / f"{picture.stem}.png")
    return folder


def trial(arguments: argparse.Namespace, kind: str, seed: int) -> np.ndarray:
    """Before and after: on the night set's frames that no kind teaches from, then on each day set."""
    model, night = nightseg.load(arguments.model, runtime="pytorch"), open_dataset(arguments.data / arguments.night)
    order = np.random.default_rng(seed).permutation(len(night)).tolist()
    # To compare with picked frames, both kinds choose from one half and are scored on the other.
    pool = len(order) // 2 if "picked" in arguments.kinds else FRAMES
    taught = picked_frames(model, night, order[:pool]) if kind == "picked" else order[:FRAMES]
    out = arguments.out / f"{Path(arguments.model).name}-{kind}.{seed}"
    shutil.rmtree(out, ignore_errors=True)
    labels = write_labels(out / "labels", night, taught, model if kind == "dabs" else None, seed)
    started = time.monotonic()
    nightseg.teach(arguments.model, labels, out / "run", seed=seed, settings=arguments.set, report=False)
    seconds, result = time.monotonic() - started, nightseg.load(out / "run", runtime="pytorch")
    signals = [(night, order[pool:]), *((open_dataset(arguments.data / name), None) for name in DAY_SETS)]
    scores = np.array([[eleven_class_miou(one, *signal) for signal in signals] for one in (model, result)])
    held_out = json.loads((out / "run/metrics.json").read_text())["held_out"]
    reported = held_out["after"] - held_out["before"]
    print(f"{kind}.{seed}: {describe(scores)}; {seconds:.0f} s; it reported {reported:+.1f}")
    return scores


def describe(scores: np.ndarray) -> str:
    names = ("night", *DAY_SETS)
    return ", ".join(f"{name} {a:.1f} {b - a:+.1f}" for name, a, b in zip(names, *scores, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="default")
    parser.add_argument("--night", default="nuimages/night")
    parser.add_argument("--kinds", nargs="+", choices=("random", "picked", "dabs"), default=["random"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append")
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        scores = [trial(arguments, kind, seed) for seed in arguments.seeds]
        print(f"{kind}, mean: {describe(np.mean(scores, 0))}", flush=True)


if __name__ == "__main__":
    main()
