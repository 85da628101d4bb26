"""Class lists: names, colours, the well-known ones, and the files that users write them in."""

import colorsys
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nightseg.errors import NightsegError
from nightseg.files import read_text

IGNORE = 255
Colour = tuple[int, int, int]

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


_KNOWN_COLOURS = {meaning(name): colour for name, _, colour in _CITYSCAPES} | {"background": (0, 0, 0)}


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    colours: tuple[Colour, ...]

    @classmethod
    def named(
        cls, names: Sequence[str], colours: Sequence[Colour] | None = None, source: object = "The class list"
    ) -> "Classes":
        """Without `colours`, street classes get their Cityscapes colours and the others distinct hues."""
        if not 1 <= len(names) <= 10_000:
            raise NightsegError(f"{source} has {len(names)} classes. List the classes, one a line.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise NightsegError(f"{source} names '{repeated[0]}' twice. Give each class its own name.")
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

_COLOURED_LINE = re.compile(r"(.+?)[\s,;:]+(?:#([0-9a-fA-F]{6})|\(?(\d+)[\s,]+(\d+)[\s,]+(\d+)\)?)")


def read_class_list(path: Path) -> tuple[Classes, list[Colour] | None]:
    """Read one name a line, each optionally followed by `#rrggbb` or `R G B`.

    Also gives the colours of lines named "ignore", or None if the list has no colours.
    """
    lines = [line.strip() for line in read_text(path).splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    matches = [match for line in lines if (match := _COLOURED_LINE.fullmatch(line))]
    if not matches:
        return Classes.named(lines, source=path), None
    if len(matches) < len(lines):
        raise NightsegError(f"{path} gives a colour for some classes only. Give one on every line, or on none.")
    colours = [parse_colour(bytes.fromhex(match[2]) if match[2] else match.groups()[2:], path) for match in matches]
    named = list(zip([match[1] for match in matches], colours, strict=True))
    kept = [(name, colour) for name, colour in named if name.casefold() != "ignore"]
    void = [colour for name, colour in named if name.casefold() == "ignore"]
    return coloured_classes(kept, path), void


def coloured_classes(named: Sequence[tuple[str, Colour]], source: Path) -> Classes:
    if len({colour for _, colour in named}) < len(named):
        raise NightsegError(f"{source} gives two classes one colour, so the masks cannot tell them apart.")
    return Classes.named([name for name, _ in named], [colour for _, colour in named], source)


def parse_colour(parts: Sequence[int | str], source: Path) -> Colour:
    if len(parts) != 3 or not all(str(part).strip().isdecimal() and int(part) < 256 for part in parts):
        raise NightsegError(f"{source} has the colour {tuple(parts)}, which is not three numbers from 0 to 255.")
    return int(parts[0]), int(parts[1]), int(parts[2])
