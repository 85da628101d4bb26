"""Materials, which are textures painted in metres, and a class."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from nightseg.data.classes import CITYSCAPES_NAMES, IGNORE, Classes
from nightseg.streets.draws import Colour

CLASSES = Classes.named((*CITYSCAPES_NAMES, "ego vehicle"))
# The radiance of the brightest lamp. A texel stores the fourth root of its share of this.
BRIGHTEST = 400.0


@dataclass(frozen=True)
class Finish:
    """How a surface shines: as varnish does, by its own light, and straight back at headlights as a sign does."""

    gloss: float = 0
    glow: float = 0
    retroreflection: float = 0

    def levels(self) -> tuple[float, float, float]:
        return 255 * self.gloss, 255 * (self.glow / BRIGHTEST) ** 0.25, 255 * self.retroreflection


MATTE, GLOSSY, REFLECTIVE = Finish(), Finish(gloss=1), Finish(retroreflection=1)


class Material:
    """A texture of `size` metres that repeats. `label` is a class, or None for clutter that no class covers.

    `grime` is how much stains change its colour, and `bumps` how much they tilt its surface.
    """

    def __init__(
        self,
        label: str | None,
        colour: Colour,
        finish: Finish = MATTE,
        size: tuple[float, float] = (1, 1),
        texels_per_metre: float = 1,
        grime: float = 0.2,
        bumps: float = 0,
    ) -> None:
        self.label = IGNORE if label is None else CLASSES.names.index(label)
        self.size, self.grime, self.bumps = size, grime, bumps
        columns, rows = (max(round(side * texels_per_metre), 1) for side in size)
        self._scale = np.array([columns / size[0], -rows / size[1]])
        self.colours, self.finishes = np.empty((2, rows, columns, 3), np.uint8)
        self.rectangle(0, 0, *size, colour, finish)

    def rectangle(
        self, x: float, y: float, width: float, height: float, colour: Colour, finish: Finish = MATTE
    ) -> None:
        """From its lower left corner."""
        across, down = self._scale.tolist()
        rows = len(self.colours)
        first = (round(x * across), rows + round((y + height) * down))
        last = (max(round((x + width) * across) - 1, first[0]), max(rows + round(y * down) - 1, first[1]))
        for image, levels in self._layers(colour, finish):
            cv2.rectangle(image, first, last, levels, cv2.FILLED)

    def polygon(self, corners: Sequence | np.ndarray, colour: Colour, finish: Finish = MATTE) -> None:
        for image, levels in self._layers(colour, finish):
            cv2.fillPoly(image, [self._texels(corners)], levels)

    def ellipse(
        self, x: float, y: float, radii: float | Sequence[float], colour: Colour, finish: Finish = MATTE
    ) -> None:
        self.polygon(circle(20) * radii + (x, y), colour, finish)

    def line(self, points: Sequence | np.ndarray, width: float, colour: Colour, finish: Finish = MATTE) -> None:
        for image, levels in self._layers(colour, finish):
            cv2.polylines(image, [self._texels(points)], False, levels, max(round(width * self._scale[0]), 1))

    def text(self, words: str, box: Sequence[float], colour: Colour, finish: Finish = MATTE) -> None:
        """Stretch the words over `box`: x, y, width and height."""
        (columns, rows), descent = cv2.getTextSize(words, cv2.FONT_HERSHEY_DUPLEX, 0.8, 2)
        ink = np.zeros((rows + descent, columns), np.uint8)
        cv2.putText(ink, words, (0, rows), cv2.FONT_HERSHEY_DUPLEX, 0.8, 255, 2)
        x, y, width, height = box
        (left, top), (right, bottom) = self._texels([(x, y + height), (x + width, y)]).clip(0)
        for image, levels in self._layers(colour, finish):
            if (area := image[top:bottom, left:right]).size:
                area[cv2.resize(ink, area.shape[1::-1], interpolation=cv2.INTER_AREA) > 100] = levels

    def tint(self, factors: np.ndarray) -> None:
        """Multiply the colours by a coarse grid of factors, one or three to a cell."""
        enlarged = cv2.resize(factors.astype(np.float32), self.colours.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        self.colours[:] = (self.colours * np.atleast_3d(enlarged)).clip(0, 255)

    def _texels(self, points: Sequence | np.ndarray) -> np.ndarray:
        return (np.asarray(points) * self._scale + (0, len(self.colours))).astype(np.int32)

    def _layers(self, colour: Colour, finish: Finish) -> list[tuple[np.ndarray, Sequence[float]]]:
        levels = (np.ones(3) * colour * 255).clip(0, 255).tolist()
        return [(self.colours, levels), (self.finishes, finish.levels())]


def circle(corners: int, start: float = 0) -> np.ndarray:
    """The corners of a regular polygon of radius 1, anticlockwise from the angle `start`."""
    angles = start + np.arange(corners) * (2 * np.pi / corners)
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def unlit(colour: Colour) -> np.ndarray:
    """The colour of a lamp that is off."""
    return 0.55 * np.asarray(colour)
