"""From coarse C×h×w logits to merged classes and to masks and probabilities at a picture's size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

# Far enough behind for a probability of 0. Not −∞, which interpolation would turn into NaN.
_NEVER = 1000
_VALUES_IN_BAND = 2**19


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


def enlarged_argmax(logits: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The top class at each pixel of `size` (height, width), once the logits are enlarged bilinearly."""
    if logits[0].size == 1:
        return np.full(size, logits.argmax(), np.uint8 if len(logits) < 256 else np.int32)
    mask = np.empty(size, np.uint8)
    for band in _bands(logits, size):
        winners = _argmax_among(range(len(logits)), band.logits)
        contenders = _contenders(band.logits, winners)
        mask[band.rows] = _argmax_among(contenders, map(band.enlarged, contenders))
    return mask


def enlarged_confidence(logits: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The top class's probability at each pixel of `size`."""
    if logits[0].size == 1:
        return np.full(size, top_probability(logits).item(), np.float32)
    confidence = np.empty(size, np.float32)
    for band in _bands(logits, size, len(logits)):
        confidence[band.rows] = top_probability(band.all_enlarged())
    return confidence


def enlarged_probabilities(logits: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """C×H×W."""
    probabilities = np.empty((len(logits), *size), np.float32)
    for band in _bands(logits, size, len(logits)):
        probabilities[:, band.rows] = softmax(band.all_enlarged())
    return probabilities


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = _odds_against_top(logits)
    odds /= odds.sum(0)
    return odds


def top_probability(logits: np.ndarray) -> np.ndarray:
    return 1 / _odds_against_top(logits).sum(0)


def _odds_against_top(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits - logits.max(0))


@dataclass(frozen=True)
class _Band:
    """Some `rows` of the enlarged picture, and the coarse `logits` that they lie between.

    `positions` are the rows' places among those logits, or None if the band is the whole picture.
    """

    rows: slice
    width: int
    logits: np.ndarray
    positions: np.ndarray | None

    def enlarged(self, index: int) -> np.ndarray:
        plane = self.logits[index]
        if self.positions is not None:
            above = self.positions.astype(int)
            upper, lower = plane[above], plane[np.minimum(above + 1, len(plane) - 1)]
            plane = upper + (lower - upper) * (self.positions - above).astype(np.float32)[:, None]
        return cv2.resize(plane, (self.width, self.rows.stop - self.rows.start))

    def all_enlarged(self) -> np.ndarray:
        return np.stack([self.enlarged(index) for index in range(len(self.logits))])


def _bands(logits: np.ndarray, size: tuple[int, int], planes_at_once: int = 1) -> Iterator[_Band]:
    """Bands small enough to stay in the cache, so that memory grows with neither the classes nor the picture."""
    (height, width), coarse_height = size, logits.shape[1]
    step = max(_VALUES_IN_BAND // (width * planes_at_once), 1)
    if step >= height:
        yield _Band(slice(0, height), width, logits, None)
        return
    positions = ((np.arange(height) + 0.5) * (coarse_height / height) - 0.5).clip(0, coarse_height - 1)
    for top in range(0, height, step):
        rows = slice(top, min(top + step, height))
        first, last = int(positions[top]), int(positions[rows.stop - 1]) + 1
        yield _Band(rows, width, logits[:, first : last + 1], positions[rows] - first)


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


def _argmax_among(classes: Sequence[int], planes: Iterable[np.ndarray]) -> np.ndarray:
    """`classes` rise, and each has one of `planes`. A pass over each is much faster than NumPy's argmax across them."""
    planes = iter(planes)
    best = next(planes).copy()
    mask, ahead = np.full(best.shape, classes[0], np.uint8), np.empty(best.shape, np.uint8)
    for index, score in zip(classes[1:], planes, strict=True):
        np.greater(score, best, out=ahead.view(bool))
        np.maximum(score, best, out=best)
        ahead *= index
        np.maximum(mask, ahead, out=mask)  # the latest winner is the largest
    return mask
