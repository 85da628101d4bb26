"""A teacher's answers on unlabelled footage."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from nightseg import ranks
from nightseg.data.classes import IGNORE
from nightseg.data.masks import count_values
from nightseg.predict.logits import enlarged_argmax, top_probability
from nightseg.runtimes.pytorch import TorchRuntime
from nightseg.training.frame_order import clear_first
from nightseg.training.frames import FrameStore
from nightseg.training.recipe import Footage
from nightseg.training.sources import Source, in_time
from nightseg.training.tensor_cache import TensorCache
from nightseg.training.views import aligned, views


@dataclass(frozen=True)
class PseudoLabels:
    """`source` holds the frames that were labelled, and `files` the teacher's answer for each."""

    source: Source
    files: list[Path]


def label_footage(
    teacher: TorchRuntime,
    footage: Source,
    store: FrameStore,
    cache_folder: Path,
    settings: Footage,
    keep_features: bool,
    allowance: tuple[float | None, int | None],
) -> PseudoLabels:
    """Label frames into `store`, until the seconds or the frames of `allowance` run out."""

    def label() -> tuple[np.ndarray, list[Path]]:
        cache = TensorCache(
            cache_folder, teacher.network, teacher.card.spec, teacher.card.size, settings.views, keep_features
        )
        pixels, files = [], []
        seconds, most = allowance
        for position, index in enumerate(in_time(clear_first(footage)[:most], "Labelling the footage", seconds)):
            picture = footage.store[index][0]
            files.append(cache.file_for(picture, partial(_answer, teacher, picture, settings.views, keep_features)))
            with safe_open(files[-1], "np") as file:
                confident = file.get_tensor("confidence") >= 255 * settings.threshold
                mask = np.where(confident, file.get_tensor("mask"), np.uint8(IGNORE))
            pixels.append(count_values(store.put(position, picture, mask)[1])[: len(teacher.card.classes)])
        return np.array(pixels), files

    pixels, files = ranks.on_first(label)
    return PseudoLabels(Source(store, pixels), files)


@torch.inference_mode()
def _answer(teacher: TorchRuntime, picture: np.ndarray, count: int, keep_features: bool) -> dict[str, Tensor]:
    """The mask from the mean logits of `count` views, and its confidence in 8 bits."""
    network, pictures = teacher.network, views(teacher, picture, count)
    with teacher.autocast():
        encoded = [network.encode(rgb) for rgb in pictures]
        levels = [network.decode(features)[0] for features in encoded]
    if network.align_corners:
        levels = [network.enlarge(logits, rgb.shape[2:]) for logits, rgb in zip(levels, pictures, strict=True)]
    mean, (height, width) = aligned(levels).mean(0)[0].contiguous().cpu().numpy(), picture.shape[:2]
    mask, confidence = enlarged_argmax(mean, (height, width)), cv2.resize(top_probability(mean), (width, height))
    answer = {"mask": torch.tensor(mask), "confidence": torch.tensor(confidence.clip(0, 1) * 255).round().byte()}
    return answer | ({"features": encoded[0][-1][0].permute(1, 2, 0).bfloat16()} if keep_features else {})
