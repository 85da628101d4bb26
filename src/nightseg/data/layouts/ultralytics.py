"""Ultralytics' layouts: a YAML file that names the splits' folders, with masks or with YOLO polygons."""

from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from nightseg.data.class_lines import is_ignored
from nightseg.data.classes import IGNORE, Classes, Encoding
from nightseg.data.dataset import Dataset, Frame, Size
from nightseg.data.layouts import shapes
from nightseg.data.layouts.class_lists import find_class_list
from nightseg.data.layouts.pairing import (
    SPLIT_NAMES,
    Splits,
    caseless,
    child,
    holds_predictions,
    keyed,
    mentions,
    paired,
    resolve_binary,
)
from nightseg.data.layouts.shapes import ShapeClasses, ShapeError
from nightseg.data.pictures import is_picture
from nightseg.errors import NightsegError
from nightseg.files import read_text, read_yaml, subfolders, walk

MAX_LABEL_BYTES = 10_000_000


class _File(msgspec.Struct):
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
    files = [file for file in files if file.suffix.lower() in (".yaml", ".yml")]
    files = [file for file in files if file == root or (mentions(file, "names") and mentions(file, "val", "train:"))]
    if not files:
        return {}
    if len(files) > 1:
        raise NightsegError(
            f"{root} holds several data set files ({', '.join(file.name for file in files)}). Name one."
        )
    try:
        config = msgspec.convert(read_yaml(files[0]), _File, strict=False)
    except msgspec.ValidationError as error:
        raise NightsegError(f"{files[0]} is not an Ultralytics data set file: {error}.") from None
    entries = {name: getattr(config, name) for name in ("train", "val", "test")}
    if entries["val"] == entries["train"]:  # Ultralytics insists on the key, but that is no validation split
        del entries["val"]
    return {name: partial(_open, files[0], config, entry) for name, entry in entries.items() if entry}


def _open(path: Path, config: _File, entries: str | list[str]) -> Dataset:
    listed = config.names if isinstance(config.names, dict) else dict(enumerate(config.names))
    names = {value: str(listed[value]) for value in sorted(listed)}
    pictures, masks, polygons = [], [], []
    for entry in dict.fromkeys([entries] if isinstance(entries, str) else entries):
        folders = _picture_folders(path, config, entry)
        for folder, own_pictures in folders.items():
            pictures += [(f"{folder}/{key}", picture) for key, picture in own_pictures]
            masks += [(f"{folder}/{key}", mask) for key, mask in keyed(_beside(path, folder, config.masks_dir))]
            polygons += [(f"{folder}/{key}", file) for key, file in _label_files(_beside(path, folder, "labels"))]
    if polygons and (not masks or holds_predictions(path.parent)):
        return _with_polygons(path, names, pictures, polygons)

    classes, own = _classes(path, names)
    values = {IGNORE: IGNORE} | own
    values |= {
        stored % 256: values.get(to, IGNORE) if isinstance(to, int) else IGNORE
        for stored, to in (config.label_mapping or {}).items()
    }
    dataset = paired("Ultralytics", classes, pictures, masks, Encoding(values))
    return dataset if config.label_mapping else resolve_binary(dataset, (mask for _, mask in masks))


def _classes(path: Path, names: dict[int, str]) -> tuple[Classes, dict[int, int]]:
    kept = {value: name for value, name in names.items() if not is_ignored(name)}
    values = dict.fromkeys(names, IGNORE) | {value: index for index, value in enumerate(kept)}
    return Classes.named(list(kept.values()), source=path), values


def _picture_folders(path: Path, config: _File, entry: str) -> dict[Path, list[tuple[str, Path]]]:
    """The pictures of one entry, which is a folder or a text file that lists them."""
    relative = Path(entry.replace("\\", "/"))
    base = path.parent / (config.path or ".").replace("\\", "/")
    # `path` often repeats the name of the folder that the file itself is in, and Roboflow starts with a needless "..".
    places = (
        base / relative,
        path.parent / relative,
        path.parent.joinpath(*relative.parts[relative.parts[:1] == ("..",) :]),
    )
    place = next((place for place in places if place.exists()), None)
    if place is None:
        raise NightsegError(f"{path} names {places[0]}, which does not exist.")
    if place.is_dir():
        return {place: keyed(place)}
    folders: dict[Path, list[tuple[str, Path]]] = {}
    for line in filter(None, map(str.strip, read_text(place).splitlines())):
        listed = Path(line.replace("\\", "/"))
        # CVAT starts each path with a data/ that its archive does not have.
        picture = place.parent / listed
        picture = picture if picture.exists() else place.parent.joinpath(*listed.parts[1:])
        if not picture.is_file():
            raise NightsegError(f"{place} lists '{line[:200]}', which is not there.")
        folders.setdefault(picture.parent, []).append((picture.stem, picture))
    return folders


