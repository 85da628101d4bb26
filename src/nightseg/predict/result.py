"""One segmented picture."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nightseg.data.classes import IGNORE, Classes
from nightseg.data.masks import count_values
from nightseg.predict.logits import enlarged_argmax, enlarged_confidence, enlarged_probabilities, top_probability
from nightseg.predict.overlays import OPACITY, Legend, Style, class_index, class_indices, draw_overlay


@dataclass(repr=False, eq=False)
class Result:
    """One segmented picture. Each array has the picture's size, and is computed when it is first asked for."""

    picture: NDArray[Any]
    """H×W×3: the upright RGB that was read."""
    classes: Classes
    logits: NDArray[np.float32]
    """C×h×w, at the network's coarse size."""
    ignored: NDArray[np.bool_] | None = None
    """H×W: pixels that get no class, such as transparent ones."""
    frame: int | None = None
    """In a video or a live source: the frame's number, from 0."""
    seconds: float | None = None
    """In a video or a live source: the time since its first frame."""
    dropped: int = 0
    """In a live source: how many frames were passed over just before this one."""
    key_frame: bool = True
    """False if, with `realtime`, the model did not see this frame, and its result was carried over from others."""

    @cached_property
    def mask(self) -> NDArray[np.uint8]:
        """H×W class indices, with 255 where `ignored`."""
        return self._without_ignored(enlarged_argmax(self.logits, self._size), IGNORE)

    @cached_property
    def confidence(self) -> NDArray[np.float32]:
        """H×W: the probability of the top class."""
        return self._without_ignored(enlarged_confidence(self.logits, self._size), 0)

    @cached_property
    def probabilities(self) -> NDArray[np.float32]:
        """C×H×W, in the order of the model's classes. Mind its size: 166 MB for 20 classes at 1920×1080."""
        return self._without_ignored(enlarged_probabilities(self.logits, self._size), 0)

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each class's share of the pixels, from 0 to 1. Ignored pixels count for nothing."""
        count = len(self.classes)
        counts = count_values(self.mask)[:count] if count < 256 else np.bincount(self.mask.ravel(), minlength=count)
        return dict(zip(self.classes.names, (counts / max(counts.sum(), 1)).tolist(), strict=True))

    @cached_property
    def mean_confidence(self) -> float:
        """The top class's probability, averaged at the network's coarse size. Ignored pixels count for nothing."""
        top = top_probability(self.logits)
        if self.ignored is None:
            return float(top.mean())
        weights = cv2.resize(~self.ignored * np.uint8(255), top.shape[::-1], interpolation=cv2.INTER_AREA)
        return float((top * weights).sum() / max(weights.sum(), 1))

    def ignore(self, pixels: NDArray[np.bool_] | None) -> None:
        """Add to `ignored`, before anything has been computed."""
        if pixels is not None:
            self.ignored = pixels if self.ignored is None else pixels | self.ignored

    def mask_of(self, name: str, *more: str) -> NDArray[np.bool_]:
        """H×W: where any of the named classes is. A common synonym, such as "pavement" for "sidewalk", will do."""
        return np.logical_or.reduce([self.mask == class_index(one, self.classes) for one in (name, *more)])

    def overlay(
        self,
        opacity: float = OPACITY,
        *,
        outlines: bool = False,
        side_by_side: bool = False,
        only: str | Collection[str] | None = None,
        legend: bool = False,
    ) -> Image.Image:
        """The picture with each class's colour over it. Under the colours, a dark picture is brightened.

        `only` names the classes to draw. `side_by_side` puts the plain picture on the left.
        """
        style = Style(opacity, outlines, side_by_side, class_indices(only, self.classes))
        return Image.fromarray(self.draw(style, legend))

    def overlay_pixels(self, opacity: float = OPACITY) -> NDArray[np.uint8]:
        """The plain overlay as H×W×3 RGB."""
        return self.draw(Style(opacity), legend=False)

    def draw(self, style: Style, legend: bool) -> NDArray[np.uint8]:
        overlay = draw_overlay(self.picture, self.mask, self.classes, style)
        if legend:
            Legend(self.classes, style).draw(overlay, self.shares)
        return overlay

    def __repr__(self) -> str:
        return f"<Result: {self._size[1]}×{self._size[0]}, {len(self.classes)} classes>"

    @property
    def _size(self) -> tuple[int, int]:
        return self.picture.shape[0], self.picture.shape[1]

    def _without_ignored(self, values: np.ndarray, fill: int) -> np.ndarray:
        """A classifier's answer is for the whole picture, and stays."""
        if self.ignored is not None and self.logits[0].size > 1:
            np.copyto(values, values.dtype.type(fill), where=self.ignored)
        return values
