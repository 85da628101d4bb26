"""What the layouts share whose labels are shapes. Pixels outside every shape are the class 'background'."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nightseg.data.class_lines import is_ignored
from nightseg.data.classes import IGNORE, Classes, spelling
from nightseg.data.dataset import Dataset, Frame, Size
from nightseg.data.layouts.class_lists import ClassList
from nightseg.errors import NightsegError

MAX_JSON_BYTES = 600_000_000
# For one picture.
MAX_SHAPES = 10_000
MAX_OUTLINE_PIXELS = 5_000_000
MAX_DISTANCE_OUTSIDE = 4  # in lengths of the picture's longer side

# Lengths of alternate runs outside and inside a shape, down each column in turn, as in COCO.
Runs = np.ndarray


class ShapeError(Exception):
    """What is wrong with a shape, in words that follow "has"."""


@contextmanager
def naming_the_picture(source: Path, picture: str) -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        raise NightsegError(f"{source} has {error}, for '{picture}'. Correct it, or export the labels again.") from None


@dataclass(frozen=True)
class ShapeClasses:
    """The background and the shapes' classes, with the index for each label."""

    classes: Classes
    indices: dict[str, int]
    faults: list[str]
    class_list: Path | None

    @classmethod
    def of(
        cls, labels: Sequence[str], source: Path, own: ClassList | None = None, used: Collection[str] | None = None
    ) -> "ShapeClasses":
        """A class list sets the order and the spelling, and must hold each label that is `used` (by default, all)."""
        names = [name for name in dict.fromkeys(labels) if _is_class(name)]
        faults = []
        if own:
            listed = [name for name in own.classes.names if _is_class(name)]
            known = set(map(spelling, listed))
            strange = [name for name in names if spelling(name) not in known and (used is None or name in used)]
            faults = [
                f"The label '{name}' of {source} is not in {own.path}. Add it, or correct it." for name in strange
            ]
            names = listed + strange
        classes = Classes.named(["background", *names], source=source)
        positions = {spelling(name): index for index, name in enumerate(classes.names)}
        indices = {name: positions.get(spelling(name), IGNORE) for name in labels}
        return cls(classes, indices, faults, own.path if own else None)

    def dataset(self, layout: str, frames: list[Frame], faults: list[str], notes: list[str]) -> Dataset:
        return Dataset(
            layout, self.classes, frames, faults=self.faults + faults, notes=notes, class_list=self.class_list
        )


def _is_class(name: str) -> bool:
    return spelling(name) != "background" and not is_ignored(name)


def check_shape_count(count: int) -> None:
    if count > MAX_SHAPES:
        raise ShapeError(f"shapes past the limit of {MAX_SHAPES:,} in one picture")


def check_outlines(outlines: Sequence[np.ndarray], size: Size) -> None:
    """Take all of a picture's outlines, as N×2 points. Drawing one costs time and memory by its length."""
    check_shape_count(len(outlines))
    length, side = 0.0, max(size)
    for points in outlines:
        if not (np.abs(points - side / 2) <= (MAX_DISTANCE_OUTSIDE + 0.5) * side).all():  # false for NaN too
            raise ShapeError("a point that is no number, or lies far outside the picture")
        length += len(points) + np.abs(points - np.roll(points, 1, 0)).max(1, initial=0).sum()
    if length > MAX_OUTLINE_PIXELS:
        raise ShapeError(f"outlines past the limit of {MAX_OUTLINE_PIXELS:,} pixels' length in one picture")


def as_points(coordinates: Sequence[float]) -> np.ndarray:
    if len(coordinates) % 2:
        raise ShapeError("a polygon with an odd count of coordinates")
    return np.array(coordinates, np.float64).reshape(-1, 2)


def polygon_runs(points: np.ndarray, size: Size) -> Runs:
    """pycocotools trusts its input, so the points must have passed `check_outlines`."""
    from pycocotools import mask as rle

    if len(points) < 3:
        return np.array([size[0] * size[1]])
    return np.array(unpack_runs(rle.frPyObjects([points.ravel().tolist()], *size)[0]["counts"].decode()))


def unpack_runs(text: str) -> list[int]:
    """COCO's compressed run lengths. pycocotools never shows them, and reads past the end of damaged ones."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - ord("0")
        if not 0 <= code < 64 or shift > 35:
            raise ShapeError("damaged run lengths")
        # Five bits of the number, low ones first, and a sixth that says whether more follow.
        value, shift = value | (code & 31) << shift, shift + 5
        if code < 32:
            signed = value - (1 << shift) if code & 16 else value
            runs.append(signed + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    if shift:
        raise ShapeError("damaged run lengths")
    return runs


def mask_runs(inside: np.ndarray) -> Runs:
    flat = inside.ravel("F")
    return np.diff(np.flatnonzero(np.diff(flat, prepend=False)), prepend=0, append=flat.size)


def paint_smallest_on_top(
    shapes: Sequence[tuple[int, list[Runs]]], size: Size, layers: Sequence[int] | None = None
) -> np.ndarray:
    """Paint each shape's parts in its class index. Within a layer there is no order, and a car lies on its road."""

    def depth(position: int) -> tuple[int, int, int]:
        index, parts = shapes[position]
        return layers[position] if layers else 0, -sum(int(runs[1::2].sum()) for runs in parts), index

    flat = np.zeros(size[0] * size[1], np.uint8)
    for index, parts in (shapes[position] for position in sorted(range(len(shapes)), key=depth)):
        for runs in parts:
            spanned = runs[1 : len(runs) // 2 * 2]  # from the first pixel inside to the last
            inside = np.repeat(np.arange(len(spanned)) % 2 == 0, spanned)
            flat[runs[0] : runs[0] + len(inside)][inside] = index
    return np.ascontiguousarray(flat.reshape(size, order="F"))
