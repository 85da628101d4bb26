"""Random crops. A batch depends only on the seed, the step and the process, which makes resuming exact."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nightseg.data.classes import IGNORE
from nightseg.data.dataset import Size
from nightseg.data.label_space import UNLABELLED
from nightseg.data.pictures import to_float
from nightseg.training.recipe import Augment
from nightseg.training.sources import Source


@dataclass(frozen=True)
class Crop:
    """A part of a `frame` of a `source`. `matrix` takes its x and y to the frame's, each from −1 to 1."""

    picture: np.ndarray
    labels: np.ndarray
    source: int
    frame: int
    matrix: np.ndarray

    def of(self, planes: Tensor, size: Size) -> Tensor:
        """The same part of C×h×w planes that cover the whole frame, at `size`."""
        grid = F.affine_grid(torch.from_numpy(self.matrix).float()[None], [1, 1, *size], align_corners=False)
        return F.grid_sample(planes[None].float(), grid, padding_mode="reflection", align_corners=False)[0]


@dataclass(frozen=True)
class Sampler:
    sources: Sequence[Source]
    crop: Size
    augment: Augment
    batch: int
    seed: tuple[int, ...]
    rank: int = 0
    processes: int = 1

    def __call__(self, step: int) -> tuple[Tensor, Tensor]:
        return self.stack(self.draw(step))

    def numbers(self, step: int) -> range:
        """Which of the run's draws this process makes at a step."""
        first = (step * self.processes + self.rank) * self.batch
        return range(first, first + self.batch)

    def draw(self, step: int) -> list[Crop]:
        return [self.crop_numbered(number) for number in self.numbers(step)]

    def stack(self, crops: Sequence[Crop]) -> tuple[Tensor, Tensor]:
        """N×3×H×W RGB in [0, 1], and N×H×W label numbers."""
        rgb = np.empty((len(crops), 3, *self.crop), np.float32)
        for planes, crop in zip(rgb, crops, strict=True):
            planes[:] = to_float(np.ascontiguousarray(crop.picture.transpose(2, 0, 1)))
        return torch.from_numpy(rgb), torch.from_numpy(np.stack([crop.labels for crop in crops]))

    def alone(self, crop: Size, seed: int) -> "Sampler":
        """A sampler of single crops of another size, which are the same in every process."""
        return replace(self, crop=crop, batch=1, seed=(seed, 2), rank=0, processes=1)

    def crop_numbered(self, number: int) -> Crop:
        random = np.random.default_rng([*self.seed, 0, number])
        chosen = _pick(random, np.array([one.weight for one in self.sources])) if len(self.sources) > 1 else 0
        source = self.sources[chosen]
        epoch, position = divmod(number, len(source))
        index, wanted = int(epoch_order(self.seed, epoch, len(source))[position]), None
        if random.random() < self.augment.rare and (totals := source.pixels.sum(0)).any():
            wanted = _pick(random, np.where(totals > 0, np.maximum(totals, 1) ** -0.25, 0))
            index = _pick(random, np.sqrt(source.pixels[:, wanted]))
        picture, mask, matrix = self._cut(*source.store[index], wanted, random)
        if source.table is not None:
            mask = source.table[mask]
        elif mask.dtype == np.uint8:
            mask = np.where(mask == IGNORE, np.int16(UNLABELLED), mask)
        return Crop(picture, mask, chosen, index, matrix)

    def _cut(
        self, picture: np.ndarray, mask: np.ndarray, wanted: int | None, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        zoom = math.exp(random.uniform(*np.log(sorted(self.augment.zoom))))
        frame = np.array(picture.shape[:2])
        if not self.augment.pad:
            zoom = max(zoom, *(self.crop / frame))
        window = np.array(self.crop) / zoom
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
        centre = (2 * corner + window) / frame - 1
        return picture, mask, np.column_stack([linear * self.crop[::-1] / frame[::-1, None], centre[::-1]])


@lru_cache(maxsize=8)
def epoch_order(seed: tuple[int, ...], epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([*seed, 1, epoch]).permutation(count)


def _pick(random: np.random.Generator, weights: np.ndarray) -> int:
    return int(random.choice(len(weights), p=weights / weights.sum(dtype=np.float64)))
