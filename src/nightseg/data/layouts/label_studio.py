"""Label Studio: a JSON file of tasks, whose brush regions are in that file or in one PNG each."""

import re
from collections import Counter, defaultdict
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from nightseg.data.dataset import Dataset, Frame, Size
from nightseg.data.layouts import shapes
from nightseg.data.layouts.class_lists import find_class_list
from nightseg.data.layouts.pairing import (
    Splits,
    caseless,
    has_json_key,
    unlabelled_note,
    users_pictures,
    without_pre_annotations,
)
from nightseg.data.layouts.shapes import Runs, ShapeClasses, ShapeError
from nightseg.data.masks import open_mask
from nightseg.data.pictures import is_picture
from nightseg.errors import NightsegError
from nightseg.files import read_json, subfolders, walk

_REGION_FILE = re.compile(r"task-(\d+)-annotation-(\d+)-by-(.*)-\d+")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


class _Value(msgspec.Struct):
    brushlabels: list[str] = []
    polygonlabels: list[str] = []
    rectanglelabels: list[str] = []
    ellipselabels: list[str] = []
    labels: list[str] = []
    rle: msgspec.Raw = msgspec.Raw(b"null")  # decoded when drawn, to keep memory small
    points: list[tuple[float, float]] | None = None


class _Region(msgspec.Struct):
    value: _Value = msgspec.field(default_factory=_Value)
    original_height: int = 0
    original_width: int = 0

    @property
    def label(self) -> str | None:
        """None for a result that marks no area, such as a choice or a comment."""
        value = self.value
        names = value.brushlabels + value.polygonlabels + value.rectanglelabels + value.ellipselabels + value.labels
        return names[0] if names else None


class _Annotation(msgspec.Struct):
    id: int = 0
    result: list[_Region] = []
    was_cancelled: bool = False


class _Task(msgspec.Struct):
    data: dict[str, Any]
    id: int = 0
    annotations: list[_Annotation] | None = None  # an export always has the key


class _TaskToImport(msgspec.Struct):
    data: dict[str, Any]
    predictions: list[_Annotation] = []


def holds_regions(folder: Path) -> bool:
    """Whether a folder is Label Studio's PNG export."""
    return any(_REGION_FILE.fullmatch(path.stem) for path in islice(walk(folder), 5))


def label_studio(root: Path) -> Splits:
    files = [root] if root.is_file() else sorted(root.iterdir())
    exports = without_pre_annotations([path for path in files if has_json_key(path, "brushlabels", "polygonlabels")])
    if len(exports) > 1:
        raise NightsegError(f"{root} holds several exports ({', '.join(path.name for path in exports)}). Name one.")
    if not exports and any(folder.name == "masks" and holds_regions(folder) for folder in subfolders(root)):
        raise NightsegError(
            f"{root} has Label Studio's masks, but not the JSON export that says which picture each belongs to. "
            "Export the project as JSON too, and put that file here."
        )
    return {"": partial(_open, exports[0])} if exports else {}


def _open(path: Path) -> Dataset:
    tasks = read_json(path, list[_Task], "Label Studio JSON", shapes.MAX_JSON_BYTES)
    notes = []
    if tasks and all(task.annotations is None for task in tasks):
        to_import = read_json(path, list[_TaskToImport], "Label Studio JSON", shapes.MAX_JSON_BYTES)
        tasks = [_Task(task.data, number, task.predictions) for number, task in enumerate(to_import, 1)]
        notes.append(f"{path} holds a model's predictions, which nobody has reviewed. They are read as the labels.")
    pictures, region_files = defaultdict(list), defaultdict(list)
    for file in users_pictures(path.parent):
        if match := _REGION_FILE.fullmatch(file.stem):
            region_files[int(match[1]), int(match[2])].append(file)
        else:
            pictures[caseless(file.name)].append(file)
    labels = {region.label for task in tasks for one in task.annotations or () for region in one.result}
    found = ShapeClasses.of(sorted(label for label in labels if label is not None), path, find_class_list(path.parent))

    frames, faults, bare, repeated = [], [], [], 0
    for task in tasks:
        address = _picture_address(task)
        done = [one for one in task.annotations or () if not one.was_cancelled and any(r.label for r in one.result)]
        candidates = pictures[caseless(address.name)] or pictures[_UPLOAD_PREFIX.sub("", caseless(address.name))]
        if len(candidates) > 1:
            own = [
                file for file in candidates if f"/{address}".endswith(f"/{file.relative_to(path.parent).as_posix()}")
            ]
            candidates = own or candidates
            candidates = [file for file in candidates if file.parent.name == address.parent.name] or candidates
        if not done:
            bare.append(address.name)
        elif len(candidates) != 1:
            count = f"{len(candidates)} pictures" if candidates else "no picture"
            faults.append(
                f"Task {task.id} of {path} labels '{address.name}', and {path.parent} has {count} of that name."
            )
        else:
            repeated += len(done) > 1
            newest = max(done, key=lambda one: one.id)
            regions = [region for region in newest.result if region.label]
            height, width = regions[0].original_height, regions[0].original_width
            draw = partial(_draw, path, address.name, regions, region_files[task.id, newest.id], found.indices)
            frames.append(Frame(candidates[0], draw, (height, width) if height and width else None))
    notes += [f"{repeated} tasks have several annotations, of which the newest is used."] if repeated else []
    return found.dataset("Label Studio", frames, faults, notes + unlabelled_note(bare))


