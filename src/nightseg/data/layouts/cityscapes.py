"""The data sets that use Cityscapes' 19 classes. Their file names say whether masks hold ids or train ids."""

from functools import partial
from pathlib import Path

from nightseg.data.classes import CITYSCAPES, CITYSCAPES_IDS, IGNORE, Encoding, meaning
from nightseg.data.dataset import Dataset
from nightseg.data.layouts.class_lists import ClassList, find_class_list, same_classes
from nightseg.data.layouts.pairing import (
    SPLIT_NAMES,
    Keyed,
    Splits,
    child,
    keyed,
    paired,
    sample_masks,
    unpacked,
    values_in,
)
from nightseg.data.masks import CITYSCAPES_LABEL_IDS, StoredMask
from nightseg.files import subfolders

_TRAIN_IDS = Encoding.of_indices(len(CITYSCAPES))
_GTA5_IDS = Encoding({**CITYSCAPES_LABEL_IDS.values, 34: IGNORE})  # 34 is a licence plate
_CONDITIONS = ("fog", "night", "rain", "snow")
_PICTURE_FOLDERS = ("leftImg8bit", "rgb_anon")
_LABEL_FOLDERS = ("gtFine", "gtCoarse_daytime_trainvaltest", "gtCoarse", "gt")


def _pair(
    root: Path, layout: str, pictures: Keyed, masks: Keyed, encoding: Encoding, partly_labelled: bool = False
) -> Dataset:
    """In Cityscapes' classes, unless a list beside the data says what each value is."""
    own = find_class_list(root, by_position=True)
    standard = own is None or same_classes(own.classes, CITYSCAPES) or _lists_every_label_id(own)
    if own and own.numbered and not standard:
        return ClassList.read(own.path).paired(layout, pictures, masks)
    if own and own.from_cvat and not standard:
        return own.paired(layout, pictures, masks)
    dataset = paired(layout, CITYSCAPES, pictures, masks, encoding, partly_labelled=partly_labelled)
    dataset.class_list = own.path if own and standard else None
    return dataset


def _lists_every_label_id(own: ClassList) -> bool:
    names = {position: meaning(line.name) for position, line in enumerate(own.lines)}
    return [names.get(label) for label in CITYSCAPES_IDS] == [meaning(name) for name in CITYSCAPES.names]


def cityscapes(root: Path) -> Splits:
    """Cityscapes, Minicity, Nighttime Driving, Dark Zurich, ACDC, and CVAT's export in Cityscapes' layout."""
    tops = unpacked(root, *_PICTURE_FOLDERS, *_LABEL_FOLDERS, "imgsFine", "Dark_Zurich")
    picture_tops, label_tops = (_first_kind(tops, names) for names in (_PICTURE_FOLDERS, _LABEL_FOLDERS))
    if not picture_tops or not label_tops:
        return {}
    tag = label_tops[0].name.partition("_")[0]
    conditions = [folder for top in label_tops for folder in subfolders(top) if folder.name in _CONDITIONS]
    layout = "Nighttime Driving" if "daytime" in label_tops[0].name else "Cityscapes"
    if tag == "gt":
        layout = "ACDC" if conditions else "Dark Zurich"

    def gather(tops: list[Path], parts: tuple[str, ...], suffix: str) -> list[tuple[str, Path]]:
        """Each part comes from the archive that has it."""
        folders = {part: top / part for top in reversed(tops) for part in parts if (top / part).is_dir()}
        return [
            (f"{part}/{key}", path) for part in parts if part in folders for key, path in keyed(folders[part], suffix)
        ]

    def open_split(*parts: str) -> Dataset:
        reference = layout == "ACDC" and parts[0].endswith("_ref")  # its day frames, only some of which have labels
        start = "_gt_ref" if reference else f"_{tag}"
        ids, train_ids = (gather(label_tops, parts, f"{start}_{kind}") for kind in ("labelIds", "labelTrainIds"))
        kind, masks = ("labelIds", ids) if len(ids) >= len(train_ids) else ("labelTrainIds", train_ids)
        pictures = gather(picture_tops, parts, "_rgb_ref_anon" if reference else f"_{picture_tops[0].name}")
        if layout == "Dark Zurich":  # only its night pictures have labels
            pictures = [(key, path) for key, path in pictures if "/night/" in key]
        encoding = CITYSCAPES_LABEL_IDS if kind == "labelIds" else _TRAIN_IDS
        return _pair(root, f"{layout} ({kind})", pictures, masks, encoding, partly_labelled=reference)

    if conditions:
        parts = [f"{condition.name}/{folder.name}" for condition in conditions for folder in subfolders(condition)]
    else:
        parts = [folder.name for top in label_tops for folder in subfolders(top)]
    parts = list(dict.fromkeys(parts))
    parts = [part for part in parts if any((top / part).is_dir() for top in picture_tops)] or parts
    if layout == "Cityscapes" and not child(root, "label_colors.txt"):  # its own test masks are blanks
        parts = [part for part in parts if part != "test"] or parts
    splits: Splits = {part: partial(open_split, part) for part in parts}
    for name in dict.fromkeys(part.partition("/")[2] for part in parts if conditions):
        splits[name] = partial(open_split, *(part for part in parts if part.endswith(f"/{name}")))
    return splits


