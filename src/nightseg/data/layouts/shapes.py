"""Layouts whose labels are shapes in JSON: COCO and LabelMe. Pixels outside every shape are 'background'."""

import base64
import io
import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from nightseg.data.classes import IGNORE, Classes
from nightseg.data.dataset import Dataset, Frame, Size
from nightseg.data.layouts.pairing import SPLIT_NAMES, Splits, child, fold
from nightseg.data.pictures import is_picture
from nightseg.errors import NightsegError
from nightseg.files import read_text, subfolders, walk

T = TypeVar("T")
_BACKGROUND = ("background", "_background_")

# pycocotools' decoder trips a NumPy 2 deprecation on every call.
warnings.filterwarnings("ignore", "__array__ implementation", DeprecationWarning, "pycocotools")


def _read_json(path: Path, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(read_text(path), type=kind, strict=False)
    except msgspec.DecodeError as error:
        raise NightsegError(f"{path} is not a {what} file: {error}.") from None


def _mentions(path: Path, *words: str) -> bool:
    """Whether a JSON file has one of these keys near its start or its end."""
    if path.suffix.lower() != ".json" or not path.is_file() or path.name.startswith("."):
        return False
    with path.open("rb") as file:
        ends = file.read(1 << 16)
        file.seek(max(path.stat().st_size - (1 << 16), 0))
        ends += file.read()
    return any(f'"{word}"'.encode() in ends for word in words)


def _with_background(names: Sequence[str], source: Path) -> tuple[Classes, dict[str, int]]:
    kept = [name for name in dict.fromkeys(names) if name.casefold() not in (*_BACKGROUND, "__ignore__")]
    indices = dict.fromkeys(names, 0) | {name: index for index, name in enumerate(kept, 1)} | {"__ignore__": IGNORE}
    return Classes.named(["background", *kept], source=source), indices


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    height: int = 0
    width: int = 0


class _CocoCategory(msgspec.Struct):
    id: int
    name: str
    supercategory: str | None = None


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # decoded when drawn, to keep memory small


class _Coco(msgspec.Struct):
    images: list[_CocoImage]
    categories: list[_CocoCategory]
    annotations: list[_CocoAnnotation] = []


def coco(root: Path) -> Splits:
    annotations = child(root, "annotations")
    files = [root] if root.is_file() else [*sorted(root.iterdir()), *(walk(annotations) if annotations else ())]
    files = [path for path in files if _mentions(path, "categories", "category_id")]
    files = [path for path in files if path.name.startswith("instances")] or files
    top = root if root.is_dir() else root.parent.parent if root.parent.name == "annotations" else root.parent
    if len(files) == 1:
        return {"": partial(_open_coco, files[0], top)}
    names = [path.stem.removeprefix("instances_") for path in files]
    short = [next((split for split in SPLIT_NAMES if split in name.lower()), name) for name in names]
    names = short if len(set(short)) == len(short) else names
    return {name: partial(_open_coco, path, top) for name, path in zip(names, files, strict=True)}


def _open_coco(path: Path, root: Path) -> Dataset:
    content = _read_json(path, _Coco, "COCO")
    by_image = defaultdict(list)
    for annotation in content.annotations:
        by_image[annotation.image_id].append(annotation)
    used = {annotation.category_id for annotation in content.annotations}
    parents = {category.supercategory for category in content.categories}
    categories = sorted(content.categories, key=lambda category: category.id)
    # Roboflow lists the project itself as a category that nothing belongs to.
    names = {c.id: c.name for c in categories if c.id in used or not (c.name in parents and c.supercategory == "none")}
    classes, indices = _with_background(list(names.values()), path)
    faults = [f"{path} uses category {number}, which it does not define." for number in sorted(used - names.keys())]
    category_index = {number: indices[name] for number, name in names.items()}

    split = path.stem.removeprefix("instances_")
    folders = (root / "images" / split, root / split, root / "images", root, path.parent, root / "data")
    frames = []
    for image in content.images:
        relative = Path(image.file_name.replace("\\", "/"))
        places = (folder / name for name in (relative, relative.name) for folder in folders)
        if picture := next((place for place in places if place.is_file()), None):
            frames.append(Frame(picture, partial(_draw_coco, path, image, by_image[image.id], category_index)))
        else:
            faults.append(f"{path} lists '{image.file_name}', which is not under {root}.")
    return Dataset("COCO", classes, frames, faults=faults)


def _draw_coco(
    path: Path, image: _CocoImage, annotations: list[_CocoAnnotation], indices: dict[int, int], size: Size
) -> np.ndarray:
    from pycocotools import mask as rle

    _check_canvas(path, image.file_name, (image.height, image.width), size)
    mask = np.zeros(size, np.uint8)
    for annotation in annotations:
        shape: Any = msgspec.json.decode(annotation.segmentation)
        if not shape:
            raise NightsegError(f"{path} has a box without an outline in '{image.file_name}'. Export segmentations.")
        try:
            if isinstance(shape, list):
                polygons = [polygon for polygon in shape if len(polygon) >= 6]
                if not polygons:
                    continue
                shape = rle.merge(rle.frPyObjects(polygons, *size))
            else:
                _check_canvas(path, image.file_name, tuple(shape["size"]), size)
                shape = rle.frPyObjects(shape, *size) if isinstance(shape["counts"], list) else shape
            mask[rle.decode(shape).view(bool)] = indices.get(annotation.category_id, IGNORE)
        except NightsegError:
            raise
        except (TypeError, KeyError, ValueError) as error:
            raise NightsegError(f"{path} has a damaged shape in '{image.file_name}' ({error}).") from None
    return mask


def _check_canvas(path: Path, name: str, declared: Sequence[int | None], size: Size) -> None:
    if all(declared) and tuple(declared) != size:
        raise NightsegError(
            f"{path} draws '{name}' at {declared[1]}×{declared[0]}, but upright it is {size[1]}×{size[0]}."
        )


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None


class _LabelMe(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str
    image_height: int | None = None
    image_width: int | None = None


def labelme(root: Path) -> Splits:
    def holds_labels(folder: Path) -> bool:
        return any(_mentions(path, "imagePath", "shapes") for path in sorted(folder.glob("*.[jJ][sS][oO][nN]"))[:5])

    folders = [folder for folder in subfolders(root)[:50] if holds_labels(folder)]
    if not root.is_dir() or not (folders or holds_labels(root)):
        return {}

    @cache
    def contents() -> dict[Path, tuple[str, set[str]] | str]:
        """Each file's picture and labels, or its fault."""
        found: dict[Path, tuple[str, set[str]] | str] = {}
        for path in walk(root):
            if _mentions(path, "imagePath", "shapes"):
                try:
                    content = _read_json(path, _LabelMe, "LabelMe")
                    found[path] = content.image_path, {shape.label for shape in content.shapes}
                except NightsegError as error:
                    found[path] = str(error)
        return found

    def open_split(folder: Path) -> Dataset:
        # One class list for all splits.
        names = sorted({name for entry in contents().values() if isinstance(entry, tuple) for name in entry[1]})
        faults = []
        if listing := child(root, "labels.txt", "classes.txt"):
            listed = [line.strip() for line in read_text(listing).splitlines() if line.strip()]
            strange = [name for name in names if name not in (*listed, *_BACKGROUND, "__ignore__")]
            faults, names = [f"The label '{name}' is not in {listing}." for name in strange], listed + strange
        classes, indices = _with_background(names, root)
        pictures = {fold(str(path.with_suffix(""))): path for path in walk(folder) if is_picture(path)}
        frames = []
        for path, entry in contents().items():
            if not path.is_relative_to(folder):
                continue
            if isinstance(entry, str):
                faults.append(entry)
                continue
            named = path.parent / entry[0].replace("\\", "/")
            if picture := named if named.is_file() else pictures.get(fold(str(path.with_suffix("")))):
                frames.append(Frame(picture, partial(_draw_labelme, path, indices)))
            else:
                faults.append(f"{path} labels '{entry[0]}', which is not there.")
        labelled = {frame.picture.resolve() for frame in frames}
        bare = [path for path in pictures.values() if path.resolve() not in labelled]
        faults += [f"{path} has no JSON file. Label it, or remove it." for path in bare]
        return Dataset("LabelMe", classes, frames, faults=faults)

    if folders and all(folder.name in SPLIT_NAMES for folder in folders):
        return {folder.name: partial(open_split, folder) for folder in folders}
    return {"": partial(open_split, root)}


def _draw_labelme(path: Path, indices: dict[str, int], size: Size) -> np.ndarray:
    content = _read_json(path, _LabelMe, "LabelMe")
    _check_canvas(path, content.image_path, (content.image_height, content.image_width), size)
    canvas = Image.new("L", size[::-1])
    pen = ImageDraw.Draw(canvas)
    for shape in content.shapes:
        kind, points, index = shape.shape_type or "polygon", shape.points, indices.get(shape.label, 0)
        xs, ys = [x for x, _ in points], [y for _, y in points]
        if kind in ("polygon", "oriented_rectangle") and len(points) > 2:
            pen.polygon(points, index, index)
        elif kind == "rectangle" and len(points) > 1:
            pen.rectangle((min(xs), min(ys), max(xs), max(ys)), index)
        elif (kind == "circle" and len(points) == 2) or (kind == "point" and points):
            pen.circle(points[0], math.dist(*points) if kind == "circle" else 5, index)  # LabelMe's own sizes
        elif kind in ("line", "linestrip") and len(points) > 1:
            pen.line(points, index, width=10)
        elif kind == "mask" and shape.mask and points:
            patch = Image.open(io.BytesIO(base64.b64decode(shape.mask))).convert("L").point(lambda on: 255 * (on > 0))
            canvas.paste(index, (int(min(xs)), int(min(ys))), patch)
        else:
            raise NightsegError(
                f"{path} has a '{kind}' of {len(points)} points for '{shape.label}', which has no area."
            )
    return np.array(canvas)
