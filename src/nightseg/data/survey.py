"""Reading a whole data set once, to find its faults, class balance and brightness."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nightseg.data.dataset import Dataset
from nightseg.data.masks import count_values
from nightseg.data.pictures import brightness, is_grey, read_picture
from nightseg.errors import NightsegError
from nightseg.parallel import threaded
from nightseg.progress import track


@dataclass(frozen=True)
class Survey:
    """What `check` found in one split of a data set."""

    dataset: Dataset
    """It has the `name`, `layout` and `classes`."""
    pixels: np.ndarray
    """Frames × classes: how many pixels each class has in each frame."""
    brightness: np.ndarray
    """Each frame's mean, from 0 to 1."""
    grey_frames: int
    """How many frames have no colour."""
    faults: list[str]
    """What would stop a run."""
    notes: list[str]
    """Decisions that were taken, such as leaving a frame out."""


def survey(dataset: Dataset, keep: Callable[[int, np.ndarray, np.ndarray], object] | None = None) -> Survey:
    """`keep(index, picture, mask)` gets each sound frame, so that training need not decode it again."""
    count = len(dataset.classes)
    pixels, levels = np.zeros((len(dataset), count), np.int32), np.full(len(dataset), np.nan)
    grey, strays = np.zeros(len(dataset), bool), np.zeros(len(dataset), np.int64)

    def inspect(index: int) -> list[str]:
        faults, picture = [], None
        try:
            picture = read_picture(dataset.frames[index].picture)
        except NightsegError as error:
            faults.append(str(error))
        try:
            mask, strays[index] = dataset.label(index, None if picture is None else (len(picture), picture.shape[1]))
        except NightsegError as error:
            faults.append(str(error))
        if faults or picture is None:
            return list(dict.fromkeys(faults))
        pixels[index] = (np.bincount(mask[0], minlength=count) if dataset.classifies else count_values(mask))[:count]
        levels[index], grey[index] = brightness(picture), is_grey(picture)
        if keep:
            keep(index, picture, mask)
        return []

    found = track(threaded(inspect, range(len(dataset))), f"Checking {dataset.name}", len(dataset))
    faults = [*dataset.faults, *(fault for frame in found for fault in frame)]
    notes = list(dataset.notes)
    if strays.any():
        worst = dataset.frames[int(strays.argmax())].label
        notes.append(
            f"{strays.sum():,} stray pixels match no class colour and are ignored, {strays.max():,} in {worst}."
        )
    present = pixels.sum(0, dtype=np.int64) > 0
    whole = not dataset.partial
    if count < 2 and whole:
        faults.append(f"{dataset.name} has one class, and needs at least two. List the background first.")
    elif not faults and not present.any():
        faults.append(f"No pixel of {dataset.name} is labelled: every mask is all 255 (ignore).")
    elif not faults and whole and present.sum() == 1:
        faults.append(
            f"Every labelled pixel of {dataset.name} is '{dataset.classes.names[present.argmax()]}'. "
            "Check that the masks hold class indices, and that 255 is meant as ignore."
        )
    elif not faults and whole and not present.all():
        absent = [name for name, found in zip(dataset.classes.names, present, strict=True) if not found]
        notes.append(f"No labelled pixel of: {', '.join(absent)}.")
    return Survey(dataset, pixels, levels, int(grey.sum()), faults, notes)
