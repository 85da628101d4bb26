"""Which frames of the footage a teacher labels first, since it may have time for only some."""

import cv2
import numpy as np

from nightseg.data.dataset import evenly_spaced
from nightseg.data.pictures import to_float
from nightseg.training.sources import Source

_CHECKED_FRAMES = 8


def checked_frames(footage: Source) -> list[int]:
    """Those on which the harm check compares models."""
    return evenly_spaced(len(footage), _CHECKED_FRAMES)


def clear_first(footage: Source) -> list[int]:
    """A random order that favours frames with much to see."""
    detail = np.array([_visible_detail(_shrunk(footage.store[index][0])) for index in range(len(footage))])
    keys = 3 * np.log(detail + 1e-3) + np.random.default_rng(0).gumbel(size=len(detail))
    return np.argsort(-keys, kind="stable").tolist()


def varied_first(footage: Source, among: list[int], count: int) -> list[int]:
    """Farthest-point sampling: each frame has the most to see × the distance in looks to the frames before it."""
    small = [_shrunk(footage.store[index][0]) for index in among]
    detail = np.array(list(map(_visible_detail, small))) + 1e-6
    looks = np.array([cv2.resize(one, (16, 9), interpolation=cv2.INTER_AREA).ravel() for one in small])
    looks = (looks - looks.mean(1, keepdims=True)) / (looks.std(1, keepdims=True) + 1e-3)
    nearest, chosen = np.full(len(among), 1e6), []
    for _ in range(min(count, len(among))):
        chosen.append(best := int((np.sqrt(detail) * nearest).argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(looks - looks[best], axis=1))
        nearest[best] = -1
    return [among[position] for position in chosen]


def _shrunk(picture: np.ndarray) -> np.ndarray:
    """Small and grey, on a square root's scale, which lifts the dark."""
    return np.sqrt(to_float(cv2.resize(picture, (96, 54), interpolation=cv2.INTER_AREA)).mean(2))


def _visible_detail(small: np.ndarray) -> float:
    return float(np.abs(cv2.Laplacian(small, cv2.CV_32F)).mean())
