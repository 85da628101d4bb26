"""Models run by PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nightseg.card import Card
from nightseg.data.pictures import white_level
from nightseg.nn.encoders import resize
from nightseg.nn.folding import fold_
from nightseg.nn.network import Network
from nightseg.predict.logits import merge_logits
from nightseg.predict.segmenter import Result, Segmenter
from nightseg.runtimes.devices import prefers_bfloat16

# A GPU enlarges all classes at once, at 4 bytes a value. The CPU takes one class at a time.
_MOST_ENLARGED_ON_GPU = 250_000_000


class TorchSegmenter(Segmenter):
    """It takes `network` over, and folds it for speed. That stays a plain module from RGB in [0, 1] to logits."""

    def __init__(self, network: Network, card: Card, name: str, float32: bool = False) -> None:
        super().__init__(card, name)
        self.network = fold_(network)
        self.device = next(network.parameters()).device
        self._bfloat16 = not float32 and prefers_bfloat16(self.device)
        self.batch_size = 64 if network.classifies else 1 if self.device.type == "cpu" else 8

    @torch.inference_mode()
    def predict(self, pictures: Sequence[np.ndarray]) -> list[Result]:
        size = pictures[0].shape[:2]
        logits = self.logits(
            torch.cat([to_tensor(picture, self.device, self.card.working_size(*size)) for picture in pictures])
        )
        too_large = logits.shape[1] * size[0] * size[1] > _MOST_ENLARGED_ON_GPU
        if self.device.type == "cpu" or self.network.classifies or too_large:
            return list(map(self.from_logits, pictures, logits.contiguous().cpu().numpy()))
        masks = torch.cat([resize(one[None], size).argmax(1).byte() for one in logits]).cpu().numpy()
        confidences = logits.softmax(1).amax(1).cpu().numpy()
        return [
            Result(picture, self.card.class_list, partial(np.asarray, mask), confidence)
            for picture, mask, confidence in zip(pictures, masks, confidences, strict=True)
        ]

    @contextmanager
    def _two_workers(self) -> Iterator[Callable[[], None] | None]:
        threads = torch.get_num_threads()

        def take_half() -> None:
            if torch.get_num_threads() != threads // 2:
                torch.set_num_threads(threads // 2)

        try:
            yield None if threads % 2 else take_half
        finally:
            torch.set_num_threads(threads)  # a worker's setting is also what new threads start with

    def logits(self, rgb: Tensor) -> Tensor:
        """N×C×h×w coarse logits, with one plane for each of `classes`."""
        with self.autocast():
            logits = coarse_logits(self.network, rgb)
        if self._members is None:
            return logits
        merged = [merge_logits(one, self._members) for one in logits.detach().contiguous().cpu().numpy()]
        return torch.from_numpy(np.stack(merged)).to(logits.device)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16)


def coarse_logits(network: Network, rgb: Tensor) -> Tensor:
    """The smallest logits that plain bilinear enlargement turns into the network's answer."""
    return network(rgb) if network.align_corners else network.logits(rgb)[0].float()


def to_tensor(pixels: np.ndarray, device: torch.device, size: tuple[int, int] | None = None) -> Tensor:
    """1×3×H×W in [0, 1]. It is resized as floats, which keeps the fractions of a level that averaging uncovers."""
    if device.type == "mps":  # it shares the CPU's memory, and supports fewer types and filters
        return to_tensor(pixels, torch.device("cpu"), size).to(device)
    stored = torch.from_numpy(pixels if pixels.flags.writeable else pixels.copy())
    if device.type == "cuda":
        stored = stored.pin_memory().to(device, non_blocking=True)
    planes = []
    for plane in stored.to(device).unbind(2):  # one at a time, for very large pictures
        values = plane.to(torch.float32, memory_format=torch.contiguous_format, copy=True).div_(white_level(pixels))
        resized = size is not None and size != plane.shape
        planes.append(
            F.interpolate(values[None, None], size, mode="bilinear", antialias=True) if resized else values[None, None]
        )
    return torch.cat(planes, 1)
