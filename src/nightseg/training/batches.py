"""Random crops. A batch depends only on the seed, the step and the process, which makes resuming exact."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

from nightseg.data.classes import IGNORE
from nightseg.data.dataset import Size
from nightseg.data.pictures import to_float
from nightseg.progress import track
from nightseg.training.frames import FrameStore, Pair
from nightseg.training.recipe import Augment

# Labels in tensors use PyTorch's own ignore index, since a classifier may have a class 255.
UNLABELLED = -100


@dataclass(frozen=True)
class Sampler:
    """`pixels` counts each class in each frame, for aiming crops at rare ones. `table` renumbers the labels."""

    store: FrameStore
    pixels: np.ndarray
    crop: Size
    augment: Augment
    batch: int
    seed: tuple[int, ...]
    rank: int = 0
    processes: int = 1
    table: np.ndarray | None = None

    def __call__(self, step: int) -> tuple[Tensor, Tensor]:
        """N×3×H×W RGB in [0, 1], and N×H×W labels."""
        first = (step * self.processes + self.rank) * self.batch
        pictures, masks = zip(*(self._draw(first + slot) for slot in range(self.batch)), strict=True)
        rgb = np.empty((self.batch, 3, *self.crop), np.float32)
        for planes, picture in zip(rgb, pictures, strict=True):
            planes[:] = to_float(np.ascontiguousarray(picture.transpose(2, 0, 1)))
        labels = np.stack(masks)
        if labels.dtype == np.uint8:
            labels = labels if self.table is None else self.table[labels]
            labels = np.where(labels == IGNORE, np.int16(UNLABELLED), labels)
        return torch.from_numpy(rgb), torch.from_numpy(labels)

    def pictures(self, label: str, seconds: float | None, most: int | None) -> Iterator[np.ndarray]:
        """Whole frames in one fixed random order, until time or `most` runs out. There is always a first."""
        order = np.random.default_rng(0).permutation(len(self.pixels))[:most].tolist()
        deadline = time.monotonic() + (seconds or np.inf)
        for index in track(order, label, len(order)):
            yield self.store[index][0]
            if time.monotonic() > deadline:
                return

    def _draw(self, number: int) -> Pair:
        random = np.random.default_rng([*self.seed, 0, number])
        epoch, position = divmod(number, len(self.pixels))
        index, wanted = int(epoch_order(self.seed, epoch, len(self.pixels))[position]), None
        if random.random() < self.augment.rare and (totals := self.pixels.sum(0)).any():
            wanted = _pick(random, np.where(totals > 0, np.maximum(totals, 1) ** -0.25, 0))
            index = _pick(random, np.sqrt(self.pixels[:, wanted]))
        return self._cut(*self.store[index], wanted, random)

    def _cut(self, picture: np.ndarray, mask: np.ndarray, wanted: int | None, random: np.random.Generator) -> Pair:
        zoom = math.exp(random.uniform(*np.log(sorted(self.augment.zoom))))
        frame, window = np.array(picture.shape[:2]), np.array(self.crop) / zoom
        slack = frame - window
        corner = random.uniform(np.minimum(slack, 0), np.maximum(slack, 0))
        if wanted is not None and mask.size > 1 and len(places := np.flatnonzero(mask[::2, ::2] == wanted)):
            place = 2 * np.array(divmod(random.choice(places), (mask.shape[1] + 1) // 2))
            corner = (place - random.uniform(0.15, 0.85, 2) * window).clip(np.minimum(slack, 0), np.maximum(slack, 0))
        angle = math.radians(random.uniform(-self.augment.rotate, self.augment.rotate))
        mirror = -1 if self.augment.flip and random.random() < 0.5 else 1
        linear = (
            np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * [mirror, 1] / zoom
        )
        # From the crop's pixels to the frame's, as x then y, with the two centres together.
        offset = (corner + window / 2 - 0.5)[::-1] - linear @ ((np.array(self.crop[::-1]) - 1) / 2)
        matrix, size, inverse = np.column_stack([linear, offset]), self.crop[::-1], cv2.WARP_INVERSE_MAP
        # Black fill would draw false edges, so the picture is mirrored there, with its labels ignored.
        picture = cv2.warpAffine(picture, matrix, size, flags=cv2.INTER_LINEAR | inverse, borderMode=cv2.BORDER_REFLECT)
        if mask.size > 1:
            mask = cv2.warpAffine(mask, matrix, size, flags=cv2.INTER_NEAREST | inverse, borderValue=(IGNORE,))
        return picture, mask


@lru_cache(maxsize=8)
def epoch_order(seed: tuple[int, ...], epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([*seed, 1, epoch]).permutation(count)


def _pick(random: np.random.Generator, weights: np.ndarray) -> int:
    return int(random.choice(len(weights), p=weights / weights.sum(dtype=np.float64)))
