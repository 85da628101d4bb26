"""Class lists: names, colours, the well-known ones, and what masks hold for each class."""

import colorsys
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from nightseg.data.class_lines import MAX_LINES, ClassLine, Colour, is_ignored, line_error, read_class_lines
from nightseg.errors import NightsegError

IGNORE = 255
INVALID = 254  # what an encoding's table gives for a value that it does not know; it caps a mask at 254 classes

# Name, label id and colour, in train-id order.
_CITYSCAPES: tuple[tuple[str, int, Colour], ...] = (
    ("road", 7, (128, 64, 128)),
    ("sidewalk", 8, (244, 35, 232)),
    ("building", 11, (70, 70, 70)),
    ("wall", 12, (102, 102, 156)),
    ("fence", 13, (190, 153, 153)),
    ("pole", 17, (153, 153, 153)),
    ("traffic light", 19, (250, 170, 30)),
    ("traffic sign", 20, (220, 220, 0)),
    ("vegetation", 21, (107, 142, 35)),
    ("terrain", 22, (152, 251, 152)),
    ("sky", 23, (70, 130, 180)),
    ("person", 24, (220, 20, 60)),
    ("rider", 25, (255, 0, 0)),
    ("car", 26, (0, 0, 142)),
    ("truck", 27, (0, 0, 70)),
    ("bus", 28, (0, 60, 100)),
    ("train", 31, (0, 80, 100)),
    ("motorcycle", 32, (0, 0, 230)),
    ("bicycle", 33, (119, 11, 32)),
)
CITYSCAPES_NAMES = tuple(name for name, _, _ in _CITYSCAPES)
CITYSCAPES_IDS = tuple(label_id for _, label_id, _ in _CITYSCAPES)
CAMVID_NAMES = (
    "sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car", "pedestrian", "bicyclist",
)  # fmt: skip

# Other words for the same class.
_SYNONYMS = {
    "pavement": "sidewalk",
    "tree": "vegetation",
    "sign": "trafficsign",
    "signsymbol": "trafficsign",
    "columnpole": "pole",
    "pedestrian": "person",
    "bicyclist": "rider",
    "cyclist": "rider",
    "bike": "bicycle",
    "motorbike": "motorcycle",
}


def spelling(name: str) -> str:
    """A name without its case and separators."""
    return re.sub(r"[\s_-]", "", name.casefold())


def meaning(name: str) -> str:
    return _SYNONYMS.get(spelling(name), spelling(name))


_KNOWN_COLOURS = {meaning(name): colour for name, _, colour in _CITYSCAPES}
_KNOWN_COLOURS |= {"background": (0, 0, 0), "egovehicle": (0, 170, 160)}


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    colours: tuple[Colour, ...]

    @classmethod
    def named(
        cls, names: Sequence[str], colours: Sequence[Colour] | None = None, source: object = "The class list"
    ) -> "Classes":
        """Without `colours`, street classes get their Cityscapes colours and the others distinct hues."""
        if not 1 <= len(names) <= MAX_LINES:
            raise NightsegError(f"{source} has {len(names)} classes. List the classes, one a line.")
        seen: dict[str, str] = {}
        for name in names:
            if not name.strip():
                raise NightsegError(f"{source} has a class without a name. Name it.")
            if first := seen.get(spelling(name)):
                again = "" if first == name else f", the second time as '{name}'"
                raise NightsegError(f"{source} names '{first}' twice{again}. Give each class one name of its own.")
            seen[spelling(name)] = name
        if colours is None:
            unused: dict[str, Colour | None] = dict(_KNOWN_COLOURS)
            colours = [unused.pop(meaning(name), None) or _hue(index) for index, name in enumerate(names)]
        return cls(tuple(names), tuple((int(r), int(g), int(b)) for r, g, b in colours))

    def __len__(self) -> int:
        return len(self.names)

    def palette(self) -> np.ndarray:
        """256×3 bytes, black past the last class."""
        palette = np.zeros((256, 3), np.uint8)
        palette[: len(self)] = self.colours[:256]
        return palette


