"""What the layouts share: finding folders, and pairing pictures with masks by name."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from nightseg.data.classes import IGNORE, Classes
from nightseg.data.dataset import Dataset, Frame
from nightseg.data.masks import Encoding, count_values, open_mask
from nightseg.data.pictures import is_picture
from nightseg.errors import NightsegError
from nightseg.files import walk

Splits = dict[str, Callable[[], Dataset]]
Keyed = Iterable[tuple[str, Path]]

SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "test")


def child(folder: Path, *names: str) -> Path | None:
    """The first of `names` in `folder`, in any letter case."""
    present = {entry.name.casefold(): entry for entry in folder.iterdir()} if folder.is_dir() else {}
    return next((present[name.casefold()] for name in names if name.casefold() in present), None)


def keyed(folder: Path, suffix: str = "", optional: Iterable[str] = ()) -> list[tuple[str, Path]]:
    """The pictures under `folder` whose stem ends in `suffix`, each under its relative path without that ending."""
    found = []
    for path in walk(folder):
        if is_picture(path) and path.stem.endswith(suffix):
            key = path.relative_to(folder).with_suffix("").as_posix().removesuffix(suffix)
            found.append((next((key.removesuffix(end) for end in optional if key.endswith(end)), key), path))
    return found


def fold(key: str) -> str:
    """macOS and Windows change a name's Unicode form and case."""
    return unicodedata.normalize("NFC", key).casefold()


def paired(layout: str, classes: Classes, pictures: Keyed, masks: Keyed, encoding: Encoding | None = None) -> Dataset:
    """Pair by key. A picture without exactly one mask of its own is a fault."""
    by_key: dict[str, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for side, files in enumerate((pictures, masks)):
        for key, path in files:
            by_key[fold(key)][side].append(path)
    frames, faults, spare = [], [], []
    for own_pictures, own_masks in by_key.values():
        if not own_pictures:
            spare += own_masks
        elif not own_masks:
            faults += [f"{picture} has no mask. Add one of the same name, or remove it." for picture in own_pictures]
        elif len(own_pictures) == len(own_masks) == 1:
            frames.append(Frame(own_pictures[0], own_masks[0]))
        elif exact := _pair_exactly(own_pictures, own_masks):
            frames += exact
        else:
            rivals = " and ".join(map(str, own_pictures if len(own_pictures) > 1 else own_masks))
            faults.append(f"{rivals} share a name, so pictures and masks cannot be paired. Rename one.")
    notes = [f"{len(spare)} masks have no picture and are not used, such as {spare[0]}."] if spare else []
    return Dataset(layout, classes, frames, encoding or Encoding.of_indices(len(classes)), faults, notes)


def _pair_exactly(pictures: list[Path], masks: list[Path]) -> list[Frame]:
    """For names that differ only in case."""
    by_stem = {mask.stem: mask for mask in masks}
    if len(by_stem) < len(masks) or sorted(by_stem) != sorted(picture.stem for picture in pictures):
        return []
    return [Frame(picture, by_stem[picture.stem]) for picture in pictures]


def resolve_binary(dataset: Dataset, all_masks: Iterable[Path]) -> Dataset:
    """With two classes and masks of only 0 and 255 in every split, 255 is the second class rather than ignore."""
    if len(dataset.classes) != 2:
        return dataset
    seen: set[int] = set()
    for path in all_masks:
        try:
            seen.update(np.flatnonzero(count_values(open_mask(path).values())).tolist())
        except NightsegError:
            continue  # the survey names it
        if seen - {0, IGNORE}:
            return dataset
    if IGNORE in seen:
        dataset.encoding = replace(dataset.encoding, values={0: 0, IGNORE: 1})
        dataset.notes.append(f"The masks hold only 0 and 255, so 255 is read as '{dataset.classes.names[1]}'.")
    return dataset
