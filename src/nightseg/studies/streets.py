"""The day-to-night tasks of the two street-scene studies, at each scale."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import cv2

from nightseg.data.dataset import Size, evenly_spaced
from nightseg.data.footage import read_footage
from nightseg.data.layouts import open_dataset
from nightseg.data.masks import write_mask
from nightseg.data.pictures import resize_frame, to_bytes, write_picture
from nightseg.errors import NightsegError
from nightseg.evaluation.scoring import score
from nightseg.predict.segmenter import Segmenter
from nightseg.studies.grid import Grid

# The night scale's working size, and the size at which it scores.
NIGHT_SIZE, _NIGHT_TEST_SIZE = (144, 256), (288, 512)
_NIGHT_TARGET_FRAMES = 250  # a run of 250 steps draws no more
NIGHT_DATA = (
    "It trains on bdd/train, whose masks are model-labelled like those of both night sets, and scores at 512×288."
)


@dataclass(frozen=True)
class Task:
    """Labelled day frames, test sets by name, and unlabelled target frames. The test `dark` is shown by class."""

    name: str
    train: Path
    tests: Mapping[str, Path]
    dark: str
    target: Path
    titles: Mapping[str, str] = field(default_factory=dict)

    def scores(self, model: Segmenter) -> dict[str, Any]:
        """The mIoU on each test, and under "iou" each class's IoU on the dark one."""
        results = {name: score(model, open_dataset(path)).score for name, path in self.tests.items()}
        return {name: result.miou for name, result in results.items()} | {"iou": results[self.dark].iou}

    def title(self, test: str) -> str:
        return self.titles.get(test, f"{self.name} {test}")


def street_tasks(grid: Grid, published_source: str) -> list[Task]:
    """`published_source` names the data set that the paper trains on."""
    if grid.scale == "night":
        return [_night_task(grid)]
    if grid.scale == "paper":
        source, night = grid.dataset(published_source), grid.dataset("nighttime-driving")
        # Ju adapts to the very pictures that are scored, without their labels.
        target = open_dataset(night).frames[0].picture.parent
        return [Task(published_source, source, {"day": source, "night": night}, "night", target)]
    camvid = grid.dataset("camvid", "train", "day", "dusk", "dusk-unlabelled")
    train, day, dusk = (
        _shrunk(grid, camvid / part, (96, 128), most=8) if grid.scale == "smoke" else camvid / part
        for part in ("train", "day", "dusk")
    )
    tasks = [Task("camvid", train, {"day": day, "dusk": dusk}, "dusk", camvid / "dusk-unlabelled")]
    if grid.scale == "small":
        mfnet = grid.dataset("mfnet", "train", "night", "night-unlabelled")
        tasks.append(Task("mfnet", mfnet / "train", {"night": mfnet / "night"}, "night", mfnet / "night-unlabelled"))
    return tasks


def street_seeds(grid: Grid, secondary: bool = False) -> range:
    """The seeds of a row. To keep the night scale short, a `secondary` row has only one there."""
    return range(grid.by_scale(smoke=1, small=3, night=1 if secondary else 2, paper=3))


def _night_task(grid: Grid) -> Task:
    """Frames are shrunk once, since decoding them at full size in every cell would add much to its time."""
    bdd, nuimages = grid.dataset("bdd", "train", "day", "night", "night-unlabelled"), grid.dataset("nuimages", "night")
    tests = {"day": bdd / "day", "night": bdd / "night", "other night": nuimages / "night"}
    return Task(
        "bdd",
        _shrunk(grid, bdd / "train", NIGHT_SIZE),
        {name: _shrunk(grid, folder, _NIGHT_TEST_SIZE) for name, folder in tests.items()},
        "night",
        grid.prepared("bdd-night-unlabelled", partial(_write_target, bdd / "night-unlabelled")),
        {"night": "bdd night (model-labelled)", "other night": "nuimages night (model-labelled)"},
    )


def _shrunk(grid: Grid, source: Path, size: Size, most: int | None = None) -> Path:
    """A copy of a labelled folder at `size`, with all of its frames or `most` of them."""

    def write(folder: Path) -> None:
        dataset = open_dataset(source)
        dataset.raise_faults()
        for part in ("images", "masks"):
            (folder / part).mkdir()
        (folder / "classes.txt").write_text("\n".join(dataset.classes.names), encoding="utf-8")
        for index in evenly_spaced(len(dataset), most or len(dataset)):
            pixels, mask = dataset.load(index)
            mask = cv2.resize(mask, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            write_picture(folder / "images" / f"{index}.png", to_bytes(resize_frame(pixels, size)))
            write_mask(folder / "masks" / f"{index}.png", mask, dataset.classes)

    return grid.prepared(f"{source.parent.name}-{source.name}", write)


def _write_target(source: Path, folder: Path) -> None:
    for index, pixels in enumerate(read_footage(source, _NIGHT_TARGET_FRAMES)):
        write_picture(folder / f"{index}.png", to_bytes(resize_frame(pixels, NIGHT_SIZE)))
    if not any(folder.iterdir()):
        raise NightsegError(f"{source} has no pictures. Put unlabelled night frames there.")
