"""Steady video: each pixel's probabilities are averaged over the frames in which the same thing was seen."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from nightseg.data.pictures import white_level
from nightseg.predict.logits import softmax
from nightseg.predict.result import Result

_GUIDE_PIXELS = 320 * 180
_SHORTEST_GUIDE_SIDE = 48  # the optical flow needs room for its patches
# How many earlier frames count. Errors in the flow add up, so what moves remembers less.
_MEMORY_AT_REST, _MEMORY_IN_MOTION = 12.0, 1.0
# Differences between frames, in 8-bit levels.
_LEAST_NOISE, _MOST_NOISE = 0.5, 2.5
_TOLERATED_CONTRAST = 0.04
# The share of a pixel's probability that may move to other classes: from all of its past counting, to none.
_DOUBT_FROM, _DOUBT_TO = 0.5, 0.7
_CHANGED_AT_A_CUT = 0.3
_SMALLEST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class _Past:
    """`guide` is the last frame, small and blurred. `frames` says how many frames each probability is a mean of."""

    shape: tuple[int, ...]
    guide: np.ndarray
    probabilities: np.ndarray
    frames: np.ndarray


class Smoother:
    """Takes the results of one video in order.

    The past is moved along the optical flow. It is dropped wherever the moved picture differs from the new one, or the
    model has clearly changed its mind. So a thing that comes into view shows at once, and leaves no trail.
    """

    def __init__(self) -> None:
        self._flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow.setFinestScale(1)
        self._past: _Past | None = None

    def __call__(self, result: Result) -> Result:
        if result.logits[0].size == 1:
            return result
        now = _Past(
            result.picture.shape, _guide(result), softmax(result.logits), np.ones(result.logits.shape[1:], np.float32)
        )
        merged = self._merged(self._past, now) if self._past and self._past.shape == now.shape else None
        self._past = merged or now
        if merged is None:
            return result
        return replace(result, logits=np.log(np.maximum(merged.probabilities, _SMALLEST_PROBABILITY)))

    def _merged(self, past: _Past, now: _Past) -> _Past | None:
        """None at a cut."""
        flow = self._flow.calc(_lifted_grey(now.guide), _lifted_grey(past.guide), None)
        unmoved_error = _difference(now.guide, past.guide)
        error = _difference(now.guide, _sampled(past.guide, _positions(flow)))
        noise = float(np.clip(np.median(error[::4, ::4]), _LEAST_NOISE, _MOST_NOISE))
        # In dark, flat places the flow follows the noise, so it is used only where it explains more than that.
        moves = cv2.blur(unmoved_error - error, (15, 15)) > 0.5 * noise
        flow *= moves[..., None]
        error = np.where(moves, error, unmoved_error)
        tolerance = 3 * noise + _TOLERATED_CONTRAST * cv2.cvtColor(now.guide, cv2.COLOR_RGB2GRAY)
        changed = np.clip(error / tolerance - 1, 0, 1)

        (height, width), scale = now.frames.shape, np.divide(now.frames.shape, flow.shape[:2])[::-1]

        def coarse(plane: np.ndarray) -> np.ndarray:
            return cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA)

        positions = _positions(coarse(flow) * scale.astype(np.float32))
        earlier = np.stack([_sampled(plane, positions) for plane in past.probabilities])
        moved_share = 0.5 * np.abs(earlier - now.probabilities).sum(0)
        doubt = np.clip((moved_share - _DOUBT_FROM) / (_DOUBT_TO - _DOUBT_FROM), 0, 1)
        if np.maximum(coarse(changed), doubt).mean() > _CHANGED_AT_A_CUT:
            return None

        # A model's outlines are wider than the things themselves, so the past goes around a change too.
        trust = (1 - coarse(cv2.dilate(changed, np.ones((7, 7), np.uint8)))) * (1 - doubt)
        motion = coarse(cv2.blur(np.maximum(moves, changed), (15, 15)))
        memory = 1 / (motion / _MEMORY_IN_MOTION + (1 - motion) / _MEMORY_AT_REST)
        # What comes in over the frame's edge has no past.
        frames = cv2.remap(past.frames, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT)
        frames = 1 + trust.clip(0, 1) * np.minimum(frames, memory)
        earlier += (now.probabilities - earlier) / frames
        return _Past(now.shape, now.guide, earlier, frames)


def _guide(result: Result) -> np.ndarray:
    """A small picture with little noise left, in floats from 0 to 255."""
    picture = result.picture
    if result.ignored is not None:
        picture = cv2.copyTo(picture, (~result.ignored).view(np.uint8))
    zoom = min(math.sqrt(_GUIDE_PIXELS / (picture.shape[0] * picture.shape[1])), 1)
    size = [max(round(side * zoom), _SHORTEST_GUIDE_SIDE) for side in picture.shape[1::-1]]
    small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    return cv2.GaussianBlur(small * (255 / white_level(picture)), (0, 0), 1.2)


def _lifted_grey(guide: np.ndarray) -> np.ndarray:
    """Bytes that spend more of their range on the dark."""
    return cv2.convertScaleAbs(np.sqrt(255 * cv2.cvtColor(guide, cv2.COLOR_RGB2GRAY)))


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(cv2.absdiff(first, second))
    return np.maximum(np.maximum(red, green), blue)


def _positions(flow: np.ndarray) -> np.ndarray:
    """Where each pixel was, as x and y."""
    positions = flow.copy()
    positions[..., 0] += np.arange(flow.shape[1], dtype=np.float32)
    positions[..., 1] += np.arange(flow.shape[0], dtype=np.float32)[:, None]
    return positions


def _sampled(plane: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return cv2.remap(plane, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
