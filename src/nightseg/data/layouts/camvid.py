"""CamVid in its two published forms, both read as the usual eleven classes, and CVAT's export in its layout."""

from functools import partial
from pathlib import Path

from nightseg.data.classes import CAMVID, IGNORE, Colour, Encoding
from nightseg.data.dataset import Dataset
from nightseg.data.layouts.class_lists import ClassList, find_class_list, same_classes
from nightseg.data.layouts.pairing import Splits, child, keyed, paired
from nightseg.files import subfolders

# The colours of the 32 original classes that make up each of the eleven.
_MEMBERS: tuple[tuple[Colour, ...], ...] = (
    ((128, 128, 128),),
    ((128, 0, 0), (64, 192, 0), (0, 128, 64), (64, 0, 64), (192, 0, 128)),
    ((192, 192, 128), (0, 0, 64)),
    ((128, 64, 128), (128, 0, 192), (192, 0, 64)),
    ((0, 0, 192), (64, 192, 128), (128, 128, 192)),
    ((128, 128, 0), (192, 192, 0)),
    ((192, 128, 128), (128, 128, 64), (0, 64, 64)),
    ((64, 64, 128),),
    ((64, 0, 128), (64, 128, 192), (192, 128, 192), (192, 64, 128), (128, 64, 64)),
    ((64, 64, 0), (192, 128, 64), (64, 0, 192), (64, 128, 64)),
    ((0, 128, 192), (192, 0, 192)),
)
_COLOURS = {(0, 0, 0): IGNORE} | {colour: index for index, members in enumerate(_MEMBERS) for colour in members}
_INDICES = Encoding.of_indices(len(CAMVID), ignored=(11, IGNORE))
_DUSK_DRIVE = "0001TP"


def indexed(root: Path) -> Splits:
    """SegNet's form: train/ beside trainannot/, with 11 for void."""

    def open_split(split: str) -> Dataset:
        pictures, masks, own = keyed(root / split), keyed(root / f"{split}annot"), find_class_list(root)
        if own and _has_original_classes(own):
            dataset = paired("CamVid (colours)", CAMVID, pictures, masks, Encoding(_INDICES.values, _COLOURS))
        elif own and (own.encoding.colours or not same_classes(own.classes, CAMVID)):
            dataset = own.paired("CamVid (own classes)", pictures, masks, grey_may_be_colour=own.from_cvat)
        else:
            dataset = paired("CamVid (indices)", CAMVID, pictures, masks, _INDICES)
        dataset.class_list = own.path if own else None
        dusk = sum(frame.picture.name.startswith(_DUSK_DRIVE) for frame in dataset.frames)
        if dusk and split == "train":
            dataset.notes.append(f"CamVid's standard training split includes {dusk} dusk frames ({_DUSK_DRIVE}).")
        return dataset

    names = [folder.name.removesuffix("annot") for folder in subfolders(root) if folder.name.endswith("annot")]
    return {name: partial(open_split, name) for name in names if name and (root / name).is_dir()}


def _has_original_classes(own: ClassList) -> bool:
    return (own.encoding.colours or {}).keys() | {(0, 0, 0)} == _COLOURS.keys()


def coloured(root: Path) -> Splits:
    """The original form. It has no lists, so the standard splits are rebuilt from the frames' names."""
    images, labels = child(root, "701_StillsRaw_full"), child(root, "LabeledApproved_full")
    if not images or not labels:
        return {}

    def open_split(split: str) -> Dataset:
        sides = ([entry for entry in side if _split_of(entry[0]) == split] for side in (pictures, keyed(labels, "_L")))
        own = find_class_list(root)
        if own and own.encoding.colours and not _has_original_classes(own):
            return own.paired("CamVid (own classes)", next(sides), next(sides), grey_may_be_colour=True)
        dataset = paired("CamVid (colours)", CAMVID, next(sides), next(sides), Encoding({}, _COLOURS, True))
        dataset.class_list = own.path if own and own.encoding.colours else None
        return dataset

    pictures = keyed(images)
    return {split: partial(open_split, split) for split in dict.fromkeys(_split_of(key) for key, _ in pictures)}


def _split_of(stem: str) -> str:
    drive, _, frame = stem.partition("_")
    number = int(frame) if frame.isdecimal() else 0
    if drive == "Seq05VD" or (drive == _DUSK_DRIVE and number >= 8550):
        return "test"
    return "val" if drive == "0016E5" and 7959 <= number <= 8159 else "train"
