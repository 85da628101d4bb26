"""Whole networks: N×3×H×W RGB in [0, 1] to logits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nightseg.nn.ciconv import CIConv2d
from nightseg.nn.encoders import Encoder, resize
from nightseg.nn.heads import ClassifierHead, Head
from nightseg.nn.representations import Representation


class Network(nn.Module):
    """Subclasses give `decode(encode(rgb))`: logits at their own resolution, main level first."""

    align_corners = False
    classifies = False
    levels = 1
    deepest_width: int

    def encode(self, rgb: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def decode(self, features: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def encoders(self) -> list[nn.Module]:
        """The parts that `encode` uses."""
        raise NotImplementedError

    def logits(self, rgb: Tensor) -> list[Tensor]:
        return self.decode(self.encode(rgb))

    def enlarge(self, logits: Tensor, size: Sequence[int]) -> Tensor:
        return resize(logits.float(), size, self.align_corners)

    def forward(self, rgb: Tensor) -> Tensor:
        """The main logits at the picture's size; 1×1 from a classifier."""
        logits = self.logits(rgb)[0]
        return logits if self.classifies else self.enlarge(logits, rgb.shape[2:])

    @property
    def needs_colour(self) -> bool:
        return any(module.needs_colour for module in self.modules() if isinstance(module, Representation))

    def scale_layers(self) -> list[CIConv2d]:
        return [module for module in self.modules() if isinstance(module, CIConv2d)]


class Plain(Network):
    """An encoder and a head, with an optional `detail` encoder whose features come first."""

    def __init__(self, encoder: Encoder, head: Head, detail: Encoder | None = None) -> None:
        super().__init__()
        self.encoder, self.detail, self.head = encoder, detail, head
        self.align_corners, self.classifies = head.align_corners, isinstance(head, ClassifierHead)
        self.levels, self.deepest_width = len(getattr(head, "pyramids", [head])), encoder.widths[-1]

    def encode(self, rgb: Tensor) -> list[Tensor]:
        return [*(self.detail(rgb) if self.detail is not None else []), *self.encoder(rgb)]

    def decode(self, features: list[Tensor]) -> list[Tensor]:
        return self.head(features)

    def encoders(self) -> list[nn.Module]:
        return [part for part in (self.detail, self.encoder) if part is not None]


class Discriminator(nn.Sequential):
    """AdaptSegNet's: from class probabilities to a map of logits for "this is the target domain"."""

    def __init__(self, classes: int) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in ((classes, 64), (64, 128), (128, 256), (256, 512)):
            layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2)]
        super().__init__(*layers, nn.Conv2d(512, 1, 4, 2, 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
