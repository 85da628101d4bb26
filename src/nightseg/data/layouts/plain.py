"""A folder of pictures, a folder of masks and a class list, and the layouts that are nearly that."""

from functools import partial
from itertools import islice
from pathlib import Path

from nightseg.data.classes import CITYSCAPES, CITYSCAPES_IDS, Classes, Encoding
from nightseg.data.dataset import Dataset
from nightseg.data.layouts.class_lists import class_list_files, find_class_list, require_class_list, same_classes
from nightseg.data.layouts.label_studio import holds_regions
from nightseg.data.layouts.pairing import (
    SPLIT_NAMES,
    Splits,
    child,
    keyed,
    paired,
    resolve_binary,
    sample_masks,
    values_in,
)
from nightseg.data.masks import CITYSCAPES_LABEL_IDS, StoredMask, decode
from nightseg.data.pictures import is_picture
from nightseg.errors import NightsegError
from nightseg.files import subfolders, walk

_PICTURE_FOLDERS = ("images", "imgs", "image", "img", "img_dir")
_MASK_FOLDERS = ("masks", "mask", "labels", "label", "annotations", "ann_dir", "gt")
_MASK_ENDINGS = ("_mask", "_label", "_seg", "_gt")
_COMMA10K = Classes.named(
    ["road", "lane markings", "undrivable", "movable", "own car"],
    [(64, 32, 32), (255, 0, 0), (128, 128, 96), (0, 255, 102), (204, 0, 255)],
)


def plain(root: Path) -> Splits:
    """images/, masks/ and classes.txt, with or without train/ and val/ inside the first two."""
    images, masks = child(root, "images", "imgs"), child(root, "masks")
    return _splits(root, images, masks) if images and masks and not holds_regions(masks) else {}


def with_other_folder_names(root: Path) -> Splits:
    """The same under names that other layouts use too, such as labels/. It takes a class list to tell."""
    images = child(root, *_PICTURE_FOLDERS)
    folders = [folder for name in _MASK_FOLDERS if images and (folder := child(root, name))]
    masks = [folder for folder in folders if any(map(is_picture, islice(walk(folder), 100)))]
    return _splits(root, images, masks[0]) if images and len(masks) == 1 and find_class_list(root) else {}


def _splits(root: Path, images: Path, masks: Path) -> Splits:
    def open_split(split: str) -> Dataset:
        own, pictures = require_class_list(root, in_parent=True), keyed(images / split)
        stems = {key for key, _ in pictures}
        labels = [(key if key in stems else _without_ending(key), path) for key, path in keyed(masks / split)]
        dataset = own.paired("plain", pictures, labels)
        all_masks = list(filter(is_picture, walk(masks)))
        if not own.numbered and _holds_label_ids(dataset, all_masks):
            dataset.layout, dataset.encoding = "plain (labelIds)", CITYSCAPES_LABEL_IDS
            dataset.notes.append(
                "The masks hold Cityscapes label ids, not indices, so 7 is read as road and 26 as car."
            )
        return resolve_binary(dataset, all_masks)

    names = [folder.name for folder in subfolders(images)]
    split = names and all(name in SPLIT_NAMES for name in names) and not any(map(is_picture, images.iterdir()))
    return {name: partial(open_split, name) for name in (names if split else [""]) if (masks / name).is_dir()}


def _without_ending(key: str) -> str:
    return next((key.removesuffix(ending) for ending in _MASK_ENDINGS if key.endswith(ending)), key)


def _holds_label_ids(dataset: Dataset, masks: list[Path]) -> bool:
    """Cityscapes' classes, and most masks with ids that are no train id. 19 alone is often a void."""
    if len(dataset.classes) != len(CITYSCAPES) or not same_classes(dataset.classes, CITYSCAPES):
        return False
    try:
        found = [values_in(mask) for mask in sample_masks(masks)]
    except NightsegError:  # colour masks
        return False
    only_ids = {label for label in CITYSCAPES_IDS if label > len(CITYSCAPES)}
    valid = all(values <= CITYSCAPES_LABEL_IDS.values.keys() for values in found)
    return valid and 2 * sum(bool(values & only_ids) for values in found) > len(found)


def comma10k(root: Path) -> Splits:
    """imgs/ and masks/, with masks in its five colours."""
    images, masks, encoding = child(root, "imgs"), child(root, "masks"), Encoding.of_colours(_COMMA10K)
    if not images or not masks or class_list_files(root):
        return {}

    def has_its_colours(mask: StoredMask) -> bool:
        try:
            decode(mask, Encoding({}, encoding.colours))
        except NightsegError:
            return False
        return True

    labels = keyed(masks)
    if not any(map(has_its_colours, sample_masks([path for _, path in labels]))):
        return {}
    return {"": lambda: paired("comma10k", _COMMA10K, keyed(images), labels, encoding)}


def roboflow(root: Path) -> Splits:
    """One split of a Roboflow mask export: _classes.csv, and STEM_mask.png beside STEM.jpg."""

    def open_split() -> Dataset:
        pictures, masks = [entry for entry in keyed(root) if not entry[0].endswith("_mask")], keyed(root, "_mask")
        dataset = require_class_list(root).paired("Roboflow", pictures, masks)
        return resolve_binary(dataset, (path for _, path in masks))

    return {"": open_split} if child(root, "_classes.csv") else {}
