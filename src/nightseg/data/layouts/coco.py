"""COCO: one JSON file of polygons and run-length masks for each split."""

from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from nightseg.data.classes import IGNORE
from nightseg.data.dataset import Dataset, Frame, Size
from nightseg.data.layouts import shapes
from nightseg.data.layouts.class_lists import find_class_list
from nightseg.data.layouts.pairing import SPLIT_NAMES, Splits, child, has_json_key, without_pre_annotations
from nightseg.data.layouts.shapes import Runs, ShapeClasses, ShapeError
from nightseg.files import read_json, walk


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    height: int = 0
    width: int = 0


class _Category(msgspec.Struct):
    id: int
    name: str
    supercategory: str | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # decoded when drawn, to keep memory small


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


_SEGMENTATION = msgspec.json.Decoder(list[list[float]] | _RunLengths | None, strict=False)


def coco(root: Path) -> Splits:
    annotations = child(root, "annotations")
    files = [root] if root.is_file() else [*sorted(root.iterdir()), *(walk(annotations) if annotations else ())]
    files = [path for path in files if has_json_key(path, "categories", "category_id")]
    # Label Studio's YOLO export has a notes.json of categories alone.
    files = [path for path in files if path.name != "notes.json"]
    files = without_pre_annotations([path for path in files if path.name.startswith("instances")] or files)
    top = root if root.is_dir() else root.parent.parent if root.parent.name == "annotations" else root.parent
    if len(files) == 1:
        return {"": partial(_open, files[0], top)}
    names = [path.stem.removeprefix("instances_") for path in files]
    short = [next((split for split in SPLIT_NAMES if split in name.lower()), name) for name in names]
    names = short if len(set(short)) == len(short) else names
    return {name: partial(_open, path, top) for name, path in zip(names, files, strict=True)}


def _open(path: Path, root: Path) -> Dataset:
    content = read_json(path, _File, "COCO", shapes.MAX_JSON_BYTES)
    by_image = defaultdict(list)
    for annotation in content.annotations:
        by_image[str(annotation.image_id)].append(annotation)
    used = {annotation.category_id for annotation in content.annotations}
    parents = {category.supercategory for category in content.categories}
    categories = sorted(content.categories, key=lambda category: category.id)
    # Roboflow lists the project itself as a category that nothing belongs to.
    categories = [c for c in categories if c.id in used or not (c.name in parents and c.supercategory == "none")]
    names = {category.id: category.name for category in categories}
    own = find_class_list(root)
    found = ShapeClasses.of(list(names.values()), path, own, {names[number] for number in used & names.keys()})
    indices = {number: found.indices[name] for number, name in names.items()}

    image_ids = Counter(str(image.id) for image in content.images)
    faults = [f"{path} uses category {number}, which it does not define." for number in sorted(used - names.keys())]
    faults += [f"{path} gives two categories the id {c.id}." for c in categories if names[c.id] != c.name]
    faults += [f"{path} gives {count} pictures the id {key}." for key, count in image_ids.items() if count > 1]
    spare = sum(len(annotations) for key, annotations in by_image.items() if key not in image_ids)
    notes = [f"{spare} shapes in {path} belong to no listed picture, and are not used."] if spare else []

    split = path.stem.removeprefix("instances_")
    folders = (root / "images" / split, root / split, root / "images", root, path.parent, root / "data")
    frames = []
    for image in (image for image in content.images if image_ids[str(image.id)] == 1):
        relative = Path(image.file_name.replace("\\", "/"))
        places = (folder / name for name in (relative, relative.name) for folder in folders)
        if picture := next((place for place in places if place.is_file()), None):
            draw = partial(_draw, path, image.file_name, by_image[str(image.id)], indices)
            frames.append(Frame(picture, draw, (image.height, image.width) if image.height and image.width else None))
        else:
            faults.append(f"{path} lists '{image.file_name}', which is not under {root}.")
    return found.dataset("COCO", frames, faults, notes)


def _draw(path: Path, name: str, annotations: list[_Annotation], indices: dict[int, int], size: Size) -> np.ndarray:
    with shapes.naming_the_picture(path, name):
        shapes.check_shape_count(len(annotations))
        decoded = [_decode(annotation) for annotation in annotations]
        shapes.check_outlines([points for shape in decoded if isinstance(shape, list) for points in shape], size)
        painted = []
        for annotation, shape in zip(annotations, decoded, strict=True):
            parts = (
                [shapes.polygon_runs(one, size) for one in shape] if isinstance(shape, list) else [_runs(shape, size)]
            )
            painted.append((indices.get(annotation.category_id, IGNORE), parts))
        return shapes.paint_smallest_on_top(painted, size)


def _decode(annotation: _Annotation) -> list[np.ndarray] | _RunLengths:
    try:
        shape = _SEGMENTATION.decode(annotation.segmentation)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ShapeError(f"a damaged shape ({error})") from None
    if not shape:
        raise ShapeError("a box without an outline")
    return shape if isinstance(shape, _RunLengths) else [shapes.as_points(polygon) for polygon in shape]


def _runs(shape: _RunLengths, size: Size) -> Runs:
    if shape.size != size:
        raise ShapeError(f"a mask of {shape.size[1]}×{shape.size[0]} on a picture of {size[1]}×{size[0]}")
    runs = shapes.unpack_runs(shape.counts) if isinstance(shape.counts, str) else shape.counts
    if min(runs, default=0) < 0 or sum(runs) != size[0] * size[1]:
        raise ShapeError(f"run lengths that do not add up to the picture's {size[0] * size[1]:,} pixels")
    return np.array(runs)
