"""Temporal smoothing: each pixel's probabilities are averaged over the frames in which the same thing was seen."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from nightseg.predict.logits import softmax
from nightseg.predict.motion import Thumbnail, find_motion, resized, warped
from nightseg.predict.result import Result

# How many earlier frames count. Errors in the flow add up, so what moves remembers less.
_MEMORY_AT_REST, _MEMORY_IN_MOTION = 12.0, 1.0
# The share of a pixel's probability that may move to other classes: from all of its past counting, to none.
_DOUBT_FROM, _DOUBT_TO = 0.5, 0.7
_CHANGED_AT_A_CUT = 0.3
_SMALLEST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class _Average:
    """`thumbnail` is of the last frame. `frames` says how many frames each probability is a mean of."""

    thumbnail: Thumbnail
    probabilities: np.ndarray
    frames: np.ndarray


class Smoother:
    """Takes the results of one video in order.

    The past is moved along the optical flow. It is dropped wherever the moved picture differs from the new one, or the
    model has clearly changed its mind. So a thing that comes into view shows at once, and leaves no trail.
    """

    def __init__(self) -> None:
        self._past: _Average | None = None

    def __call__(self, result: Result) -> Result:
        if result.logits[0].size == 1:
            return result
        thumbnail, past = Thumbnail(result.picture, result.ignored), self._past
        now = _Average(thumbnail, softmax(result.logits), np.ones(result.logits.shape[1:], np.float32))
        merged = _merged(past, now) if past and past.thumbnail.shape == thumbnail.shape else None
        self._past = merged or now
        if merged is None:
            return result
        return replace(result, logits=np.log(np.maximum(merged.probabilities, _SMALLEST_PROBABILITY)))


def _merged(past: _Average, now: _Average) -> _Average | None:
    """None at a cut."""
    motion, size = find_motion(now.thumbnail, past.thumbnail), now.frames.shape
    positions = motion.positions(size)
    earlier = warped(past.probabilities, positions)
    difference = now.probabilities - earlier
    doubt = np.clip((0.5 * np.abs(difference).sum(0) - _DOUBT_FROM) / (_DOUBT_TO - _DOUBT_FROM), 0, 1)
    if np.maximum(resized(motion.changed, size), doubt).mean() > _CHANGED_AT_A_CUT:
        return None

    # A model's outlines are wider than the things themselves, so the past goes around a change too.
    trust = (1 - resized(cv2.dilate(motion.changed, np.ones((7, 7), np.uint8)), size)) * (1 - doubt)
    moving = resized(cv2.blur(np.maximum(motion.moves, motion.changed), (15, 15)), size)
    memory = 1 / (moving / _MEMORY_IN_MOTION + (1 - moving) / _MEMORY_AT_REST)
    # What comes in over the frame's edge has no past.
    frames = cv2.remap(past.frames, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT)
    frames = 1 + trust.clip(0, 1) * np.minimum(frames, memory)
    earlier += difference / frames
    return _Average(now.thumbnail, earlier, frames)
