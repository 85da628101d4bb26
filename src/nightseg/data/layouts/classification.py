"""Layouts with one class for each picture: ImageNet's, CODaN's and ALOI's."""

import re
from functools import partial
from itertools import islice
from pathlib import Path

from nightseg.data.classes import Classes
from nightseg.data.dataset import Dataset, Frame
from nightseg.data.layouts.pairing import SPLIT_NAMES, Splits
from nightseg.data.pictures import is_picture
from nightseg.files import subfolders, walk

_CODAN = ["Bicycle", "Car", "Motorbike", "Bus", "Boat", "Cat", "Dog", "Bottle", "Cup", "Chair"]
# Folders with these names are a segmentation set gone wrong, not classes.
_NOT_CLASSES = re.compile(r"im(a?ge?)s?|.*(masks?|labels?|annot(ations?)?|overlays)|gt.*|leftImg8bit", re.IGNORECASE)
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
