"""Layouts with a mask file for each picture and a class list of their own."""

import csv
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from nightseg.data.classes import IGNORE, Classes, Colour, coloured_classes, parse_colour, read_class_list
from nightseg.data.dataset import Dataset
from nightseg.data.layouts.pairing import SPLIT_NAMES, Splits, child, fold, keyed, paired, resolve_binary
from nightseg.data.masks import Encoding
from nightseg.data.pictures import is_picture
from nightseg.errors import NightsegError
from nightseg.files import read_text, read_yaml, subfolders, walk

_COMMA10K = Classes.named(
    ["road", "lane markings", "undrivable", "movable", "own car"],
    [(64, 32, 32), (255, 0, 0), (128, 128, 96), (0, 255, 102), (204, 0, 255)],
)
_VOC_NAMES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)
_VOC_VOID = (224, 224, 192)


def plain(root: Path) -> Splits:
    """images/, masks/ and classes.txt, with or without train/ and val/ inside the first two."""
    images, masks = child(root, "images", "imgs"), child(root, "masks")
    if not images or not masks or (images.name == "imgs" and not child(root, "classes.txt", "labelmap.txt")):
        return {}

    def open_split(split: str) -> Dataset:
        void: list[Colour] | None = []
        if class_list := child(root, "classes.txt") or child(root.absolute().parent, "classes.txt"):
            classes, void = read_class_list(class_list)
        elif labelmap := child(root, "labelmap.txt"):
            classes = _read_labelmap(labelmap)
        else:
            raise NightsegError(f"{root} has no classes.txt. Write one class name a line, in the order of the indices.")
        encoding = None if void is None else Encoding.of_colours(classes, void)
        pictures = keyed(images / split)
        stems = {key for key, _ in pictures}
        labels = [(key if key in stems else key.removesuffix("_mask"), path) for key, path in keyed(masks / split)]
        return resolve_binary(paired("plain", classes, pictures, labels, encoding), filter(is_picture, walk(masks)))

    names = [folder.name for folder in subfolders(images)]
    split = names and all(name in SPLIT_NAMES for name in names) and not any(map(is_picture, images.iterdir()))
    return {name: partial(open_split, name) for name in (names if split else [""]) if (masks / name).is_dir()}


def comma10k(root: Path) -> Splits:
    images, masks = child(root, "imgs"), child(root, "masks")
    if not images or not masks:
        return {}
    return {"": lambda: paired("comma10k", _COMMA10K, keyed(images), keyed(masks), Encoding.of_colours(_COMMA10K))}


class _UltralyticsFile(msgspec.Struct):
    names: dict[int, Any] | list[Any]
    path: str | None = None
    masks_dir: str = "masks"
    train: str | list[str] | None = None
    val: str | list[str] | None = None
    test: str | list[str] | None = None
    label_mapping: dict[int, int | str | None] | None = None


def ultralytics(root: Path) -> Splits:
    """A YAML file, or a folder that holds one, with `names` and the splits' folders."""
    files = [root] if root.is_file() else sorted(root.iterdir())
    files = [file for file in files if file.suffix.lower() in (".yaml", ".yml") and not file.name.startswith(".")]
    files = [file for file in files if file == root or ("names" in (text := read_text(file)) and "val" in text)]
    if not files:
        return {}
    if len(files) > 1:
        raise NightsegError(
            f"{root} holds several data set files ({', '.join(file.name for file in files)}). Name one."
        )
    try:
        config = msgspec.convert(read_yaml(files[0]), _UltralyticsFile, strict=False)
    except msgspec.ValidationError as error:
        raise NightsegError(f"{files[0]} is not an Ultralytics data set file: {error}.") from None
    base = files[0].parent / (config.path or ".").replace("\\", "/")
    names = config.names if isinstance(config.names, dict) else dict(enumerate(config.names))
    classes = Classes.named([str(names[index]) for index in sorted(names)], source=files[0])
    values = {value: index for index, value in enumerate(sorted(names))} | {IGNORE: IGNORE}
    values |= {
        stored % 256: values.get(to, IGNORE) if isinstance(to, int) else IGNORE
        for stored, to in (config.label_mapping or {}).items()
    }

    def open_split(entries: str | list[str]) -> Dataset:
        pictures, masks = [], []
        for entry in [entries] if isinstance(entries, str) else entries:
            relative = Path(entry.replace("\\", "/"))
            # `path` often repeats the name of the folder that the file itself is in.
            top = base if (base / relative).is_dir() else files[0].parent
            if not (top / relative).is_dir():
                raise NightsegError(f"{files[0]} names the folder {base / relative}, which does not exist.")
            mask_folder = top.joinpath(*(config.masks_dir if part == "images" else part for part in relative.parts))
            if mask_folder == top / relative:
                raise NightsegError(f"{files[0]}: '{entry}' is not under images/, so its masks cannot be found.")
            pictures += [(f"{entry}/{key}", path) for key, path in keyed(top / relative)]
            masks += [(f"{entry}/{key}", path) for key, path in keyed(mask_folder)]
        dataset = paired("Ultralytics", classes, pictures, masks, Encoding(values))
        return dataset if config.label_mapping else resolve_binary(dataset, (path for _, path in masks))

    return {name: partial(open_split, entry) for name in ("train", "val", "test") if (entry := getattr(config, name))}