def _hue(index: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(0.08 + index * 0.618034, 0.85, 1 - 0.2 * (index % 3))
    return round(255 * red), round(255 * green), round(255 * blue)


CITYSCAPES = Classes.named(CITYSCAPES_NAMES)
CAMVID = Classes.named(CAMVID_NAMES)


@dataclass(frozen=True)
class Encoding:
    """What the values and colours in a data set's mask files mean. It is decided once for the whole set."""

    values: Mapping[int, int]
    colours: Mapping[Colour, int] | None = None
    # Whether a grey file may be a colour mask that an optimiser saved in one channel.
    grey_may_be_colour: bool = False

    @classmethod
    def of_indices(cls, count: int, ignored: Sequence[int] = (IGNORE,)) -> "Encoding":
        return cls({index: index for index in range(count)} | dict.fromkeys(ignored, IGNORE))

    @classmethod
    def of_colours(cls, classes: Classes) -> "Encoding":
        colours = {colour: index for index, colour in enumerate(classes.colours)}
        return cls(cls.of_indices(len(classes)).values, colours)

    @cached_property
    def table(self) -> np.ndarray:
        return np.array([self.values.get(value, INVALID) for value in range(256)], np.uint8)


def read_class_list(path: Path) -> tuple[Classes, list[Colour] | None]:
    """The classes in a text file, and the colours that it ignores, or None if it gives no colours."""
    classes, encoding = classes_of(read_class_lines(path), path)
    colours = encoding.colours
    return classes, None if colours is None else [colour for colour, index in colours.items() if index == IGNORE]


def classes_of(lines: Sequence[ClassLine], path: Path, *, by_position: bool = False) -> tuple[Classes, Encoding]:
    """A list's classes, and what masks hold for them.

    `by_position` says that masks hold each line's position, and that its colour is only for show.
    """
    values = list(range(len(lines))) if by_position else _mask_values(lines, path)
    entries = sorted(zip(values, lines, strict=True), key=lambda entry: entry[0])
    kept = [line for _, line in entries if not _is_no_class(line)]
    _require_all_or_none(path, kept, "colour")

    firsts: dict[str, ClassLine] = {}
    for line in kept:
        first = firsts.setdefault(spelling(line.name), line)
        # One class may have several colours or numbers.
        if first is not line and (first.name != line.name or (first.value, first.colour) == (line.value, line.colour)):
            problem = f"the class is named twice, as '{first.name}' on line {first.number} too. Keep one, or rename it."
            raise line_error(path, line, problem)
    names = ["background" if line.name == "_background_" else line.name for line in firsts.values()]
    colours = [line.colour for line in firsts.values() if line.colour]
    classes = Classes.named(names, colours or None, path)

    positions = {key: index for index, key in enumerate(firsts)}
    indices = {line: IGNORE if _is_no_class(line) else positions[spelling(line.name)] for line in lines}
    table = {IGNORE: IGNORE} | {value: indices[line] for value, line in entries}
    return classes, Encoding(table, _colour_table(path, indices) if colours and not by_position else None)


def _is_no_class(line: ClassLine) -> bool:
    return is_ignored(line.name) or (line.value in (-1, IGNORE) and is_unlabelled(line.name))


def is_unlabelled(name: str) -> bool:
    """Some data sets ignore the class of this name, and others score it as their background."""
    return spelling(name) in ("unlabeled", "unlabelled")


def _mask_values(lines: Sequence[ClassLine], path: Path) -> list[int]:
    """Each line's own number, or else its position."""
    _require_all_or_none(path, [line for line in lines if not _is_no_class(line)], "value")
    numbered = any(line.value is not None and not _is_no_class(line) for line in lines)
    values, position = [], 0
    owners: dict[int, ClassLine] = {}
    for line in lines:
        if line.value is not None:
            if not -1 <= line.value <= 255:
                raise line_error(path, line, f"masks hold values from 0 to 255, not {line.value}.")
            value = line.value % 256
            position += line.value == position
        elif numbered or line.name == "__ignore__" or (line.colour and line.name.casefold() == "ignore"):
            value = IGNORE  # LabelMe's first line, and a line that only gives a colour to ignore, take no position
        else:
            value, position = position, position + 1
        owner = owners.setdefault(value, line)
        if owner.name != line.name and not (_is_no_class(owner) and _is_no_class(line)):
            raise line_error(path, line, f"the value {value} is also line {owner.number}'s. Give each class its own.")
        values.append(value)
    return values


def _require_all_or_none(path: Path, lines: Sequence[ClassLine], field: str) -> None:
    having = [line for line in lines if getattr(line, field) is not None]
    lacking = [line for line in lines if getattr(line, field) is None]
    if having and lacking:
        what = "a colour" if field == "colour" else "a number"
        problem = f"the list gives {what} for some classes only: line {having[0].number} has one, and this has not."
        advice = "" if field == "colour" else " Put a name that holds a number in quotes, and # before a title."
        raise line_error(path, lacking[0], f"{problem} Give one on every line, or on none.{advice}")


def _colour_table(path: Path, indices: Mapping[ClassLine, int]) -> dict[Colour, int] | None:
    owners: dict[Colour, ClassLine] = {}
    for line, index in indices.items():
        if line.colour and indices[owner := owners.setdefault(line.colour, line)] != index:
            if line.value is not None:
                return None  # the numbers tell the classes apart
            problem = f"line {owner.number} has the same colour, so the masks cannot tell the two classes apart."
            raise line_error(path, line, problem)
    return {colour: indices[line] for colour, line in owners.items()}
