"""`realtime`: the model sees only key frames, and its logits are carried to the others along the optical flow."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import cv2
import numpy as np

from nightseg.predict.motion import Motion, Thumbnail, find_motion, resized, warped
from nightseg.predict.result import Result
from nightseg.predict.smoothing import Smoother

if TYPE_CHECKING:
    from nightseg.predict.segmenter import Segmenter

T = TypeVar("T")

# The most frames from one key frame to the next. A frame with one on each side bears a longer gap.
_INTERPOLATED_INTERVAL, _CARRIED_INTERVAL = 6, 4
# How many frames old a key frame may grow while the model works on the next.
_OLDEST_KEY = 12
# The share of a frame that may differ from the moved key frame.
_MOST_CHANGED = 0.2
_MOST_WAITING_BYTES = 200_000_000


@dataclass(frozen=True)
class _Frame:
    index: int
    pixels: np.ndarray
    ignored: np.ndarray | None
    thumbnail: Thumbnail

    @classmethod
    def of(cls, model: "Segmenter", index: int, pixels: np.ndarray) -> "_Frame":
        ignored = model.ignored_area.at(pixels.shape) if model.ignored_area else None
        return cls(index, pixels, ignored, Thumbnail(pixels, ignored))

    def motion_to(self, key: "_Frame") -> Motion | None:
        """None if the scene has changed."""
        if self.pixels.shape != key.pixels.shape:
            return None
        motion = find_motion(self.thumbnail, key.thumbnail)
        return motion if motion.changed.mean() <= _MOST_CHANGED else None


@dataclass(frozen=True)
class _Key:
    frame: _Frame
    result: Result

    def carried(self, motion: Motion) -> np.ndarray:
        return warped(self.result.logits, motion.positions(self.result.logits.shape[1:]))

    def weight(self, frame: _Frame, motion: Motion) -> np.ndarray:
        """How much it counts at each pixel of `frame`: more if it is near in time, and shows the same thing there."""
        error = cv2.blur(resized(motion.error, self.result.logits.shape[1:]), (5, 5))
        return 1 / (abs(frame.index - self.frame.index) * (1 + error) ** 2)

    def result_for(self, frame: _Frame, logits: np.ndarray) -> Result:
        return Result(frame.pixels, self.result.classes, logits, frame.ignored, key_frame=False)


@dataclass(frozen=True)
class _Waiting:
    """A frame between two key frames. `motion` leads to the earlier one."""

    tag: Any
    frame: _Frame
    motion: Motion


def interpolate(model: "Segmenter", items: Iterable[tuple[T, np.ndarray]], smooth: bool) -> Iterator[tuple[T, Result]]:
    """Like `model.predict_tagged`, for a recording. A frame waits for the next key frame, and gets a blend of both."""
    smoother, earlier = Smoother() if smooth else None, None
    for (waiting, tag, frame), result in model.predict_tagged(_key_frames(model, items)):
        later = _Key(frame, smoother(result) if smoother else result)
        for one in waiting:
            assert earlier
            yield one.tag, earlier.result_for(one.frame, _blended(one, earlier, later))
        earlier = later
        yield tag, later.result


def _key_frames(
    model: "Segmenter", items: Iterable[tuple[T, np.ndarray]]
) -> Iterator[tuple[tuple[list[_Waiting], T, _Frame], np.ndarray]]:
    """Each key frame, tagged with the frames since the one before. The last frame is one too."""
    key: _Frame | None = None
    waiting: list[_Waiting] = []
    for index, (tag, pixels) in enumerate(items):
        frame = _Frame.of(model, index, pixels)
        room = len(waiting) < min(_INTERPOLATED_INTERVAL - 1, _MOST_WAITING_BYTES // pixels.nbytes)
        if key and room and (motion := frame.motion_to(key)):
            waiting.append(_Waiting(tag, frame, motion))
        else:
            yield (waiting, tag, frame), pixels
            key, waiting = frame, []
    if waiting:
        last = waiting.pop()
        yield (waiting, last.tag, last.frame), last.frame.pixels


def _blended(one: _Waiting, earlier: _Key, later: _Key) -> np.ndarray:
    logits = earlier.carried(one.motion)
    if onward := one.frame.motion_to(later.frame):
        weights = earlier.weight(one.frame, one.motion), later.weight(one.frame, onward)
        logits += (later.carried(onward) - logits) * (weights[1] / sum(weights))
    return logits


class Propagator:
    """Takes the frames of a source that cannot wait, in order, and answers each from the last key frame.

    With a `background`, the model works there while frames go on being answered. Only a new scene waits for it.
    """

    def __init__(self, model: "Segmenter", smooth: bool, background: Executor | None = None) -> None:
        self._model, self._smoother, self._background = model, Smoother() if smooth else None, background
        self._key: _Key | None = None
        self._next_key: Future[_Key] | None = None
        self._frames = 0

    def __call__(self, pixels: np.ndarray) -> Result:
        frame = _Frame.of(self._model, self._frames, pixels)
        self._frames += 1
        if self._next_key and (self._next_key.done() or self._age(frame) > _OLDEST_KEY):
            self._await_key()
        key, due = self._key, self._age(frame) >= _CARRIED_INTERVAL
        motion = frame.motion_to(key.frame) if key and (self._background or not due) else None
        if key is None or motion is None:
            self._await_key()  # the smoother takes its frames in order
            self._key = self._segmented(frame)
            return self._key.result
        if self._background and due and not self._next_key:
            self._next_key = self._background.submit(self._segmented, frame)
        return key.result_for(frame, key.carried(motion))

    def _age(self, frame: _Frame) -> int:
        return frame.index - self._key.frame.index if self._key else 0

    def _await_key(self) -> None:
        if self._next_key:
            self._key, self._next_key = self._next_key.result(), None

    def _segmented(self, frame: _Frame) -> _Key:
        (result,) = self._model.predict([frame.pixels])
        return _Key(frame, self._smoother(result) if self._smoother else result)