def voc(root: Path) -> Splits:
    """Pascal VOC, and CVAT's "Segmentation mask 1.1"."""
    masks = child(root, "SegmentationClass")
    if masks is None:
        return {}

    def open_split(listing: Path | None) -> Dataset:
        images = child(root, "JPEGImages", "images")
        if images is None:
            raise NightsegError(f"{root} has masks but no JPEGImages/. Export it again with its images.")
        if labelmap := child(root, "labelmap.txt"):
            classes = _read_labelmap(labelmap)
            encoding = Encoding.of_colours(classes, [_VOC_VOID], grey_may_be_colour=True)
        else:
            classes = Classes.named(_VOC_NAMES.split())
            encoding = Encoding.of_indices(len(classes))
        pictures, labels = keyed(images), keyed(masks)
        if listing is None:
            return paired("VOC", classes, pictures, labels, encoding)
        wanted = {fold(line.strip().replace("\\", "/")): line.strip() for line in read_text(listing).splitlines()}
        pictures, labels = ([entry for entry in side if fold(entry[0]) in wanted] for side in (pictures, labels))
        dataset = paired("VOC", classes, pictures, labels, encoding)
        missing = wanted.keys() - {fold(key) for key, _ in pictures} - {""}
        dataset.faults += [f"{listing} lists '{wanted[key]}', which is not in {images}." for key in sorted(missing)]
        return dataset

    listings = sorted((root / "ImageSets" / "Segmentation").glob("[!.]*.txt"))
    return {path.stem.lower(): partial(open_split, path) for path in listings} or {"": partial(open_split, None)}


def _read_labelmap(path: Path) -> Classes:
    lines = [line.strip() for line in read_text(path).splitlines()]
    # From the right, since a name may hold a colon.
    rows = [line.rsplit(":", 3) for line in lines if line and not line.startswith("#")]
    if short := [row for row in rows if len(row) < 2]:
        raise NightsegError(f"{path} has the line '{short[0][0]}', which is not of the form name:R,G,B::")
    return coloured_classes([(row[0].strip(), parse_colour(row[1].split(","), path)) for row in rows], path)


def roboflow(root: Path) -> Splits:
    """One split of a Roboflow mask export: _classes.csv, and STEM_mask.png beside STEM.jpg."""
    table = child(root, "_classes.csv")
    if table is None:
        return {}

    def open_split() -> Dataset:
        rows = [row for row in csv.reader(read_text(table).splitlines(), skipinitialspace=True) if any(row)]
        if strange := [row for row in rows[1:] if len(row) < 2 or not row[0].strip().isdecimal()]:
            raise NightsegError(f"{table} has the row '{','.join(strange[0])}', which is not 'pixel value, class'.")
        names = {int(row[0]): ", ".join(filter(None, row[1:])).strip() for row in rows if row[0].strip().isdecimal()}
        classes = Classes.named([names[value] for value in sorted(names)], source=table)
        encoding = Encoding({IGNORE: IGNORE} | {value: index for index, value in enumerate(sorted(names))})
        pictures, masks = [entry for entry in keyed(root) if not entry[0].endswith("_mask")], keyed(root, "_mask")
        dataset = paired("Roboflow", classes, pictures, masks, encoding)
        return resolve_binary(dataset, (path for _, path in masks))

    return {"": open_split}
