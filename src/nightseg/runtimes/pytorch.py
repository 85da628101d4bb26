"""Networks run by PyTorch."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nightseg.card import Card
from nightseg.data.pictures import resize_frame, white_level
from nightseg.model.store import read_model
from nightseg.nn.folding import fold_
from nightseg.nn.network import Network
from nightseg.nn.stages import Stages
from nightseg.runtimes.base import Runtime
from nightseg.runtimes.devices import choose_device, prefers_bfloat16

log = logging.getLogger(__name__)


class TorchRuntime(Runtime):
    """It changes `network` in place, folding its batch norms and adapters for speed."""

    def __init__(self, network: Network, card: Card, float32: bool = False) -> None:
        self.network, self.card = fold_(network), card
        self.stages = Stages(self.network).eval()
        self.device = next(network.parameters()).device
        self._bfloat16 = not float32 and prefers_bfloat16(self.device)
        self.precision = "bfloat16" if self._bfloat16 else "float32"
        self.batch_size = 64 if network.classifies else 1 if self.device.type == "cpu" else 8

    @classmethod
    def open(cls, path: Path, device: str | None, float32: bool) -> Self:
        chosen = choose_device(device)
        if chosen.type != "cpu":
            log.info("The model runs on %s, with PyTorch.", chosen)
        network, card = read_model(path)
        return cls(network.to(chosen), card, float32)

    @property
    def device_name(self) -> str:
        return str(self.device)

    @torch.inference_mode()
    def represent(self, pixels: np.ndarray) -> Tensor:
        return self.stages.represent(torch.cat([to_tensor(picture, self.device) for picture in pixels]))

    @torch.inference_mode()
    def classify(self, planes: Tensor) -> np.ndarray:
        with self.autocast():
            return self.stages.classify(planes).float().contiguous().cpu().numpy()

    @contextmanager
    def two_workers(self) -> Iterator[Callable[[], None] | None]:
        threads = torch.get_num_threads()

        def take_half() -> None:
            if torch.get_num_threads() != threads // 2:
                torch.set_num_threads(threads // 2)

        try:
            yield None if threads % 2 else take_half
        finally:
            torch.set_num_threads(threads)  # a worker's setting is also what new threads start with

    def pytorch_network(self) -> Network:
        return self.network

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16)


def to_tensor(pixels: np.ndarray, device: torch.device, size: tuple[int, int] | None = None) -> Tensor:
    """H×W×3 pixels as 1×3×H×W in [0, 1], or at `size`."""
    if device.type == "mps":  # it shares the CPU's memory, and supports fewer types
        return to_tensor(pixels, torch.device("cpu"), size).to(device)
    pixels = resize_frame(pixels, size) if size else pixels
    stored = torch.from_numpy(pixels if pixels.flags.writeable else pixels.copy())
    if device.type == "cuda":
        stored = stored.pin_memory().to(device, non_blocking=True)
    planes = stored.to(device).permute(2, 0, 1)[None]
    return planes.to(torch.float32, memory_format=torch.contiguous_format, copy=True).div_(white_level(pixels))
