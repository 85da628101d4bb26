"""Overlapping tiles, for a frame larger than those that the network was trained on."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, product

import cv2
import numpy as np

from nightseg.runtimes.base import Window

_MOST_AREA_WHOLE = 1.5  # times the model's own
_MOST_SIDE_WHOLE = 1.25  # times a tile's
_OVERLAP = 0.25
# Tiles start on the grid of a convolutional encoder's coarsest features, and end on that of the blended logits.
_START_GRID, _COARSEST_STRIDE = 32, 8
_MOST_BLENDED_VALUES = 2**27


def tile_windows(frame: tuple[int, int], known: tuple[int, int]) -> list[Window]:
    """Windows of about the `known` size that cover a frame, or one window if it is small enough. Sizes are H, W."""
    (height, width), area = frame, math.prod(known)
    if height * width <= _MOST_AREA_WHOLE * area:
        return [(slice(0, height), slice(0, width))]
    rows, columns = max(known[0], area // width), max(known[1], area // height)
    return list(product(_spans(height, rows), _spans(width, columns)))


def _spans(length: int, tile: int) -> list[slice]:
    if length <= _MOST_SIDE_WHOLE * tile:
        return [slice(0, length)]
    count = math.ceil((length - _OVERLAP * tile) / ((1 - _OVERLAP) * tile))
    starts = np.linspace(0, length - tile, count).round().astype(int).tolist()
    return [
        slice(start - start % _START_GRID, min(math.ceil((start + tile) / _COARSEST_STRIDE) * _COARSEST_STRIDE, length))
        for start in starts
    ]


def blend(tiles: Iterable[np.ndarray], windows: Sequence[Window], frame: tuple[int, int]) -> np.ndarray:
    """One C×h×w array from each window's logits. A tile's weight falls to nothing at its edges, so no seam shows."""
    tiles = iter(tiles)
    first = next(tiles)
    stride = _stride(first, windows[0], frame)
    total = np.zeros((len(first), *(math.ceil(side / stride) for side in frame)), np.float32)
    weights = np.zeros(total.shape[1:], np.float32)
    for logits, window in zip(chain([first], tiles), windows, strict=True):
        rows, columns = (slice(span.start // stride, math.ceil(span.stop / stride)) for span in window)
        weight = np.outer(*map(_tent, weights[rows, columns].shape))
        for blended, plane in zip(total, logits, strict=True):
            blended[rows, columns] += weight * cv2.resize(plane, weight.shape[::-1])
        weights[rows, columns] += weight
    total /= weights
    return total


def _stride(logits: np.ndarray, window: Window, frame: tuple[int, int]) -> int:
    """The network's own, unless so many classes and pixels would not fit in memory."""
    own = round(math.log2((window[1].stop - window[1].start) / logits.shape[2]))
    fitting = math.ceil(math.log(len(logits) * math.prod(frame) / _MOST_BLENDED_VALUES, 4))
    return min(2 ** max(own, fitting, 0), _COARSEST_STRIDE)


def _tent(length: int) -> np.ndarray:
    centres = np.arange(length, dtype=np.float32) + 0.5
    return np.minimum(centres, length - centres)
