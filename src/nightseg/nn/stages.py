"""A network in two stages, so that tiles can share the statistics that representations take of a whole picture."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from nightseg.nn.encoders import Branch
from nightseg.nn.network import Network
from nightseg.nn.representations import Representation


class Stages(nn.Module):
    """`classify(represent(rgb))` gives the network's coarse logits. It shares the network's layers."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.representations: Any = nn.ModuleList()
        self.rest: Network = self._reading_planes(network)

    def represent(self, rgb: Tensor) -> Tensor:
        """The planes of every branch, side by side."""
        planes = [representation(rgb) for representation in self.representations]
        return planes[0] if len(planes) == 1 else torch.cat(planes, 1)

    def classify(self, planes: Tensor) -> Tensor:
        """The smallest logits that plain bilinear enlargement turns into the network's answer."""
        return self.rest(planes) if self.rest.align_corners else self.rest.logits(planes)[0].float()

    def forward(self, rgb: Tensor, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Both stages, unconnected, for tracing: the second must take its size from its own input."""
        return self.represent(rgb), self.classify(planes)

    def _reading_planes(self, module: Any) -> Any:
        """A shallow copy whose branches take their planes ready-made."""
        if isinstance(module, Branch):
            first = sum(representation.channels for representation in self.representations)
            self.representations.append(module.representation)
            return Branch(_Selected(first, module.representation.channels), module.encoder)
        if module is None or not any(isinstance(inner, Branch) for inner in module.modules()):
            return module
        twin = copy.copy(module)
        twin._modules = {name: self._reading_planes(child) for name, child in module._modules.items()}
        return twin


class _Selected(Representation):
    def __init__(self, first: int, channels: int) -> None:
        super().__init__()
        self.first, self.channels = first, channels

    def planes(self, rgb: Tensor) -> Tensor:
        return rgb if rgb.shape[1] == self.channels else rgb[:, self.first : self.first + self.channels]
