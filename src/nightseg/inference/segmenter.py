"""What every loaded model offers, whichever runtime is behind it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby, islice
from os import PathLike
from typing import TypeVar

import cv2
import numpy as np
from PIL import Image

from nightseg.data.classes import Classes
from nightseg.data.pictures import Picture, is_grey, read_picture, to_bytes
from nightseg.errors import NightsegError
from nightseg.model.spec import Card
from nightseg.progress import threaded

T = TypeVar("T")
_FEWEST_FOR_LANES = 4


@dataclass(repr=False, eq=False)
class Result:
    """One segmented picture. `picture` is the upright RGB that was read."""

    picture: np.ndarray
    classes: Classes
    _mask: Callable[[], np.ndarray] = field(repr=False)
    _coarse_confidence: np.ndarray = field(repr=False)

    @cached_property
    def mask(self) -> np.ndarray:
        """H×W class indices."""
        return self._mask()

    @cached_property
    def confidence(self) -> np.ndarray:
        """H×W float32: the probability of the likeliest class."""
        return cv2.resize(self._coarse_confidence, self.picture.shape[1::-1]).clip(0, 1)

    def overlay(self, opacity: float = 0.45) -> Image.Image:
        """The picture with each class's colour over it."""
        return Image.fromarray(self.overlay_pixels(opacity))

    def overlay_pixels(self, opacity: float = 0.45) -> np.ndarray:
        colours = cv2.applyColorMap(self.mask.astype(np.uint8, copy=False), self.classes.palette()[:, None])
        return cv2.addWeighted(to_bytes(self.picture), 1 - opacity, colours, opacity, 0)


class Segmenter:
    """A model that is ready to use. `card` says how it was made, from what data, and on what terms."""

    batch_size = 1

    def __init__(self, card: Card, name: str) -> None:
        self.card, self.name = card, name

    def __fspath__(self) -> str:
        """Where it came from, so that `adapt`, `distil` and `export` take a loaded model too."""
        return self.name

    @property
    def classes(self) -> list[str]:
        return list(self.card.classes)

    def segment(self, picture: Picture) -> Result:
        """Segment a path, a PIL image, an array or a tensor."""
        result = self.predict([self.read(picture)])[0]
        _ = result.mask  # streams leave this to their writer threads
        return result

    def read(self, picture: Picture) -> np.ndarray:
        pixels = read_picture(picture)
        if self.card.needs_colour and is_grey(pixels):
            raise NightsegError(
                f"{picture if isinstance(picture, str | PathLike) else 'The picture'} is grey, and this model's "
                "invariant sees nothing without colour. Use a model on rgb, W or E."
            )
        return pixels

    def stream(self, items: Iterable[tuple[T, np.ndarray]]) -> Iterator[tuple[T, Result]]:
        """Segment tagged pictures from `read` in order.

        A CPU takes two frames at once, since threads that share one frame all stall whenever a reader or writer runs.
        """
        items = iter(items)
        first = list(islice(items, _FEWEST_FOR_LANES))
        with self._lanes() as enter_lane:
            if enter_lane is None or self.batch_size > 1 or len(first) < _FEWEST_FOR_LANES:
                yield from self._in_batches(chain(first, items))
                return

            def in_lane(item: tuple[T, np.ndarray]) -> tuple[T, Result]:
                enter_lane()
                return item[0], self.predict([item[1]])[0]

            yield from threaded(in_lane, chain(first, items), threads=2)

    @contextmanager
    def _lanes(self) -> Iterator[Callable[[], None] | None]:
        """Yield what a thread calls before it takes one of two frames, or None if two would not pay."""
        yield None

    def _in_batches(self, items: Iterable[tuple[T, np.ndarray]]) -> Iterator[tuple[T, Result]]:
        for (shape, _), alike in groupby(items, lambda item: (item[1].shape, item[1].dtype)):
            while batch := list(islice(alike, min(self.batch_size, 20_000_000 // (shape[0] * shape[1]) + 1))):
                results = self.predict([pixels for _, pixels in batch])
                yield from zip([tag for tag, _ in batch], results, strict=True)

    def predict(self, pictures: Sequence[np.ndarray]) -> list[Result]:
        """Segment pictures of one size and type."""
        raise NotImplementedError

    def from_logits(self, picture: np.ndarray, logits: np.ndarray) -> Result:
        confidence = 1 / np.exp(logits - logits.max(0)).sum(0)
        return Result(picture, self.card.class_list, lambda: likeliest(logits, picture.shape[:2]), confidence)


def likeliest(logits: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The top class of C×h×w logits once enlarged to `size`. One class at a time, so memory does not grow with C."""
    if logits[0].size == 1:
        return np.full(size, logits.argmax(), np.uint8 if len(logits) < 256 else np.int32)
    # A class that is far behind at every coarse pixel does not win between them.
    first, *others = np.flatnonzero(~((logits.max(0) - logits).min((1, 2)) > 3)).tolist()
    mask, best = np.full(size, first, np.uint8), cv2.resize(logits[first], size[::-1])
    score, ahead = np.empty_like(best), np.empty_like(mask)
    for index in others:
        cv2.resize(logits[index], size[::-1], score)
        np.greater(score, best, out=ahead.view(bool))
        np.maximum(score, best, out=best)
        ahead *= index
        np.maximum(mask, ahead, out=mask)  # indices rise, so the latest winner is the largest
    return mask
