"""From coarse C×h×w logits to merged classes and to a mask, in NumPy."""

from collections.abc import Sequence

import cv2
import numpy as np

# Far enough behind for a probability of 0. Not −∞, which interpolation would turn into NaN.
_NEVER = 1000


def merge_logits(logits: np.ndarray, members: Sequence[list[int]]) -> np.ndarray:
    """Logits whose softmax gives each group the summed probability of its members, renormalised over the groups."""
    merged = np.empty((len(members), *logits.shape[1:]), np.float32)
    for plane, group in zip(merged, members, strict=True):
        if not group:
            plane[:] = logits.min() - _NEVER
        elif len(group) == 1:
            plane[:] = logits[group[0]]
        else:
            own = logits[group]
            top = own.max(0)
            plane[:] = top + np.log(np.exp(own - top).sum(0))
    return merged


def enlarged_argmax(logits: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The top class at each pixel of `size` (height, width), once the logits are enlarged bilinearly."""
    if logits[0].size == 1:
        return np.full(size, logits.argmax(), np.uint8 if len(logits) < 256 else np.int32)
    coarse = _argmax_among(range(len(logits)), logits, logits.shape[1:])
    return coarse if coarse.shape == size else _argmax_among(_contenders(logits, coarse), logits, size)


def _contenders(logits: np.ndarray, winners: np.ndarray) -> list[int]:
    """The classes that may be on top somewhere after enlarging. `winners` is the top class of each coarse pixel.

    An enlarged pixel is a weighted mean of the four corners of its cell. So a class cannot win in a cell if, at all
    four corners, it is below the mean of the corners' winners: one of those is then above it everywhere between.
    """
    pixels = np.pad(np.arange(winners.size).reshape(winners.shape), ((0, 1), (0, 1)), "edge")
    corners = np.stack([pixels[:-1, :-1], pixels[:-1, 1:], pixels[1:, :-1], pixels[1:, 1:]]).reshape(4, -1)
    corner_winners = winners.ravel()[corners]
    contested = (corner_winners != corner_winners[0]).any(0)
    corners, corner_winners = corners[:, contested], corner_winners[:, contested]
    possible, flat = np.bincount(winners.ravel(), minlength=len(logits)) > 0, logits.reshape(len(logits), -1)
    for corner in corners:
        rest = np.flatnonzero(~possible)
        possible[rest] = (flat[np.ix_(rest, corner)] >= flat[corner_winners, corner].mean(0)).any(1)
    return np.flatnonzero(possible).tolist()


def _argmax_among(classes: Sequence[int], logits: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """One class at a time, so memory does not grow with their number."""
    first, *others = classes
    mask, best = np.full(size, first, np.uint8), cv2.resize(logits[first], size[::-1])
    score, ahead = np.empty_like(best), np.empty_like(mask)
    for index in others:
        cv2.resize(logits[index], size[::-1], score)
        np.greater(score, best, out=ahead.view(bool))
        np.maximum(score, best, out=best)
        ahead *= index
        np.maximum(mask, ahead, out=mask)  # indices rise, so the latest winner is the largest
    return mask
