"""Layouts with one class for each picture: ImageNet's, CODaN's and ALOI's."""

import re
from collections import defaultdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nightseg.data.classes import Classes
from nightseg.data.dataset import Dataset, Frame
from nightseg.data.layouts.pairing import SPLIT_NAMES, Splits
from nightseg.data.pictures import is_picture, opened
from nightseg.errors import NightsegError
from nightseg.files import subfolders, walk

_CODAN = ["Bicycle", "Car", "Motorbike", "Bus", "Boat", "Cat", "Dog", "Bottle", "Cup", "Chair"]
# Folders with these names are a segmentation set in an unknown layout, not classes.
_NOT_CLASSES = re.compile(
    r"im(a?ge?)s?(_\w+)?|.*(masks?|labels?|annot(ations?)?|overlays)|gt([^a-z].*|fine|coarse)?|ground.?truths?"
    r"|leftImg8bit|(sem(antics?)?|seg(mentations?|s)?)([_ -].*)?|training|testing|validation",
    re.IGNORECASE,
)
_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".npy", ".npz", ".mat")
_MAX_MASK_VALUES = 40
_ALOI_NAME = re.compile(r"(\d+)_(l[1-8]c[1-3]|i\d{3}|r\d{1,3}|[clr])")


def image_folder(root: Path) -> Splits:
    """train/CLASS/picture, beside val/ or CODaN's test_day/ and test_night/; or CLASS/picture alone."""
    top = root / "data" if (root / "data" / "train").is_dir() else root
    splits = [folder for folder in subfolders(top) if folder.name in SPLIT_NAMES or folder.name.startswith("test_")]
    names = list(dict.fromkeys(folder.name for split in splits or [top] for folder in subfolders(split)))
    if len(names) < 2 or any(_NOT_CLASSES.fullmatch(name) for name in names):
        return {}
    if not any(is_picture(path) for split in splits or [top] for path in split.glob("*/*")):
        return {}
    if _holds_pixel_labels([folder for split in splits or [top] for folder in subfolders(split)[:20]]):
        return {}
    codan = sorted(names) == sorted(_CODAN)
    classes = Classes.named(_CODAN if codan else names)

    def open_split(folder: Path) -> Dataset:
        frames = [
            Frame(path, index)
            for index, name in enumerate(classes.names)
            for path in walk(folder / name)
            if is_picture(path)
        ]
        return Dataset("CODaN" if codan else "image folder", classes, frames)

    return {split.name: partial(open_split, split) for split in splits} or {"": partial(open_split, top)}


def _holds_pixel_labels(class_folders: list[Path]) -> bool:
    """Whether would-be class folders hold label files, or masks beside the pictures that they could belong to."""
    by_folder = defaultdict(list)
    for path in (path for folder in class_folders for path in walk(folder)):
        by_folder[path.parent].append(path)
    files = [path for paths in by_folder.values() for path in paths]
    stems = [path.stem for path in files if is_picture(path)]
    label_stems = {path.stem for path in files if path.suffix.lower() in _LABEL_SUFFIXES}
    if 4 * sum(stem in label_stems for stem in stems) > len(stems):
        return True
    # Neighbours, since a mask may lie next to its picture.
    chosen = [path for paths in list(by_folder.values())[:24] for path in islice(filter(is_picture, paths), 3)]
    samples = [sample for path in chosen if (sample := _sample(path))]
    masks = [mask for mask in samples if mask.is_flat and any(_could_label(mask, picture) for picture in samples)]
    return 6 * len(masks) >= len(samples) > 0  # one plain picture among many is no set of masks


class _Sample(NamedTuple):
    number: str
    size: tuple[int, int]
    mode: str
    # A few values in large areas, as in a mask.
    is_flat: bool


def _could_label(mask: _Sample, picture: _Sample) -> bool:
    unlike = not picture.is_flat or (picture.mode == "RGB" and mask.mode != "RGB")
    return unlike and (mask.size == picture.size or mask.number == picture.number)


def _sample(path: Path) -> _Sample | None:
    try:
        with opened(path) as image:
            number, flat = re.sub(r"\D", "", path.stem) or path.stem, False
            if image.format not in ("JPEG", "MPO") and (
                image.mode.startswith("I") or image.getcolors(_MAX_MASK_VALUES)
            ):
                pixels = np.atleast_3d(np.asarray(image))
                changes = (pixels[:, 1:] != pixels[:, :-1]).any(2)
                if (pixels == pixels[:1, :1]).all():
                    return None  # a blank could be either
                lone = changes[:, 1:] & changes[:, :-1]  # noise and soft edges have these, and masks have few
                indices = pixels.shape[2] == 1 and pixels.max() < _MAX_MASK_VALUES
                flat = bool(changes.sum() <= 0.25 * changes.size and (indices or lone.sum() <= 0.25 * changes.sum()))
            return _Sample(number, image.size, image.mode, flat)
    except NightsegError:
        return None  # `survey` reports it


def aloi(root: Path) -> Splits:
    """Files named OBJECT_CONDITION.png; each object is a class."""
    near = [root, *subfolders(root)[:1], *subfolders(root / "png4")[:1]] if root.is_dir() else []
    samples = [list(islice(folder.glob("*.png"), 5)) for folder in near]
    if not any(paths and all(_ALOI_NAME.fullmatch(path.stem) for path in paths) for paths in samples):
        return {}

    def open_all() -> Dataset:
        found = [
            (match[1], path) for path in walk(root) if is_picture(path) and (match := _ALOI_NAME.fullmatch(path.stem))
        ]
        index = {name: position for position, name in enumerate(dict.fromkeys(name for name, _ in found))}
        return Dataset("ALOI", Classes.named(list(index)), [Frame(path, index[name]) for name, path in found])

    return {"": open_all}
