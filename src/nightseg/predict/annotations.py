"""What the formats for labelling tools share."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nightseg.data.classes import IGNORE, Classes

# Pixels outside every shape would be read back as background, so ignored ones get shapes with this label.
IGNORE_LABEL = "ignore"


@dataclass(frozen=True)
class Annotated:
    """A picture's path under images/, and its `shapes` in the format's own form, as plain JSON values."""

    picture: str
    width: int
    height: int
    confidence: float
    shapes: list[Any]


# Starts again from the first picture at each call.
Pictures = Callable[[], Iterator[Annotated]]


class Annotator:
    """Writes the label files of a data set. This base class gives the plain layout, whose masks are written anyway."""

    # The files at the top of the data set, which `contents` fills.
    files: tuple[str, ...] = ("classes.txt",)

    def __init__(self, classes: Classes) -> None:
        self._classes, self._ignores = classes, False

    def annotate(self, picture: str, mask: np.ndarray, confidence: float) -> Annotated:
        """One picture's shapes. Any thread may call it."""
        if (mask == IGNORE).any():
            self._ignores = True
        return Annotated(picture, mask.shape[1], mask.shape[0], round(confidence, 4), self.shapes(mask))

    def own_file(self, annotated: Annotated) -> tuple[str, str] | None:
        """The path and text of a picture's own label file, in a format that has one."""
        return None

    def contents(self, pictures: Pictures) -> list[Iterable[str]]:
        """The text of each of `files`, in pieces."""
        return [self.class_list_text()]

    def shapes(self, mask: np.ndarray) -> list[Any]:
        """The mask in the format's own terms, as plain JSON values."""
        return []

    def label_number(self, value: int) -> int:
        """A mask value's label number. Ignored pixels come after the last class."""
        return min(value, len(self._classes))

    def label_name(self, value: int) -> str:
        return IGNORE_LABEL if value == IGNORE else self._classes.names[value]

    def label_colours(self) -> dict[str, str]:
        """Every label in order, with its colour."""
        colours = ["#{:02x}{:02x}{:02x}".format(*colour) for colour in self._classes.colours]
        return dict(zip(self._classes.names, colours, strict=True)) | (
            {IGNORE_LABEL: "#000000"} if self._ignores else {}
        )

    def class_list_text(self) -> Iterator[str]:
        for name in self._classes.names:
            yield f"{name}\n" if re.fullmatch(r"[^\W\d]+([ -][^\W\d]+)*", name) else f'"{name}"\n'


def json_list(items: Iterable[Any]) -> Iterator[str]:
    yield "["
    for position, item in enumerate(items):
        yield f"{',' if position else ''}\n{json.dumps(item)}"
    yield "\n]"
