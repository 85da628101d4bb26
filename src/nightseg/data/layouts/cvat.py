"""CVAT's own format, "CVAT for images 1.1": one XML file of shapes, in layers."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from nightseg.data.dataset import Dataset, Frame, Size
from nightseg.data.layouts import shapes
from nightseg.data.layouts.class_lists import find_class_list
from nightseg.data.layouts.pairing import Splits, mentions, unlabelled_note, without_pre_annotations
from nightseg.data.layouts.shapes import Runs, ShapeClasses, ShapeError
from nightseg.errors import NightsegError

MAX_XML_BYTES = 200_000_000
_ELLIPSE_POINTS = 72


@dataclass(frozen=True)
class _Shape:
    kind: str
    fields: dict[str, str]

    @property
    def label(self) -> str:
        return self.fields.get("label", "")


@dataclass(frozen=True)
class _Image:
    name: str
    subset: str
    canvas: Size
    shapes: list[_Shape]


def cvat(root: Path) -> Splits:
    files = [root] if root.is_file() else sorted(root.iterdir())
    files = [path for path in files if path.suffix.lower() == ".xml" and mentions(path, "<annotations>")]
    if not (files := without_pre_annotations(files)):
        return {}
    if len(files) > 1:
        raise NightsegError(f"{root} holds several exports ({', '.join(path.name for path in files)}). Name one.")
    labels, images = _read(files[0])
    subsets = defaultdict(list)
    for image in images:
        subsets[image.subset.lower()].append(image)
    splits = subsets if len(subsets) > 1 else {"": images}
    return {name: partial(_open, files[0], labels, own) for name, own in splits.items()}


def _read(path: Path) -> tuple[list[str], list[_Image]]:
    if path.stat().st_size > MAX_XML_BYTES:
        raise NightsegError(f"{path} is over the limit of {MAX_XML_BYTES // 10**6} MB. Export it in parts.")
    labels, images, has_tracks = [], [], False
    try:
        with path.open("rb") as file:
            for _, element in ElementTree.iterparse(file):
                has_tracks |= element.tag == "track"
                if element.tag == "label":
                    labels.append(element.findtext("name", ""))
                elif element.tag == "image":
                    fields = element.attrib
                    drawn = [_Shape(child.tag, dict(child.attrib)) for child in element if child.tag != "tag"]
                    canvas = int(fields["height"]), int(fields["width"])
                    images.append(_Image(fields["name"], fields.get("subset", ""), canvas, drawn))
                    element.clear()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise NightsegError(f"{path} is not a CVAT file: {error}. Export it again.") from None
    if has_tracks:
        raise NightsegError(f"{path} holds a video's tracks. Export it as 'CVAT for images 1.1'.")
    return [*labels, *(shape.label for image in images for shape in image.shapes)], images


def _open(path: Path, labels: list[str], images: list[_Image]) -> Dataset:
    root, used = path.parent, {shape.label for image in images for shape in image.shapes}
    found = ShapeClasses.of(list(dict.fromkeys(labels)), path, find_class_list(root), used)
    frames, faults = [], []
    for image in (image for image in images if image.shapes):
        relative = Path(image.name.replace("\\", "/"))
        folders = (root / "images" / image.subset, root / "images", root)
        # The frames of a video are named without a suffix.
        places = (folder / f"{relative}{suffix}" for suffix in ("", ".PNG", ".png", ".jpg") for folder in folders)
        if picture := next((place for place in places if place.is_file()), None):
            frames.append(Frame(picture, partial(_draw, path, image, found.indices), image.canvas))
        else:
            faults.append(f"{path} lists '{image.name}', which is not under {root}.")
    return found.dataset("CVAT", frames, faults, unlabelled_note([image.name for image in images if not image.shapes]))


def _draw(path: Path, image: _Image, indices: dict[str, int], size: Size) -> np.ndarray:
    with shapes.naming_the_picture(path, image.name):
        shapes.check_shape_count(len(image.shapes))
        try:
            outlines = [None if shape.kind == "mask" else _outline(shape) for shape in image.shapes]
            shapes.check_outlines([points for points in outlines if points is not None], size)
            painted = [
                (indices[shape.label], [_mask(shape, size) if points is None else shapes.polygon_runs(points, size)])
                for shape, points in zip(image.shapes, outlines, strict=True)
            ]
            layers = [int(shape.fields.get("z_order", 0)) for shape in image.shapes]
        except (KeyError, ValueError, OverflowError) as error:
            raise ShapeError(f"a damaged shape ({error})") from None
        return shapes.paint_smallest_on_top(painted, size, layers)


def _outline(shape: _Shape) -> np.ndarray:
    fields = shape.fields
    if shape.kind == "polygon":
        return shapes.as_points([float(number) for number in fields["points"].replace(";", ",").split(",")])
    if shape.kind == "box":
        left, top, right, bottom = (float(fields[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
        points = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    elif shape.kind == "ellipse":
        x, y, across, down = (float(fields[key]) for key in ("cx", "cy", "rx", "ry"))
        angles = np.linspace(0, 2 * math.pi, _ELLIPSE_POINTS, endpoint=False)
        points = np.stack([x + across * np.cos(angles), y + down * np.sin(angles)], 1)
    else:
        raise ShapeError(f"a '{shape.kind}' for '{shape.label}', which has no area")
    turn, centre = math.radians(float(fields.get("rotation", 0))), points.mean(0)  # clockwise
    return centre + (points - centre) @ np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])


def _mask(shape: _Shape, size: Size) -> Runs:
    """Its runs go along the rows of its own box, and the first lies outside the shape."""
    left, top, width, height = (int(float(shape.fields[key])) for key in ("left", "top", "width", "height"))
    runs = [int(length) for length in shape.fields["rle"].split(",")]
    if min(left, top, width, height) < 0 or left + width > size[1] + 1 or top + height > size[0] + 1:
        raise ShapeError("a mask that lies outside the picture")
    if min(runs) < 0 or sum(runs) != width * height:
        raise ShapeError("run lengths that do not add up to their mask's size")
    inside = np.zeros((size[0] + 1, size[1] + 1), bool)
    inside[top : top + height, left : left + width] = np.repeat(np.arange(len(runs)) % 2, runs).reshape(height, width)
    return shapes.mask_runs(inside[:-1, :-1])
