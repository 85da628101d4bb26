"""The size at which a network sees a picture. What users give is width, then height; all else is height, then width."""

import math
import re
from numbers import Integral
from typing import Literal

from nightseg.card import SHORTEST_SIDE, Card, longest_side, working_size
from nightseg.errors import NightsegError, UsageError

SizeLike = tuple[int, int] | str
AskedSize = tuple[int, int] | Literal["full"]

MAX_SIDE = 16_384
MAX_SEEN_PIXELS = 7680 * 4320
# Instance norm takes its statistics deep in the network, so such a model cannot work in tiles.
MAX_UNTILED_PIXELS = 3840 * 2160
_WIDESCREEN = 16 / 9
# A picture this much longer than a widescreen frame, and than the model's own frames, is a panorama or a strip.
_PANORAMA_FROM = 1.25
_MOST_FRAMES_IN_PANORAMA = 32
_MOST_PANORAMA_ZOOM = 4


def parse_size(size: SizeLike, allow_full: bool = True) -> AskedSize:
    """From "1280x720", `(1280, 720)` or "full"."""
    sides: object = size
    if isinstance(size, str):
        if allow_full and size.strip().lower() == "full":
            return "full"
        typed = re.fullmatch(r"\s*([0-9]{1,9})\s*[xX×]\s*([0-9]{1,9})\s*", size)
        sides = typed and (int(typed[1]), int(typed[2]))
    form = f"Give it as WxH, such as 1280x720{', or as full' if allow_full else ''}."
    if not (isinstance(sides, tuple | list) and len(sides) == 2 and all(isinstance(one, Integral) for one in sides)):
        raise UsageError(f"The size {size!r} is not a width and a height in pixels. {form}")
    width, height = map(int, sides)
    if min(width, height) < SHORTEST_SIDE or max(width, height) > MAX_SIDE or width * height > MAX_SEEN_PIXELS:
        raise UsageError(
            f"The size {width}x{height} is outside the limits: sides from {SHORTEST_SIDE} to {MAX_SIDE}, and no more "
            f"pixels than 7680x4320. {form}"
        )
    return width, height


def seen_size(card: Card, height: int, width: int, asked: AskedSize | None, name: str) -> tuple[int, int]:
    """The area of `asked`, or of the model's own size, in the picture's shape. A panorama gets that scale instead."""
    most = MAX_SEEN_PIXELS if card.works_in_tiles else MAX_UNTILED_PIXELS
    if asked == "full":
        seen = max(height, SHORTEST_SIDE), max(width, SHORTEST_SIDE)
        if math.prod(seen) > most:
            raise NightsegError(
                f"{name} is {width}x{height}, and this model sees at most {most / 1e6:.1f} megapixels. "
                "Give --size as WxH, such as 3840x2160."
            )
        return seen
    size = card.size if asked is None else (asked[1], asked[0])
    fitted = working_size(height, width, size, card.stretch)
    if card.stretch or card.classifies:
        return fitted
    zoom = min(_panorama_zoom(height, width, size), math.sqrt(most / (height * width)))
    seen = int(height * zoom + 0.5), int(width * zoom + 0.5)
    larger = math.prod(seen) > math.prod(fitted) or max(fitted) == longest_side(size)
    return seen if larger and min(seen) >= SHORTEST_SIDE else fitted


def _panorama_zoom(height: int, width: int, size: tuple[int, int]) -> float:
    """The zoom that one frame of a row or a column of frames would get. It is 0 for a picture of an ordinary shape."""
    area, frame_shape = math.prod(size), max(_WIDESCREEN, max(size) / min(size))
    if max(height, width) / min(height, width) <= _PANORAMA_FROM * frame_shape:
        return 0
    frame_area = height * height * frame_shape if width > height else width * width / frame_shape
    zoom = min(math.sqrt(area / frame_area), math.sqrt(_MOST_FRAMES_IN_PANORAMA * area / (height * width)))
    return max(min(zoom, _MOST_PANORAMA_ZOOM), math.sqrt(area / (height * width)))
