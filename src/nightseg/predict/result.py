"""One segmented picture."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nightseg.data.classes import IGNORE, Classes, meaning, spelling
from nightseg.data.masks import count_values
from nightseg.data.pictures import to_bytes
from nightseg.errors import unknown
from nightseg.predict.logits import enlarged_argmax, enlarged_confidence, enlarged_probabilities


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

    def mask_of(self, name: str, *more: str) -> NDArray[np.bool_]:
        """H×W: where any of the named classes is. A usual synonym, such as "pavement" for "sidewalk", will do."""
        return np.logical_or.reduce([self.mask == self._index_of(one) for one in (name, *more)])

    def overlay(self, opacity: float = 0.45) -> Image.Image:
        """The picture with each class's colour over it."""
        return Image.fromarray(self.overlay_pixels(opacity))

    def overlay_pixels(self, opacity: float = 0.45) -> NDArray[np.uint8]:
        """The same as H×W×3 RGB."""
        colours = cv2.applyColorMap(self.mask.astype(np.uint8, copy=False), self.classes.palette()[:, None])
        return cv2.addWeighted(to_bytes(self.picture), 1 - opacity, colours, opacity, 0, dst=colours)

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

    def _index_of(self, name: str) -> int:
        for key in (spelling, meaning):
            if (wanted := key(str(name))) in (known := list(map(key, self.classes.names))):
                return known.index(wanted)
        raise unknown("class", str(name), self.classes.names)
