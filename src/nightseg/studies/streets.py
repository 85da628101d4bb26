"""The day-to-night tasks of the two street-scene studies, at each scale."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from nightseg.data.dataset import evenly_spaced
from nightseg.data.layouts import open_dataset
from nightseg.data.masks import write_mask
from nightseg.data.pictures import write_picture
from nightseg.evaluation.scoring import score
from nightseg.predict.segmenter import Segmenter
from nightseg.studies.grid import Grid


@dataclass(frozen=True)
class Task:
    """`tests` ends with the darkest."""

    name: str
    train: Path
    tests: Mapping[str, Path]
    footage: Path

    def scores(self, model: Segmenter) -> dict[str, Any]:
        results = {name: score(model, open_dataset(path)).score for name, path in self.tests.items()}
        return {name: result.miou for name, result in results.items()} | {"iou": list(results.values())[-1].iou}

    @property
    def dark(self) -> str:
        return list(self.tests)[-1]


def tasks(grid: Grid, published_source: str) -> list[Task]:
    if grid.scale == "paper":
        source, night = grid.dataset(published_source), grid.dataset("nighttime-driving")
        # Ju adapts to the very pictures that are scored, without their labels.
        footage = open_dataset(night).frames[0].picture.parent
        return [Task(published_source, source, {"day": source, "night": night}, footage)]
    camvid = grid.dataset("camvid", "train", "day", "dusk", "dusk-unlabelled")
    if grid.scale == "smoke":
        train, day, dusk = (
            grid.prepared(f"camvid-{part}", partial(_sample, camvid / part)) for part in ("train", "day", "dusk")
        )
        return [Task("camvid", train, {"day": day, "dusk": dusk}, camvid / "dusk-unlabelled")]
    mfnet = grid.dataset("mfnet", "train", "night", "night-unlabelled")
    return [
        Task("camvid", camvid / "train", {"day": camvid / "day", "dusk": camvid / "dusk"}, camvid / "dusk-unlabelled"),
        Task("mfnet", mfnet / "train", {"night": mfnet / "night"}, mfnet / "night-unlabelled"),
    ]


def _sample(source: Path, folder: Path) -> None:
    dataset = open_dataset(source)
    for part in ("images", "masks"):
        (folder / part).mkdir()
    (folder / "classes.txt").write_text("\n".join(dataset.classes.names), encoding="utf-8")
    for index in evenly_spaced(len(dataset), 8):
        pixels, mask = dataset.load(index)
        write_picture(folder / "images" / f"{index}.png", cv2.resize(pixels, (128, 96), interpolation=cv2.INTER_AREA))
        write_mask(
            folder / "masks" / f"{index}.png",
            cv2.resize(mask, (128, 96), interpolation=cv2.INTER_NEAREST_EXACT),
            dataset.classes,
        )
