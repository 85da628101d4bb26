"""A labelled data set, whatever layout it came in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nightseg.data.classes import Classes, Encoding
from nightseg.data.masks import decode, open_mask
from nightseg.data.pictures import read_picture, upright_size
from nightseg.errors import NightsegError

Size = tuple[int, int]
Drawing = Callable[[Size], np.ndarray]


@dataclass(frozen=True)
class Frame:
    """A picture and its label: a mask file, shapes to draw at the picture's size, or one class for the whole."""

    picture: Path
    label: Path | Drawing | int
    # The size that the shapes were drawn at, if their file says.
    canvas: Size | None = None


@dataclass
class Dataset:
    """`faults` would spoil a run, and `notes` are decisions that the user should hear of."""

    layout: str
    classes: Classes
    frames: Sequence[Frame]
    encoding: Encoding = field(default_factory=lambda: Encoding({}))
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    name: str = ""
    split: str = ""
    splits: tuple[str, ...] = ()
    # The class list file that the layout has read, if any.
    class_list: Path | None = None
    # Whether the labels may be a few corrections, so that one class alone is no sign of a fault.
    partial: bool = False

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def classifies(self) -> bool:
        return bool(self.frames) and isinstance(self.frames[0].label, int)

    def label(self, index: int, size: Size | None = None) -> tuple[np.ndarray, int]:
        """Class indices (1×1 for a whole picture's), and the count of stray pixels. `size` is the picture's."""
        frame = self.frames[index]
        if isinstance(frame.label, int):
            return np.full((1, 1), frame.label, np.int16), 0
        if not isinstance(frame.label, Path):
            size = size or upright_size(frame.picture)
            if frame.canvas not in (None, size):
                raise NightsegError(f"{describe_sizes(frame, frame.canvas or size, size)}. Label the upright picture.")
            return frame.label(size), 0
        mask, strays = decode(open_mask(frame.label), self.encoding)
        if size and mask.shape != size:
            raise NightsegError(f"{describe_sizes(frame, mask.shape, size)}. Export the mask at the picture's size.")
        return mask, strays

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        pixels = read_picture(self.frames[index].picture)
        return pixels, self.label(index, (pixels.shape[0], pixels.shape[1]))[0]

    def raise_faults(self, faults: Sequence[str] | None = None) -> None:
        faults = self.faults if faults is None else faults
        if len(faults) == 1:
            raise NightsegError(faults[0])
        if faults:
            notes = [f"Note: {note}" for note in self.notes[:5]]
            more = f"\n  … `nightseg check {self.name}` lists them all." if len(faults) > 10 else ""
            raise NightsegError("\n  ".join([f"{self.name} has {len(faults)} faults:", *faults[:10], *notes]) + more)


def describe_sizes(frame: Frame, label: Sequence[int], picture: Size) -> str:
    what = frame.label if isinstance(frame.label, Path) else f"The drawing for {frame.picture}"
    return (
        f"{what} is {label[1]}×{label[0]}, but its picture {frame.picture.name} is {picture[1]}×{picture[0]} "
        "when upright"
    )


def evenly_spaced(count: int, most: int) -> list[int]:
    """At most `most` indices, evenly over `count`."""
    return sorted({(2 * step + 1) * count // (2 * most) for step in range(most)}) if count else []