def _beside(path: Path, folder: Path, name: str) -> Path:
    """The folder with `name` in place of the last images/."""
    before, found, after = f"/{folder.as_posix()}/".rpartition("/images/")
    if not found:
        raise NightsegError(f"{path}: {folder} is not under images/, so its labels cannot be found.")
    return Path(f"{before}/{name}/{after}"[1:])


def polygons_without_yaml(root: Path) -> Splits:
    """images/, labels/ of YOLO text files, and a class list, as Label Studio exports them."""
    images, labels = child(root, "images"), child(root, "labels")
    if not images or not labels:
        return {}
    first = list(islice(walk(labels), 20))
    if any(map(is_picture, first)) or not any(file.suffix == ".txt" for file in first):
        return {}
    own = find_class_list(root) or find_class_list(labels)
    if own is None:
        return {}

    def open_split(split: str) -> Dataset:
        names = {position if line.value is None else line.value: line.name for position, line in enumerate(own.lines)}
        dataset = _with_polygons(own.path, names, keyed(images / split), _label_files(labels / split))
        dataset.class_list = own.path
        return dataset

    splits = [folder.name for folder in subfolders(labels) if folder.name in SPLIT_NAMES]
    return {split: partial(open_split, split) for split in splits or [""]}


def _label_files(folder: Path) -> list[tuple[str, Path]]:
    files = [file for file in walk(folder) if file.suffix.lower() == ".txt"]
    return [(file.relative_to(folder).with_suffix("").as_posix(), file) for file in files]


def _with_polygons(
    source: Path, names: dict[int, str], pictures: list[tuple[str, Path]], files: list[tuple[str, Path]]
) -> Dataset:
    found = ShapeClasses.of(list(names.values()), source)
    indices = {value: found.indices[name] for value, name in names.items()}
    by_key = {caseless(key): file for key, file in files}
    labelled = [(picture, by_key.get(caseless(key))) for key, picture in pictures]
    frames = [Frame(picture, partial(_draw, file, picture.name, indices)) for picture, file in labelled]
    bare = [picture for picture, file in labelled if file is None]
    notes = [
        f"{len(bare)} pictures have no label file, which in YOLO means all background, such as {p}." for p in bare[:1]
    ]
    return found.dataset("YOLO polygons", frames, [], notes)


def _draw(file: Path | None, picture: str, indices: dict[int, int], size: Size) -> np.ndarray:
    """Each line is a class's number, then x and y of each point as shares of the width and height."""
    if file is None:
        return np.zeros(size, np.uint8)
    lines = [
        (number, line) for number, line in enumerate(read_text(file, MAX_LABEL_BYTES).split("\n"), 1) if line.strip()
    ]
    with shapes.naming_the_picture(file, picture):
        shapes.check_shape_count(len(lines))
        polygons = [_parse_polygon(number, line, indices, size) for number, line in lines]
        shapes.check_outlines([points for _, points in polygons], size)
        painted = [(index, [shapes.polygon_runs(points, size)]) for index, points in polygons]
        return shapes.paint_smallest_on_top(painted, size)


def _parse_polygon(number: int, line: str, indices: dict[int, int], size: Size) -> tuple[int, np.ndarray]:
    try:
        value, *coordinates = map(float, line.split())
    except ValueError:
        raise ShapeError(f"something other than numbers on line {number}") from None
    if not value.is_integer() or int(value) not in indices:
        raise ShapeError(f"the class {value:g} on line {number}, which has no name")
    if len(coordinates) < 6:
        raise ShapeError(f"a box without an outline on line {number}")
    if not all(-1 <= coordinate <= 2 for coordinate in coordinates):
        raise ShapeError(f"coordinates on line {number} that are not shares of the picture, from 0 to 1")
    return indices[int(value)], shapes.as_points(coordinates) * size[::-1]
