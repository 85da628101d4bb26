"""RefineNet's decoder (Lin et al. 2017), in the form that the CIConv paper trained."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from nightseg.errors import NightsegError
from nightseg.nn.encoders import resize
from nightseg.nn.heads import Head


def _conv(inputs: int, outputs: int, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)


class ResidualUnit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _conv(width, width, bias=True), _conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(F.relu(self.first(F.relu(x))))


class ChainedPooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.links = nn.ModuleList(_conv(width, width) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        pooled = x
        for link in self.links:
            pooled = link(F.max_pool2d(pooled, 5, 1, 2))
            x = x + pooled
        return x


class Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int, coarsest: bool, finest: bool, dropout: float) -> None:
        super().__init__()
        width = 2 * outputs if coarsest else outputs
        self.dropout = nn.Dropout(dropout)
        self.enter = _conv(inputs, width)
        self.adapt = nn.Sequential(*(ResidualUnit(width) for _ in range(2)))
        self.join = nn.Identity() if coarsest else _conv(width, width)
        self.pool = ChainedPooling(width)
        self.settle = nn.Sequential(*(ResidualUnit(width) for _ in range(3)))
        self.leave = nn.Identity() if finest else _conv(width, outputs)

    def forward(self, feature: Tensor, coarser: Tensor | None) -> Tensor:
        x = self.join(self.adapt(self.enter(self.dropout(feature))))
        if coarser is not None:
            x = x + resize(coarser, x.shape[2:], align_corners=True)
        return self.leave(self.settle(self.pool(F.relu(x))))


class RefineNetHead(Head):
    align_corners = True

    def __init__(self, widths: Sequence[int], strides: Sequence[int], classes: int, width: int = 256) -> None:
        super().__init__()
        if len(widths) < 4:
            raise NightsegError(f"RefineNet needs an encoder with four stages, such as a ResNet, not {len(widths)}.")
        self.stages = nn.ModuleList(
            Stage(inputs, width, index == 0, index == 3, 0.5 if index < 2 else 0.0)
            for index, inputs in enumerate(widths[::-1][:4])
        )
        self._stride = strides[-4]
        self.dropout = nn.Dropout(0.5)
        self.classify = _conv(width, classes, bias=True)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        x = None
        for stage, feature in zip(self.stages, features[::-1], strict=False):
            x = stage(feature, x)
        assert x is not None
        # Classifying first would be far cheaper, but published weights expect this order.
        full = resize(x, [side * self._stride for side in x.shape[2:]], align_corners=True)
        return [self.classify(self.dropout(full))]
