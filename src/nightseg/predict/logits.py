"""From coarse C×h×w logits to merged classes and to masks and probabilities at a picture's size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

# Far enough behind for a probability of 0. Not −∞, which interpolation would turn into NaN.
_NEVER = 1000
_VALUES_IN_BAND = 2**19
_VALUES_IN_MASK_BAND = 2**20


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
    (height, width), mask = size, np.empty(size, np.uint8)
    positions = _positions(height, logits.shape[1])
    # A band is bounded both in its widened logits and in its pixels.
    coarse_step = max(_VALUES_IN_MASK_BAND // (width * len(logits)), 1)
    step = max(min(coarse_step * height // logits.shape[1], _VALUES_IN_MASK_BAND // width), 1)
    for rows in (slice(top, top + step) for top in range(0, height, step)):
        first, last = int(positions[rows][0]), int(positions[rows][-1]) + 1
        band = logits[:, first : last + 1]
        widened = cv2.resize(band.reshape(-1, band.shape[2]), (width, band.shape[0] * band.shape[1]))
        _fill_rows(mask[rows], widened.reshape(*band.shape[:2], width), positions[rows] - first)
    return mask


def _fill_rows(mask: np.ndarray, logits: np.ndarray, positions: np.ndarray) -> None:
    """`logits` have the mask's width already, and `positions` are its rows' places among theirs.

    A class that is on top at both ends of a vertical gap is on top all along it. Only the other gaps are interpolated.
    """
    winners, above, width = _argmax_among(range(len(logits)), logits), positions.astype(int), mask.shape[1]
    winners.take(above, 0, mask, "clip")
    ends = np.flatnonzero(winners[:-1] != winners[1:])
    if not len(ends):
        return
    # The mask's rows in each gap. A gap with fewer than the others repeats its last.
    firsts = np.searchsorted(above, np.arange(len(winners) + 1))
    rows = np.minimum(firsts[:-1] + np.arange(np.diff(firsts).max())[:, None], firsts[1:] - 1)
    ends = ends[np.diff(firsts)[ends // width] > 0]
    rows = rows.take(ends // width, 1)
    fractions, flat = (positions - above).astype(np.float32).take(rows), logits.reshape(len(logits), -1)
    upper, lower = flat.take(ends, 1), flat.take(ends + width, 1)
    # To win inside a gap, a class must overtake the upper winner, and start ahead of the lower one.
    gaps, rivals = np.arange(len(ends)), winners.take([ends, ends + width])
    (possible,) = ((lower >= lower[rivals[0], gaps]) & (upper >= upper[rivals[1], gaps])).any(1).nonzero()
    if len(possible):
        planes = (upper[index] + (lower[index] - upper[index]) * fractions for index in possible)
        mask.put(rows * width + ends % width, _argmax_among(possible.tolist(), planes))


def enlarged_confidence(logits: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The top class's probability at each pixel of `size`."""
    if logits[0].size == 1:
        return np.full(size, top_probability(logits).item(), np.float32)
    confidence = np.empty(size, np.float32)
    for band in _bands(logits, size):
        confidence[band.rows] = top_probability(band.all_enlarged())
    return confidence


def enlarged_probabilities(logits: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """C×H×W."""
    probabilities = np.empty((len(logits), *size), np.float32)
    for band in _bands(logits, size):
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


def _bands(logits: np.ndarray, size: tuple[int, int]) -> Iterator[_Band]:
    """Bands small enough to stay in the cache, so that memory grows with neither the classes nor the picture."""
    (height, width), coarse_height = size, logits.shape[1]
    step = max(_VALUES_IN_BAND // (width * len(logits)), 1)
    if step >= height:
        yield _Band(slice(0, height), width, logits, None)
        return
    positions = _positions(height, coarse_height)
    for top in range(0, height, step):
        rows = slice(top, min(top + step, height))
        first, last = int(positions[top]), int(positions[rows.stop - 1]) + 1
        yield _Band(rows, width, logits[:, first : last + 1], positions[rows] - first)


def _positions(height: int, coarse_height: int) -> np.ndarray:
    """The place of each enlarged row among the coarse ones."""
    return ((np.arange(height) + 0.5) * (coarse_height / height) - 0.5).clip(0, coarse_height - 1)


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
