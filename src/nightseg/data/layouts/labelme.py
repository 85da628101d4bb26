"""LabelMe: a JSON file of shapes for each picture, which may hold the picture too."""

import atexit
import base64
import hashlib
import io
import math
import shutil
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from nightseg.data.dataset import Dataset, Frame, Size
from nightseg.data.layouts import shapes
from nightseg.data.layouts.class_lists import find_class_list
from nightseg.data.layouts.pairing import SPLIT_NAMES, Splits, caseless, has_json_key, unlabelled_note, users_pictures
from nightseg.data.layouts.shapes import ShapeClasses, ShapeError
from nightseg.errors import NightsegError
from nightseg.files import atomic, read_json, subfolders, walk

MAX_POINTS = 10_000  # in one shape: Pillow's time for a polygon grows with the square of its points

_DECODING_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str
    image_data: str | None = None
    image_height: int | None = None
    image_width: int | None = None


@dataclass(frozen=True)
class _Summary:
    picture: str
    labels: set[str]
    canvas: Size | None


def labelme(root: Path) -> Splits:
    def holds_labels(folder: Path) -> bool:
        # The frames of a video lie deeper, in a folder of its name.
        deeper = islice(walk(folder), 10) if folder.name == "images" else ()
        return any(map(_is_label_file, [*sorted(folder.glob("*.[jJ][sS][oO][nN]"))[:5], *deeper]))

    folders = [folder for folder in subfolders(root)[:50] if holds_labels(folder)]
    if not root.is_dir() or not (folders or holds_labels(root)):
        return {}

    @cache
    def summaries() -> dict[Path, _Summary | str]:
        """For each file, a summary or its fault."""
        return {path: _summarise(path) for path in walk(root) if _is_label_file(path)}

    def open_split(folder: Path) -> Dataset:
        # One class list for all splits.
        labels = {name for entry in summaries().values() if isinstance(entry, _Summary) for name in entry.labels}
        found = ShapeClasses.of(sorted(labels), root, find_class_list(root, or_labels_txt=True))
        pictures = users_pictures(folder)
        by_stem = {caseless(str(path.with_suffix(""))): path for path in pictures}
        frames, faults = [], []
        for path, entry in summaries().items():
            if not path.is_relative_to(folder):
                continue
            if isinstance(entry, str):
                faults.append(entry)
                continue
            named = path.parent / entry.picture.replace("\\", "/")
            beside = by_stem.get(caseless(str(path.with_suffix(""))))
            try:
                picture = named if named.is_file() else beside or _extract_picture(path)
                frames.append(Frame(picture, partial(_draw, path, found.indices), entry.canvas))
            except NightsegError as error:
                faults.append(str(error))
        labelled = {frame.picture.resolve() for frame in frames}
        # LabelMe saves no file for a picture without shapes.
        bare = [path for path in pictures if path.resolve() not in labelled]
        return found.dataset("LabelMe", frames, faults, unlabelled_note(bare))

    if folders and all(folder.name in SPLIT_NAMES for folder in folders):
        return {folder.name: partial(open_split, folder) for folder in folders}
    return {"": partial(open_split, root)}


def _is_label_file(path: Path) -> bool:
    return has_json_key(path, "imagePath", "shapes")


def _read(path: Path) -> _File:
    return read_json(path, _File, "LabelMe")


def _summarise(path: Path) -> _Summary | str:
    try:
        content = _read(path)
    except NightsegError as error:
        return str(error)
    canvas = (content.image_height, content.image_width) if content.image_height and content.image_width else None
    return _Summary(content.image_path, {shape.label for shape in content.shapes}, canvas)


def _extract_picture(path: Path) -> Path:
    """Put the picture that a file holds where every reader of pictures can open it, under the file's own stem."""
    content = _read(path)
    if not content.image_data:
        raise NightsegError(f"{path} labels '{content.image_path}', which is not there.")
    try:
        data = base64.b64decode(content.image_data)
        with Image.open(io.BytesIO(data)) as image:
            suffix = ".png" if image.format == "PNG" else ".jpg"
    except _DECODING_ERRORS:
        raise NightsegError(f"{path} holds a damaged picture. Put '{content.image_path}' beside it.") from None
    picture = _extracted_pictures() / hashlib.sha256(data).hexdigest()[:16] / f"{path.stem}{suffix}"
    with atomic(picture) as partial_file:
        partial_file.write_bytes(data)
    return picture


@cache
def _extracted_pictures() -> Path:
    folder = tempfile.mkdtemp(prefix="nightseg-labelme-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _draw(path: Path, indices: dict[str, int], size: Size) -> np.ndarray:
    """Later shapes paint over earlier ones, with LabelMe's own widths for points and lines."""
    content = _read(path)
    canvas = Image.new("L", size[::-1])
    pen = ImageDraw.Draw(canvas)
    with shapes.naming_the_picture(path, content.image_path):
        shapes.check_shape_count(len(content.shapes))
        if any(len(shape.points) > MAX_POINTS for shape in content.shapes):
            raise ShapeError(f"a shape past the limit of {MAX_POINTS:,} points")
        shapes.check_outlines([np.array(shape.points).reshape(-1, 2) for shape in content.shapes], size)
        for shape in content.shapes:
            kind, points, index = shape.shape_type or "polygon", shape.points, indices.get(shape.label, 0)
            xs, ys = [x for x, _ in points], [y for _, y in points]
            if kind in ("polygon", "oriented_rectangle") and len(points) > 2:
                pen.polygon(points, index, index)
            elif kind == "rectangle" and len(points) > 1:
                pen.rectangle((min(xs), min(ys), max(xs), max(ys)), index)
            elif (kind == "circle" and len(points) == 2) or (kind == "point" and points):
                pen.circle(points[0], math.dist(*points) if kind == "circle" else 5, index)
            elif kind in ("line", "linestrip") and len(points) > 1:
                pen.line(points, index, width=10)
            elif kind == "mask" and shape.mask and points:
                canvas.paste(index, (int(min(xs)), int(min(ys))), _decode_patch(shape.mask, size))
            else:
                raise ShapeError(f"a '{kind}' of {len(points)} points for '{shape.label}', which has no area")
    return np.array(canvas)


def _decode_patch(text: str, size: Size) -> Image.Image:
    try:
        with Image.open(io.BytesIO(base64.b64decode(text))) as patch:
            if patch.height > 2 * size[0] or patch.width > 2 * size[1]:
                raise ShapeError("a mask shape far larger than the picture")
            return patch.convert("L").point(lambda value: 255 * (value > 0))
    except _DECODING_ERRORS:
        raise ShapeError("a damaged mask shape") from None
