"""The figures that the bundled models are judged by.

    python benchmarks/scorecard.py MODEL... --data DIR [--signals bdd/night ...] [--json FILE]

DIR holds bdd/, nuimages/, camvid/ and mfnet/. The labels of bdd/night and nuimages/night are model-labelled.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import nightseg
from nightseg.data.classes import CAMVID_NAMES, meaning
from nightseg.data.dataset import Dataset
from nightseg.data.layouts import open_dataset
from nightseg.data.matching import INTO_CAMVID
from nightseg.evaluation.metrics import Score
from nightseg.evaluation.scoring import score
from nightseg.predict.segmenter import Segmenter

EGO = "ego vehicle"
DARKENED = "bdd/night, darkened"
DAY_SETS = ("bdd/day", "camvid/day")
SIGNALS = ["bdd/night", "nuimages/night", "mfnet/night", "bdd/day", "camvid/day", "camvid/dusk", DARKENED]


def darken(index: int, pixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A third of each level, rounded to 8 bits again."""
    return (pixels / 3).round().astype(np.uint8)


def in_camvid_classes(found: Score) -> float:
    """The mIoU once both sides are merged into CamVid's eleven. Labelled bonnet is left out."""
    keys = [INTO_CAMVID.get(meaning(name), meaning(name)) for name in found.classes] + [None]
    members = np.array([[key == meaning(name) for key in keys] for name in CAMVID_NAMES], float)
    rows = members @ found.confusion
    merged, labelled = rows @ members.T, rows.sum(1)
    iou = merged.diagonal() / np.maximum(labelled + merged.sum(0) - merged.diagonal(), 1)
    return float(100 * iou[labelled > 0].mean())


def eleven_class_miou(model: Segmenter, dataset: Dataset, indices: list[int] | None = None) -> float:
    """As `nightseg evaluate --classes camvid` gives it."""
    return score(model.with_classes("camvid"), dataset, indices=indices).score.miou


def figures(model: Segmenter, dataset: Dataset, darkened: bool) -> dict:
    # MFNet's `car` is any vehicle with four wheels.
    renames = {"car": ["car", "truck", "bus"]} if "car_stop" in dataset.classes.names else None
    found = score(model, dataset, renames, alter=darken if darkened else None).score
    record = {"iou": {name: iou for name, iou in found.iou.items() if iou is not None}}
    if found.unscored and len(found.classes) < 5:  # MFNet shares only a few classes
        return record | record["iou"]
    record |= {"miou": found.miou, "boundary": found.boundary_miou}
    hits, labelled, painted = (dict(zip(found.classes, row.tolist(), strict=True)) for row in found.frames.sum(0))
    if len(found.classes) > len(CAMVID_NAMES):
        record["miou, 11"] = in_camvid_classes(found)
        record |= {f"{name} area": 100 * painted[name] / labelled[name] for name in ("pole", "traffic sign")}
    if EGO in found.classes:
        record["bonnet found"] = 100 * hits[EGO] / labelled[EGO]
    elif EGO in model.classes:  # the only class of the model's that these data lack
        record["called bonnet"] = 100 * found.confusion[:, -1].sum() / found.confusion.sum()
    return record


def scorecard(model: str | Path, data: Path, signals: list[str]) -> dict[str, dict]:
    loaded = nightseg.load(model, runtime="pytorch")
    return {name: figures(loaded, open_dataset(data / name.partition(",")[0]), name == DARKENED) for name in signals}


def describe(card: dict[str, dict], by_class: bool = True) -> str:
    lines = []
    for signal, record in card.items():
        cells = [f"{name} {value:.1f}" for name, value in record.items() if name != "iou"]
        lines.append(f"  {signal}: {'; '.join(cells)}")
        if by_class:
            lines.append("    " + ", ".join(f"{name} {iou:.0f}" for name, iou in record["iou"].items()))
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--signals", nargs="+", default=SIGNALS)
    parser.add_argument("--json", type=Path)
    arguments, cards = parser.parse_args(), {}
    for model in arguments.models:
        cards[model] = scorecard(model, arguments.data, arguments.signals)
        print(model, describe(cards[model]), sep="\n", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(cards, indent=1))


if __name__ == "__main__":
    main()