def _first_kind(tops: list[Path], names: tuple[str, ...]) -> list[Path]:
    """Every folder with the first of `names` that any of `tops` holds."""
    return next((found for name in names if (found := [folder for top in tops if (folder := child(top, name))])), [])


def nightcity(root: Path) -> Splits:
    def innermost(name: str, leaf: str) -> Path | None:
        top = child(root, name)
        return top and child(child(top, name) or top, leaf)

    images, labels = innermost("NightCity-images", "images"), innermost("NightCity-label", "label")
    if not images or not labels:
        return {}

    def open_split(split: str) -> Dataset:
        masks = keyed(labels / split, "_labelIds")
        return _pair(root, "NightCity (labelIds)", keyed(images / split), masks, CITYSCAPES_LABEL_IDS)

    return {folder.name: partial(open_split, folder.name) for folder in subfolders(labels)}


def bdd100k(root: Path) -> Splits:
    """Its three releases, with the two archives unpacked into one folder or each into its own."""
    tops = unpacked(root, "bdd100k", "seg")
    tops += [inner for top in tops[1:] if (inner := child(top, "bdd100k"))]
    picture_tops = [top / name for name in ("images/10k", "10k", "images") for top in tops]

    def open_split(images: Path, labels: Path, suffix: str) -> Dataset:
        return _pair(root, "BDD100K (train ids)", keyed(images), keyed(labels, suffix), _TRAIN_IDS)

    for labels, suffix in (("labels/sem_seg/masks", ""), ("labels", "_train_id")):
        splits: Splits = {}
        for folder in (folder for top in tops for folder in subfolders(top / labels)):
            images = next((top / folder.name for top in picture_tops if (top / folder.name).is_dir()), None)
            if images and any(folder.glob(f"*{suffix}.png")):
                splits.setdefault(folder.name, partial(open_split, images, folder, suffix))
        if splits:
            return splits
    return {}


def kitti(root: Path) -> Splits:
    """image_2/ beside semantic/, in the folder or in its training/. The masks hold label ids."""

    def open_split(folder: Path) -> Dataset:
        pictures, masks = keyed(folder / "image_2"), keyed(folder / "semantic")
        return _pair(root, "KITTI (labelIds)", pictures, masks, CITYSCAPES_LABEL_IDS)

    folders = {"": root} | {folder.name: folder for folder in subfolders(root) if folder.name in SPLIT_NAMES}
    return {
        name: partial(open_split, folder)
        for name, folder in folders.items()
        if (folder / "image_2").is_dir() and (folder / "semantic").is_dir()
    }


def gta5(root: Path) -> Splits:
    """images/ beside labels/, whose palette masks show Cityscapes' label ids in Cityscapes' colours."""
    images, labels = child(root, "images"), child(root, "labels")
    masks = keyed(labels) if images and labels else []
    samples = list(sample_masks([path for _, path in masks]))
    if not images or not samples or not all(map(_shows_label_ids, samples)):
        return {}
    return {"": lambda: _pair(root, "GTA5 (labelIds)", keyed(images), masks, _GTA5_IDS)}


def _shows_label_ids(mask: StoredMask) -> bool:
    if mask.palette is None:
        return False
    colours = dict(zip(CITYSCAPES_IDS, CITYSCAPES.colours, strict=True))
    found = values_in(mask) & colours.keys()
    return bool(found) and all(tuple(mask.palette[label].tolist()) == colours[label] for label in found)
