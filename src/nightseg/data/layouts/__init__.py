"""Recognising a data set from its folder.

A layout is a function from a folder to its splits, each a function that opens it; empty if the folder is not its kind.
"""

from pathlib import Path

from nightseg.data.dataset import Dataset
from nightseg.data.layouts import camvid, cityscapes, classification, folders, shapes
from nightseg.data.layouts.pairing import Splits
from nightseg.data.masks import MAX_CLASSES
from nightseg.errors import NightsegError, unknown
from nightseg.files import PathLike, subfolders

_LAYOUTS = (
    folders.ultralytics,
    folders.plain,
    folders.comma10k,
    folders.voc,
    folders.roboflow,
    cityscapes.cityscapes,
    cityscapes.nightcity,
    cityscapes.bdd100k,
    camvid.indexed,
    camvid.coloured,
    shapes.coco,
    shapes.labelme,
    classification.aloi,
)
# The split that each purpose takes when the user names none, best first. "" is a data set without splits.
_PREFERRED = {
    "train": ("train", "training", "", "default"),
    "val": ("night/val", "val", "valid", "validation", "test_night", "night", "test", "", "default"),
}


def open_dataset(data: PathLike, purpose: str = "val") -> Dataset:
    """Open the split for `purpose` ("train" or "val"), or the one named as in `folder:test`."""
    path, split, splits = _find(data)
    if split is None:
        fitting = [name for name in _PREFERRED[purpose] if name in splits] or list(splits)[: len(splits) == 1]
        if not fitting:
            raise NightsegError(
                f"{path} has the splits {', '.join(splits)}. Name one, as in {path}:{next(iter(splits))}"
            )
        split = fitting[0]
    return _open(path, split, splits)


def open_splits(data: PathLike) -> list[Dataset]:
    path, split, splits = _find(data)
    return [_open(path, name, splits) for name in (splits if split is None else [split])]


def own_validation(data: PathLike) -> Dataset | None:
    """The validation split that goes with a data set's training split."""
    path, split, splits = _find(data)
    name = next((name for name in ("val", "valid", "validation") if name in splits), None)
    return _open(path, name, splits) if name and split in (None, "train") and len(splits) > 1 else None


def _find(data: PathLike) -> tuple[Path, str | None, Splits]:
    path, split = Path(data), None
    before, _, after = str(data).rpartition(":")
    if not path.exists() and before and Path(before).exists():
        path, split = Path(before), after
    if not path.exists():
        raise NightsegError(f"{path} does not exist. Give the folder of a labelled data set.")
    splits = _recognise(path)
    if not splits:
        raise NightsegError(
            f"{path} is not a data set in a known layout. The simplest is a folder with images/, masks/ (PNGs of "
            "class indices, named like the images) and classes.txt (one name a line)."
        )
    if split is not None and split not in splits:
        raise unknown("split", split, splits)
    return path, split, splits


def _recognise(path: Path) -> Splits:
    if splits := _directly(path):
        return splits
    children = subfolders(path)
    if len(children) == 1 and (splits := _recognise(children[0])):  # the folder that an archive unpacks to
        return splits
    # One data set in each subfolder, such as train/ and val/.
    splits = {child.name: inner[""] for child in children[:50] if "" in (inner := _directly(child))}
    return splits or classification.image_folder(path)


def _directly(path: Path) -> Splits:
    return next((splits for layout in _LAYOUTS if (splits := layout(path))), {})


def _open(path: Path, split: str, splits: Splits) -> Dataset:
    dataset = splits[split]()
    dataset.name = f"{path}:{split}" if split and len(splits) > 1 else str(path)
    dataset.split, dataset.splits = split, tuple(splits)
    if not dataset.frames and not dataset.faults:
        dataset.faults.append(f"{dataset.name} holds no labelled pictures.")
    if len(dataset.classes) > MAX_CLASSES and not dataset.classifies:
        raise NightsegError(f"{dataset.name} has {len(dataset.classes)} classes, and the limit is {MAX_CLASSES}.")
    return dataset