def _picture_address(task: _Task) -> PurePosixPath:
    """From an upload's path, a URL, or local storage's /data/local-files/?d=PATH."""
    texts = [value.rpartition("?d=")[2].partition("?")[0] for value in task.data.values() if isinstance(value, str)]
    addresses = [PurePosixPath(unquote(text).replace("\\", "/")) for text in texts]
    return next((address for address in addresses if is_picture(Path(address))), PurePosixPath())


def _draw(
    path: Path, name: str, regions: list[_Region], files: list[Path], indices: dict[str, int], size: Size
) -> np.ndarray:
    with shapes.naming_the_picture(path, name):
        shapes.check_shape_count(len(regions))
        polygons, painted = [], []
        in_files: Counter[str] = Counter()
        for region in regions:
            label = str(region.label)
            if region.value.points is not None:  # in percent
                polygons.append(
                    (indices[label], np.array(region.value.points).reshape(-1, 2) * np.divide(size[::-1], 100))
                )
            elif bytes(region.value.rle) != b"null":
                painted.append((indices[label], [_opaque_runs(_decode_brush(region.value.rle, size))]))
            elif region.value.brushlabels:
                in_files[label] += 1
            else:
                raise ShapeError(f"a '{label}' region that is neither a brush nor a polygon")
        shapes.check_outlines([points for _, points in polygons], size)
        painted += [(index, [shapes.polygon_runs(points, size)]) for index, points in polygons]
        painted += [(indices[label], [runs]) for label, runs in _read_region_files(files, in_files, size)]
        return shapes.paint_smallest_on_top(painted, size)


def _read_region_files(files: list[Path], wanted: Counter[str], size: Size) -> list[tuple[str, Runs]]:
    longest_first = sorted(wanted, key=len, reverse=True)  # 'parked-car' also ends in '-car'
    found = []
    for file in files:
        if label := next((name for name in longest_first if file.stem.rpartition("-")[0].endswith(f"-{name}")), None):
            opacity = open_mask(file).values()
            if opacity.shape != size:
                raise ShapeError(f"a region of another size than the picture, in {file.name}")
            found.append((label, _opaque_runs(opacity)))
    if missing := wanted - Counter(label for label, _ in found):
        raise ShapeError(f"a '{next(iter(missing))}' region whose PNG file is missing")
    return found


def _opaque_runs(opacity: np.ndarray) -> Runs:
    """A brush has a soft edge, which is cut at half its opacity."""
    return shapes.mask_runs(opacity > opacity.max() // 2)


def _decode_brush(raw: msgspec.Raw, size: Size) -> np.ndarray:
    """The alpha plane of an RGBA picture, from the bit stream of the JavaScript package rle-pack."""
    try:
        data = bytes(msgspec.json.decode(raw, type=list[int]))
    except (msgspec.DecodeError, ValueError):
        raise ShapeError("a damaged brush region") from None
    position = 0

    def take(bits: int) -> int:
        nonlocal position
        start, position = position, position + bits
        if position > 8 * len(data):
            raise ShapeError("a brush region that is cut short")
        return int.from_bytes(data[start // 8 : (position + 7) // 8]) >> (-position % 8) & ((1 << bits) - 1)

    total, value_bits = take(32), take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    if total != 4 * size[0] * size[1] or value_bits > 8:
        raise ShapeError("a brush region of another size than the picture")
    values = bytearray()
    while len(values) < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        values += bytes([take(value_bits)]) * length if repeats else bytes(take(value_bits) for _ in range(length))
    return np.frombuffer(values, np.uint8, total)[3::4].reshape(size)
