"""Whole frames at several zooms, encoded once, so that adapting costs only the head."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nightseg import ranks
from nightseg.card import SHORTEST_SIDE
from nightseg.evaluation.metrics import class_counts, class_iou
from nightseg.nn.encoders import resize
from nightseg.runtimes.pytorch import TorchRuntime, to_tensor
from nightseg.training.batches import Sampler, epoch_order
from nightseg.training.sources import in_time

VIEWS = 3
_LARGEST_ENLARGED_PIXELS = 350_000
_MOST_BYTES = 2 * 2**30
# Fewer pixels than this, at the logits' resolution, say nothing about a class.
_FEWEST_PIXELS = 200


def views(model: TorchRuntime, picture: np.ndarray, count: int = VIEWS) -> list[Tensor]:
    """The working size, 0.7 of it mirrored, and 1.4 of it; or half of it, where enlarging would be slow."""
    size = model.card.working_size(*picture.shape[:2])
    zooms = (1, 0.7, 1.4 if 1.4**2 * math.prod(size) <= _LARGEST_ENLARGED_PIXELS else 0.5)
    sizes = [(max(round(size[0] * z), SHORTEST_SIDE), max(round(size[1] * z), SHORTEST_SIDE)) for z in zooms[:count]]
    return _mirror_second([to_tensor(picture, model.device, one) for one in sizes])


def aligned(logits: Sequence[Tensor]) -> Tensor:
    """The views' logits stacked, each laid over the first."""
    return torch.stack([resize(one.float(), logits[0].shape[2:]) for one in _mirror_second(logits)])


def _mirror_second(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [one.flip(3) if index == 1 else one for index, one in enumerate(tensors)]


class EncodedFrames:
    """Features on disk, by "NAME.VIEW.LEVEL". It encodes in random order until time, `most` or its disk share runs out.

    It keeps `count` views of a frame.
    `agreement` is each class's IoU between the first two views' masks, or NaN for a class that is hardly seen.
    """

    def __init__(
        self, model: TorchRuntime, frames: Sampler, folder: Path, count: int, seconds: float | None, most: int | None
    ) -> None:
        self._folder, self._frames = folder, frames
        self.count, self.agreement = ranks.on_first(lambda: self._encode(model, count, seconds, most))

    def __call__(self, step: int) -> dict[str, Tensor]:
        epoch, position = divmod(step * self._frames.processes + self._frames.rank, self.count)
        return load_file(self._folder / str(epoch_order(self._frames.seed, epoch, self.count)[position]))

    @torch.inference_mode()
    def _encode(
        self, model: TorchRuntime, count: int, seconds: float | None, most: int | None
    ) -> tuple[int, np.ndarray]:
        self._folder.mkdir(parents=True, exist_ok=True)
        stored, classes = 0, len(model.card.classes)
        confusion = np.zeros(classes**2)
        frames = [(source.store, index) for source in self._frames.sources for index in range(len(source))]
        order = np.random.default_rng(0).permutation(len(frames))[:most].tolist()
        for position, number in enumerate(in_time(order, f"Encoding the {self._folder.name} frames", seconds)):
            store, index = frames[number]
            picture = store[index][0]
            with model.autocast():
                encoded = [model.network.encode(rgb) for rgb in views(model, picture, max(count, 2))]
                plain, other = aligned([model.network.decode(one)[0] for one in encoded[:2]]).argmax(2).cpu().numpy()
            confusion += np.bincount((plain * classes + other).ravel(), minlength=classes**2)
            tensors = {
                f"{self._folder.name}.{view}.{level}": feature.permute(0, 2, 3, 1).bfloat16().contiguous().cpu()
                for view, features in enumerate(encoded[:count])
                for level, feature in enumerate(features)
            }
            save_file(tensors, self._folder / str(position))
            stored += sum(tensor.nbytes for tensor in tensors.values())
            if stored > _MOST_BYTES:
                break
        counts = class_counts(confusion.reshape(classes, classes))
        return position + 1, np.where(counts.max(0) >= _FEWEST_PIXELS, np.nan_to_num(class_iou(counts)), np.nan)


def features_of(batch: Mapping[str, Tensor], name: str, view: int) -> list[Tensor]:
    return [one.float() for one in feature_levels(batch, f"{name}.{view}")]


def feature_levels(batch: Mapping[str, Tensor], prefix: str) -> list[Tensor]:
    """A batch's stored features "PREFIX.LEVEL", from fine to coarse, with their channels first again."""
    levels = sum(key.startswith(f"{prefix}.") for key in batch)
    return [batch[f"{prefix}.{level}"].permute(0, 3, 1, 2) for level in range(levels)]
