"""The motion between two frames, by optical flow on small copies of them."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from nightseg.data.pictures import halved_down_to, white_level

_THUMBNAIL_PIXELS = 240 * 135
_SHORTEST_SIDE = 48  # the optical flow needs room for its patches
# Differences between frames, in 8-bit levels.
_LEAST_NOISE, _MOST_NOISE = 0.5, 2.5
_TOLERATED_CONTRAST = 0.04


class Thumbnail:
    """A frame made small, with little noise left. `shape` is the frame's own."""

    def __init__(self, picture: np.ndarray, ignored: np.ndarray | None) -> None:
        self.shape = picture.shape
        if ignored is not None:
            picture = cv2.copyTo(picture, (~ignored).view(np.uint8))
        zoom = min(math.sqrt(_THUMBNAIL_PIXELS / (picture.shape[0] * picture.shape[1])), 1)
        height, width = (max(round(side * zoom), _SHORTEST_SIDE) for side in picture.shape[:2])
        small = resized(halved_down_to(picture, (height, width)), (height, width))
        levels = np.multiply(small, 255 / white_level(picture), dtype=np.float32)
        self.colours = cv2.GaussianBlur(levels, (7, 7), 1.2)
        self.grey = cv2.cvtColor(self.colours, cv2.COLOR_RGB2GRAY)
        self.lifted_grey = cv2.convertScaleAbs(np.sqrt(255 * self.grey))  # bytes that spend more range on the dark


@dataclass(frozen=True)
class Motion:
    """Maps at a thumbnail's size, of where each pixel of one frame is in another.

    `error` is the difference that is left after moving, in 8-bit levels. `changed` goes from 0 where that is only
    noise to 1 where something else is seen.
    """

    flow: np.ndarray
    moves: np.ndarray
    error: np.ndarray
    changed: np.ndarray

    def positions(self, size: tuple[int, ...]) -> np.ndarray:
        """For maps of `size` (height, width): the x and y of each pixel in the other frame."""
        return _positions(resized(self.flow, size) * np.divide(size, self.flow.shape[:2], dtype=np.float32)[::-1])


def find_motion(frame: Thumbnail, other: Thumbnail) -> Motion:
    estimator = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(1)
    estimator.setVariationalRefinementIterations(0)  # it doubles the time, and the masks gain nothing
    flow = estimator.calc(frame.lifted_grey, other.lifted_grey, None)
    unmoved_error = _difference(frame.colours, other.colours)
    error = _difference(frame.colours, _sampled(other.colours, _positions(flow)))
    noise = float(np.clip(np.median(error[::4, ::4]), _LEAST_NOISE, _MOST_NOISE))
    # In dark, flat places the flow follows the noise, so it is used only where it explains more than that.
    moves = cv2.blur(unmoved_error - error, (15, 15)) > 0.5 * noise
    error = cv2.copyTo(error, moves.view(np.uint8), unmoved_error)
    changed = np.clip(error / (3 * noise + _TOLERATED_CONTRAST * frame.grey) - 1, 0, 1)
    return Motion(cv2.copyTo(flow, moves.view(np.uint8)), moves, error, changed)


def warped(planes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """C×h×w maps of the other frame, moved to where their content is in this one."""
    return np.stack([_sampled(plane, positions) for plane in planes])


def resized(plane: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Bilinearly where that skips no pixel, since an area mean takes several times as long."""
    area_mean = len(plane) > 2 * size[0]
    return cv2.resize(plane, size[::-1], interpolation=cv2.INTER_AREA if area_mean else cv2.INTER_LINEAR)


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(cv2.absdiff(first, second))
    return np.maximum(np.maximum(red, green), blue)


def _positions(flow: np.ndarray) -> np.ndarray:
    positions = flow.copy()
    positions[..., 0] += np.arange(flow.shape[1], dtype=np.float32)
    positions[..., 1] += np.arange(flow.shape[0], dtype=np.float32)[:, None]
    return positions


def _sampled(plane: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return cv2.remap(plane, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
