"""What every loaded model offers, whichever runtime is behind it."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby, islice
from os import PathLike
from typing import Self, TypeVar

import cv2
import numpy as np
from msgspec.structs import replace
from PIL import Image

from nightseg.card import Card
from nightseg.data.class_groups import ClassesLike, ClassGroups, read_class_groups
from nightseg.data.classes import IGNORE, Classes
from nightseg.data.pictures import Picture, is_grey, read_picture, read_with_transparency, to_bytes
from nightseg.errors import NightsegError
from nightseg.predict.logits import enlarged_argmax
from nightseg.progress import cores, threaded

T = TypeVar("T")
_FEWEST_FOR_TWO_WORKERS = 4

cv2.setNumThreads(min(cv2.getNumThreads(), cores()))  # OpenCV's own pool does not read OMP_NUM_THREADS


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
        """H×W float32: the probability of the top class."""
        return cv2.resize(self._coarse_confidence, self.picture.shape[1::-1]).clip(0, 1)

    def leave_out(self, pixels: np.ndarray | None) -> None:
        """Give the pixels of an H×W map 255 and no confidence. A classifier's answer for the picture stays."""
        if pixels is not None and self._coarse_confidence.size > 1:
            self.mask[pixels], self.confidence[pixels] = IGNORE, 0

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
        self.class_groups: ClassGroups | None = None
        # For each of `classes`, the network's outputs that it sums. None unless classes were merged.
        self._members: list[list[int]] | None = None

    def __fspath__(self) -> str:
        """Where it came from, so that `adapt`, `distil` and `export` take a loaded model too."""
        if self._members is not None:
            raise NightsegError(f"The file of {self.name} does not hold the merged classes. Give the model as loaded.")
        return self.name

    @property
    def classes(self) -> list[str]:
        return list(self.card.classes)

    def with_classes(self, classes: ClassesLike) -> Self:
        """This model with its classes merged by summing their probabilities. The two share their weights.

        `classes` is "cityscapes", "camvid", "categories", a file, a list of names, or a mapping from each new class to
        the classes that it holds.
        """
        merged = copy.copy(self)
        merged.class_groups = read_class_groups(classes)
        class_list, members = merged.class_groups.assign(self.card.class_list, self.name)
        outputs = self._members or [[index] for index in range(len(self.classes))]
        merged._members = [[output for index in group for output in outputs[index]] for group in members]
        merged.card = replace(self.card, classes=class_list.names, colours=class_list.colours)
        return merged

    def segment(self, picture: Picture) -> Result:
        """Segment a path, a PIL image, an array or a tensor."""
        pixels, transparent = read_with_transparency(picture)
        result = self.predict([self.checked(pixels, picture)])[0]
        result.leave_out(transparent)
        _ = result.mask  # streams leave this to their writer threads
        return result

    def read(self, picture: Picture) -> np.ndarray:
        return self.checked(read_picture(picture), picture)

    def checked(self, pixels: np.ndarray, picture: Picture) -> np.ndarray:
        """`pixels`, if the model can see them. `picture` is where they came from."""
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
        first = list(islice(items, _FEWEST_FOR_TWO_WORKERS))
        with self._two_workers() as set_up_worker:
            if set_up_worker is None or self.batch_size > 1 or len(first) < _FEWEST_FOR_TWO_WORKERS:
                yield from self._in_batches(chain(first, items))
                return

            def in_worker(item: tuple[T, np.ndarray]) -> tuple[T, Result]:
                set_up_worker()
                return item[0], self.predict([item[1]])[0]

            yield from threaded(in_worker, chain(first, items), threads=2)

    @contextmanager
    def _two_workers(self) -> Iterator[Callable[[], None] | None]:
        """Yield a set-up function for each of two worker threads, or None if one thread is faster."""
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
        """`logits` is C×h×w, with one plane for each of `classes`."""
        confidence = 1 / np.exp(logits - logits.max(0)).sum(0)
        return Result(picture, self.card.class_list, lambda: enlarged_argmax(logits, picture.shape[:2]), confidence)
