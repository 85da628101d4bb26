"""Parts of the view that are not the scene: a bonnet, a timestamp, a fisheye's surround."""

import hashlib
import math
import os

import cv2
import numpy as np

from nightseg.data.pictures import Picture, read_with_transparency, resize_frame, white_level
from nightseg.errors import NightsegError

_SHAPE_TOLERANCE = 0.02
_MOST_MIDTONES = 0.1


class IgnoredArea:
    """From a picture that is white where pixels are ignored and black elsewhere, or painted on a transparent layer."""

    def __init__(self, mask: Picture) -> None:
        self._name = str(mask) if isinstance(mask, str | os.PathLike) else "The mask to ignore"
        if isinstance(mask, np.ndarray) and mask.dtype == bool:
            mask = mask.view(np.uint8)
        pixels, transparent = read_with_transparency(mask)
        levels = pixels.max(2)
        shown = levels if transparent is None else levels[~transparent]
        top = float(shown.max())
        if ((shown > 0.1 * top) & (shown < 0.9 * top)).mean() > _MOST_MIDTONES:
            raise NightsegError(
                f"{self._name} has many shades, so it is no mask. Paint it white where pixels are to be ignored, and "
                "black elsewhere."
            )
        self._mask = levels > top / 2
        if transparent is not None:
            self._mask = ~transparent & self._mask if shown.min() < top / 2 else ~transparent
        if self._mask.all():
            raise NightsegError(f"{self._name} would ignore every pixel. Paint what is to be segmented black.")

    @property
    def checksum(self) -> str:
        return hashlib.sha256(repr(self._mask.shape).encode() + np.packbits(self._mask).tobytes()).hexdigest()

    def check_fits(self, pixels: np.ndarray, name: str) -> None:
        (height, width), (own_height, own_width) = pixels.shape[:2], self._mask.shape
        if abs(math.log(width / height * own_height / own_width)) > _SHAPE_TOLERANCE:
            raise NightsegError(
                f"{name} is {width}x{height}, and {self._name} is {own_width}x{own_height}, which is another shape. "
                "Draw the mask on one of these frames."
            )

    def at(self, size: tuple[int, ...]) -> np.ndarray:
        """H×W booleans."""
        return cv2.resize(self._mask.view(np.uint8), size[1::-1], interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def filled_in(frame: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """A network's frame in which nothing is left of the `ignored` pixels, which are given at the picture's size.

    A network takes statistics of its whole input, and a flat patch would skew them. So the gap gets a mirror image of
    what lies around it, at the mean colour of all that is kept.
    """
    size, white = (frame.shape[0], frame.shape[1]), white_level(frame)
    gap = resize_frame(ignored * np.uint16(65535), size) > 0
    if gap.all() or not gap.any():
        return frame * ~gap[..., None]
    places, nearest = np.argwhere(gap), nearest_outside(gap)[gap]
    mirrored = (2 * nearest - places).clip(0, np.subtract(size, 1))
    sources = np.where(gap[tuple(mirrored.T)][:, None], nearest, mirrored)
    fill, mean = frame[tuple(sources.T)].astype(np.float32), np.float32(cv2.mean(frame, (~gap).view(np.uint8))[:3])
    # Darkening scales and brightening adds, so that neither clips the shadows nor magnifies their noise.
    fill *= np.minimum(mean / np.maximum(fill.mean(0, dtype=np.float64), 1e-9), 1)
    fill = np.minimum(fill + (mean - fill.mean(0, dtype=np.float64)), white).clip(0)
    filled = frame.copy()
    filled[gap] = fill if frame.dtype.kind == "f" else fill.round()
    return filled


def nearest_outside(gap: np.ndarray) -> np.ndarray:
    """H×W×2: for each pixel, the row and column of the nearest one that is not in `gap`."""
    _, labels = cv2.distanceTransformWithLabels(gap.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    return np.argwhere(~gap).astype(np.int32)[labels - 1]
