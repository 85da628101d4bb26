"""Drawing a result over its picture, and the legend that names the colours."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nightseg.data.classes import Classes, meaning, spelling
from nightseg.data.pictures import to_bytes, white_level
from nightseg.errors import UsageError, unknown

OPACITY = 0.45
_READABLE_BRIGHTNESS, _STRONGEST_POWER = 0.3, 0.45
_LEAST_LISTED_SHARE = 0.0002
_FRAMES_UNTIL_DIMMED = 60
_SMALLEST_WITH_LEGEND = (120, 160)
_LONGEST_NAME = 24
_PIXELS_IN_BAND = 2**18


@dataclass(frozen=True)
class Style:
    """`shown` holds the indices of the classes to draw, or is None for all."""

    opacity: float = OPACITY
    outlines: bool = False
    side_by_side: bool = False
    shown: Collection[int] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.opacity <= 1:
            raise UsageError(f"The opacity must be from 0 to 1, not {self.opacity}.")

    def indices(self, classes: Classes) -> list[int]:
        return list(range(len(classes))) if self.shown is None else sorted(self.shown)


def class_index(name: str, classes: Classes) -> int:
    """The index of the class with this name, or with a common synonym of it."""
    for key in (spelling, meaning):
        if (wanted := key(str(name))) in (known := list(map(key, classes.names))):
            return known.index(wanted)
    raise unknown("class", str(name), classes.names)


def class_indices(names: str | Collection[str] | None, classes: Classes) -> set[int] | None:
    """Each of `names` is a class, or several with commas between them. None if there are none."""
    listed = [names] if isinstance(names, str) else names or ()
    parts = (part for name in listed for part in ([name] if name in classes.names else name.split(",")))
    return {class_index(part, classes) for part in parts if part.strip()} or None


def draw_overlay(picture: np.ndarray, mask: np.ndarray, classes: Classes, style: Style) -> np.ndarray:
    """H×W×3 bytes, or twice as wide side by side. Pixels without a shown class stay as they are."""
    mask, palette = mask.astype(np.uint8, copy=False), classes.palette()
    hidden_values = np.isin(np.arange(256), style.indices(classes), invert=True)
    power = _brightening_power(picture, mask, len(classes)) if style.opacity else 1
    drawn = cv2.applyColorMap(mask, palette[:, None])
    hides_some = style.shown is not None or mask.max() >= len(classes)
    step = max(_PIXELS_IN_BAND // mask.shape[1], 1)  # so that a huge picture is never copied whole
    for rows in (slice(top, top + step) for top in range(0, len(mask), step)):
        band, under = drawn[rows], _raised(picture[rows], power) if power < 1 else to_bytes(picture[rows])
        cv2.addWeighted(under, 1 - style.opacity, band, style.opacity, 0, dst=band)
        if hides_some:
            cv2.copyTo(to_bytes(picture[rows]), cv2.LUT(mask[rows], hidden_values.view(np.uint8)), band)
    if style.outlines:
        reach = np.ones((2 * max(round(min(mask.shape) / 720), 1) + 1,) * 2, np.uint8)
        edges = np.nonzero(cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, reach))
        paler = palette // 3 * 2 + 85  # navy would not show at night
        drawn[edges] = np.where(hidden_values[mask[edges], None], drawn[edges], paler[mask[edges]])
    return np.hstack([to_bytes(picture), drawn]) if style.side_by_side else drawn


def _brightening_power(picture: np.ndarray, mask: np.ndarray, class_count: int) -> float:
    """The power that lets a dark picture's detail show through the colours. It is 1 for a bright picture."""
    step = max(8, len(mask) // 64)
    sample = picture[::step, ::step][mask[::step, ::step] < class_count]
    mean = max(float(sample.mean()) / white_level(picture), 1e-4) if sample.size else 1
    return max(math.log(_READABLE_BRIGHTNESS) / math.log(min(mean, _READABLE_BRIGHTNESS)), _STRONGEST_POWER)


def _raised(pixels: np.ndarray, power: float) -> np.ndarray:
    if pixels.dtype.kind == "f":
        return to_bytes(pixels**power)
    curve = to_bytes(np.linspace(0, 1, white_level(pixels) + 1) ** power)
    return cv2.LUT(pixels, curve) if pixels.dtype == np.uint8 else curve[pixels]


class Legend:
    """Names along the top edge. In a video, a class keeps the place that it first got, and dims while it is away."""

    def __init__(self, classes: Classes, style: Style) -> None:
        self._classes, self._style = classes, style
        self._frames_away: dict[int, int] = {}

    def draw(self, overlay: np.ndarray, shares: Mapping[str, float]) -> None:
        """Take the next frame's shares, and draw on its overlay."""
        for index in self._style.indices(self._classes):
            if shares[self._classes.names[index]] >= _LEAST_LISTED_SHARE:
                self._frames_away[index] = 0
            elif index in self._frames_away:
                self._frames_away[index] += 1
        area = overlay[:, overlay.shape[1] // 2 :] if self._style.side_by_side else overlay
        height, width = area.shape[:2]
        if height < _SMALLEST_WITH_LEGEND[0] or width < _SMALLEST_WITH_LEGEND[1]:
            return
        text_size, left, top = max(min(height, width) // 40, 10), 0, 0
        for index, away in self._frames_away.items():
            name, colour = self._classes.names[index], self._classes.colours[index]
            entry = _entry(name, colour, text_size, away > _FRAMES_UNTIL_DIMMED)[:, :width]
            if left + entry.shape[1] > width:
                left, top = 0, top + len(entry)
            if top + len(entry) > height / 3:
                return
            area[top : top + len(entry), left : left + entry.shape[1]] = entry
            left += entry.shape[1]


@cache
def _entry(name: str, colour: tuple[int, int, int], text_size: int, dimmed: bool) -> np.ndarray:
    text = " ".join(name.split())
    text = text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"
    font, margin = ImageFont.truetype(_font_file(), text_size), text_size // 3
    height, text_left = text_size + 2 * margin, text_size + 2 * margin
    entry = Image.new("RGB", (text_left + math.ceil(font.getlength(text)) + 2 * margin, height), (24, 24, 24))
    pen, ink = ImageDraw.Draw(entry), (120,) * 3 if dimmed else (240,) * 3
    pen.rectangle((margin, margin, margin + text_size - 1, margin + text_size - 1), colour, (150, 150, 150))
    pen.text((text_left, height / 2), text, ink, font, "lm")
    return np.asarray(entry)


def _font_file() -> Path:
    """Matplotlib's font has far more letters than Pillow's own. Importing Matplotlib to ask for it would be slow."""
    package = find_spec("matplotlib")
    assert package and package.origin
    return Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
