"""Choosing the frames most worth labelling: those that the model is unsure of, and that are unlike each other."""

import pickle
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import cv2
import numpy as np

from nightseg.data.pictures import to_float
from nightseg.errors import UsageError
from nightseg.predict.logits import softmax
from nightseg.predict.result import Result

T = TypeVar("T")

MAX_PICKS = 1000
_SPARE_CANDIDATES = 16
_THUMBNAIL, _LAYOUT = (16, 9), (4, 3)
# Below this standard deviation, on the square root's scale, a frame shows too little to label.
_BLANK_BELOW = 0.03


def check_count(count: int) -> None:
    if not 1 <= count <= MAX_PICKS:
        raise UsageError(f"--pick takes from 1 to {MAX_PICKS} frames, not {count}.")


@dataclass(frozen=True)
class _Candidate(Generic[T]):
    tag: T
    number: int
    uncertainty: float
    descriptor: np.ndarray


class Picker(Generic[T]):
    """One pass over any number of frames. A shortlist of about twice `count` waits in a temporary folder."""

    def __init__(self, count: int) -> None:
        self._count, self._room = count, 2 * count + _SPARE_CANDIDATES
        self._folder = tempfile.TemporaryDirectory(prefix="nightseg-pick-")
        self._shortlist: list[_Candidate[T]] = []
        self._distances = np.zeros((self._room + 1, self._room + 1), np.float32)
        self._offered = 0

    def offer(self, tag: T, result: Result) -> None:
        new, shortlist = _Candidate(tag, self._offered, *_describe(result)), self._shortlist
        self._offered += 1
        shortlist.append(new)
        last = len(shortlist) - 1
        distances = [np.linalg.norm(new.descriptor - other.descriptor) for other in shortlist]
        self._distances[last, : last + 1] = self._distances[: last + 1, last] = distances
        if len(shortlist) > self._room:
            dropped = self._most_redundant()
            self._file(shortlist[dropped]).unlink(missing_ok=True)
            self._distances[dropped] = self._distances[last]
            self._distances[:, dropped] = self._distances[:, last]
            shortlist[dropped] = new
            shortlist.pop()
            if dropped == last:
                return
        self._file(new).write_bytes(pickle.dumps(replace(result)))  # without its cached arrays

    def picked(self) -> Iterator[tuple[T, Result]]:
        """In the order in which they came. Each pick has the highest uncertainty × distance to the picks before it."""
        uncertainty = np.array([candidate.uncertainty for candidate in self._shortlist])
        nearest, chosen = np.full(len(uncertainty), self._distances.max() + 1), []
        for _ in range(min(self._count, len(uncertainty))):
            chosen.append(best := int((uncertainty * nearest).argmax()))
            nearest = np.minimum(nearest, self._distances[best, : len(nearest)])
            nearest[best] = -1
        for candidate in sorted((self._shortlist[index] for index in chosen), key=lambda one: one.number):
            yield candidate.tag, pickle.loads(self._file(candidate).read_bytes())

    def close(self) -> None:
        self._folder.cleanup()

    def _most_redundant(self) -> int:
        """The candidate with the lowest uncertainty × distance to a more uncertain one."""
        uncertainty = np.array([candidate.uncertainty for candidate in self._shortlist])
        rank = np.argsort(np.argsort(-uncertainty, kind="stable"))
        nearest = self._distances.min(1, where=rank[None] < rank[:, None], initial=np.inf)
        return int((uncertainty * nearest).argmin())

    def _file(self, candidate: _Candidate[T]) -> Path:
        return Path(self._folder.name, str(candidate.number))


def _describe(result: Result) -> tuple[float, np.ndarray]:
    """A frame's uncertainty, and a vector of how it looks and of where its classes lie."""

    def shrunk(plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return cv2.resize(plane, size, interpolation=cv2.INTER_AREA)

    step = max(min(result.picture.shape[:2]) // 180, 1)
    pixels = to_float(result.picture[::step, ::step])
    if result.ignored is not None and not (ignored := result.ignored[::step, ::step]).all():
        pixels[ignored] = pixels[~ignored].mean(0)
    look = np.sqrt(shrunk(pixels, _THUMBNAIL))
    look -= look.mean((0, 1))
    contrast = float(look.std())
    layout = np.sqrt([shrunk(plane, _LAYOUT) for plane in softmax(result.logits)])
    parts = look / (max(contrast, _BLANK_BELOW) * np.sqrt(look.size)), layout / np.linalg.norm(layout)
    # A blank frame, such as that of a covered lens, is uncertain but not worth labelling.
    uncertainty = (1 - result.mean_confidence) * min(contrast / _BLANK_BELOW, 1) ** 2
    return max(uncertainty, 1e-9), np.concatenate([part.ravel() for part in parts]).astype(np.float32)
