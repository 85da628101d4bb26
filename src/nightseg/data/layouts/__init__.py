"""Recognising a data set from its folder.

A layout is a function from a folder to its splits, each a function that opens it; empty if the folder is not its kind.
It answers only on evidence, since a wrong guess would train on wrong labels.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from nightseg.data.dataset import Dataset
from nightseg.data.layouts import (
    camvid,
    cityscapes,
    classification,
    coco,
    cvat,
    label_studio,
    labelme,
    mapillary,
    plain,
    ultralytics,
    voc,
)
from nightseg.data.layouts.class_lists import check_against_class_list
from nightseg.data.layouts.pairing import Splits, holds_predictions, leave_out_wrong_sizes
from nightseg.data.layouts.unknown import unknown_layout
from nightseg.data.masks import MAX_CLASSES
from nightseg.data.stamps import is_unchanged, read_marker
from nightseg.errors import NightsegError, unknown
from nightseg.files import PathLike, subfolders, walk

_LAYOUTS = (
    ultralytics.ultralytics,
    plain.comma10k,
    plain.plain,
    voc.voc,
    plain.roboflow,
    cityscapes.cityscapes,
    cityscapes.nightcity,
    cityscapes.bdd100k,
    cityscapes.kitti,
    mapillary.mapillary,
    camvid.indexed,
    camvid.coloured,
    label_studio.label_studio,
    coco.coco,
    cvat.cvat,
    labelme.labelme,
    ultralytics.polygons_without_yaml,
    cityscapes.gta5,
    plain.with_other_folder_names,
    classification.aloi,
)
# The file that marks the pre-annotations of `segment` in each layout.
_PRE_ANNOTATIONS = {
    ultralytics.ultralytics: "data.yaml",
    label_studio.label_studio: "tasks.json",
    coco.coco: "annotations.json",
    cvat.cvat: "annotations.xml",
    labelme.labelme: "labels.txt",
}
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
    return _open(path, name, splits) if name and split in (None, "train", "training") and len(splits) > 1 else None


def _find(data: PathLike) -> tuple[Path, str | None, Splits]:
    path, split = Path(data), None
    before, _, after = str(data).rpartition(":")
    with _naming_unreadable_files():
        if not path.exists() and before and Path(before).exists():
            path, split = Path(before), after
        if not path.exists():
            raise NightsegError(f"{path} does not exist. Give the folder of a labelled data set.")
        splits = _recognise(path)
    if not splits:
        raise unknown_layout(path)
    if split is not None and split not in splits:
        raise unknown("split", split, splits)
    return path, split, splits


def _recognise(path: Path) -> Splits:
    if splits := _directly(path):
        return splits
    children = subfolders(path)
    if len(children) == 1:  # the folder that an archive unpacks to
        splits = _recognise(children[0])
    # One data set in each subfolder, such as train/ and val/.
    splits = splits or {child.name: inner[""] for child in children[:50] if "" in (inner := _directly(child))}
    return _held_to_class_list(path, splits or classification.image_folder(path))


def _directly(path: Path) -> Splits:
    return _held_to_class_list(path, next((splits for layout in _in_order(path) if (splits := layout(path))), {}))


def _in_order(path: Path) -> Sequence[Callable[[Path], Splits]]:
    """Among the results of `segment`, a tool's export counts first, then the pre-annotations, and the masks last."""
    if not (path.is_dir() and holds_predictions(path)):
        return _LAYOUTS
    written = [layout for layout, name in _PRE_ANNOTATIONS.items() if (path / name).is_file()]
    last = [*written, plain.plain, plain.with_other_folder_names]
    return [*(layout for layout in _LAYOUTS if layout not in last), *last]


def _held_to_class_list(folder: Path, splits: Splits) -> Splits:
    def open_split(opener: Callable[[], Dataset]) -> Dataset:
        dataset = check_against_class_list(opener(), folder)
        dataset.faults += _unread_corrections(dataset, folder / "masks")
        return dataset

    return {name: partial(open_split, opener) for name, opener in splits.items()}


def _unread_corrections(dataset: Dataset, masks: Path) -> list[str]:
    """`segment` writes masks beside its pre-annotations, and an edit to one of those would count for nothing."""
    if "masks" not in read_marker(masks.parent) or any(isinstance(frame.label, Path) for frame in dataset.frames):
        return []
    return [
        f"{path} was changed, but the labels here are the {dataset.layout} shapes. Correct those, and delete the mask."
        for path in walk(masks)
        if not is_unchanged(path)
    ]


@contextmanager
def _naming_unreadable_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NightsegError(f"Cannot use {str(error.filename or 'a file')[:300]}: {error.strerror}.") from None


def _open(path: Path, split: str, splits: Splits) -> Dataset:
    with _naming_unreadable_files():
        dataset = splits[split]()
    dataset.name = f"{path}:{split}" if split and len(splits) > 1 else str(path)
    dataset.split, dataset.splits = split, tuple(splits)
    if not dataset.frames and not dataset.faults:
        dataset.faults.append(f"{dataset.name} holds no labelled pictures.")
    if len(dataset.classes) > MAX_CLASSES and not dataset.classifies:
        raise NightsegError(f"{dataset.name} has {len(dataset.classes)} classes, and the limit is {MAX_CLASSES}.")
    leave_out_wrong_sizes(dataset)
    return dataset
