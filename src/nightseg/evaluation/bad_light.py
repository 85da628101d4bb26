"""The ways in which `stress` spoils the light. Each acts on linear light, and ends in 8 bits."""

import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from nightseg.data.dataset import Dataset, Frame
from nightseg.data.pictures import to_bytes, to_float, upright_size, write_picture
from nightseg.evaluation.scoring import Alteration
from nightseg.physics.camera import sensor_noise
from nightseg.physics.colour import black_body, to_linear, to_srgb
from nightseg.physics.night import light_pools
from nightseg.predict.segmenter import Segmenter
from nightseg.runtimes.pytorch import to_tensor

log = logging.getLogger(__name__)

_MOST_PIXELS = 2048 * 1024


@dataclass(frozen=True)
class Test:
    """The first level changes nothing."""

    about: str
    unit: str
    levels: tuple[int, ...]
    change: Callable[[Tensor, int], Tensor]

    def at(self, level: int) -> Alteration:
        def alter(index: int, pixels: np.ndarray, _: np.ndarray) -> np.ndarray:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(index)  # every model and level meets the same lamps
                light = self.change(to_linear(to_tensor(pixels, torch.device("cpu"))), level)
            return to_bytes(to_srgb(light.clamp(0, 1))[0].permute(1, 2, 0).contiguous().numpy())

        return alter


def _tinted(light: Tensor, mireds: int) -> Tensor:
    colour = black_body(torch.tensor(1e6 / (1e6 / 6500 + mireds)))
    return light * (colour / colour.max())[:, None, None]


def _local(light: Tensor, stops: int) -> Tensor:
    pools = light_pools(light, 3).amax(1, keepdim=True)
    return light * 2 ** (-stops * (1 - pools / pools.max()))


def _noisy(light: Tensor, percent: int) -> Tensor:
    """Shot noise of `percent` of middle grey's value there, with a read floor a fifth as strong."""
    deviation = 0.18 * percent / 100
    return light + sensor_noise(light, 0.18 / deviation**2, deviation / 5) if percent else light


TESTS = {
    "dark": Test(
        "Less exposure, rounded to 8 bits.", "stops under", (0, 3, 6, 8, 10), lambda light, stops: light / 2**stops
    ),
    "colour": Test(
        "A warmer lamp: from daylight at 6500 K to 1300 K.", "mireds warmer", (0, 150, 300, 450, 600), _tinted
    ),
    "local": Test("Three pools of light, and darkness between them.", "stops of contrast", (0, 3, 6, 9, 12), _local),
    "noise": Test("Sensor noise at full brightness.", "% noise at middle grey", (0, 10, 25, 50, 100), _noisy),
}


@contextmanager
def within_limit(dataset: Dataset, indices: Sequence[int], models: Sequence[Segmenter]) -> Iterator[Dataset]:
    """`dataset`, with those frames of `indices` that are larger than needed replaced by smaller temporary copies.

    Each frame is changed and scored 17 times for each model, and the models see far fewer pixels than a photo has.
    """
    most = max(_MOST_PIXELS, *(math.prod(model.card.size) for model in models))
    large = [index for index in indices if math.prod(upright_size(dataset.frames[index].picture)) > most]
    if not large:
        yield dataset
        return
    log.info("Frames over %.1f megapixels are shrunk to that, with their labels.", most / 1e6)
    with tempfile.TemporaryDirectory(prefix="nightseg-stress-") as folder:
        frames = list(dataset.frames)
        for index in large:
            frames[index] = _shrunk(dataset, index, most, Path(folder, str(index)))
        yield replace(dataset, frames=frames)


def _shrunk(dataset: Dataset, index: int, area: int, folder: Path) -> Frame:
    frame, (pixels, truth) = dataset.frames[index], dataset.load(index)
    zoom = math.sqrt(area / math.prod(pixels.shape[:2]))
    size = [max(round(side * zoom), 1) for side in pixels.shape[1::-1]]
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    folder.mkdir()
    picture, labels = folder / f"{frame.picture.stem}.png", folder / "labels.npy"
    write_picture(picture, small if small.dtype == np.uint8 else (to_float(small) * 65535).round().astype(np.uint16))
    if dataset.classifies:
        return replace(frame, picture=picture)
    np.save(labels, cv2.resize(truth, size, interpolation=cv2.INTER_NEAREST_EXACT))
    return replace(frame, picture=picture, label=lambda _: np.load(labels))
