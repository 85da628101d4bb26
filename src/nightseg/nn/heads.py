"""Heads: built from an encoder's widths and strides, they turn its features into a list of logits, main one first."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from nightseg.errors import NightsegError
from nightseg.nn.encoders import conv_block, resize


class Head(nn.Module):
    # How logits are brought to the picture's size. The papers' networks were trained with corners aligned.
    align_corners = False


class LightHead(Head):
    """A small top-down pyramid. Features of one stride are joined; finer levels are narrower, to stay cheap."""

    def __init__(self, widths: Sequence[int], strides: Sequence[int], classes: int) -> None:
        super().__init__()
        levels = sorted(set(strides), reverse=True)
        self._members = [[index for index, stride in enumerate(strides) if stride == level] for level in levels]
        inputs = [sum(widths[index] for index in members) for members in self._members]
        inner = [48 if level <= 4 else 96 if level <= 8 else 192 for level in levels]
        self.lateral = nn.ModuleList(conv_block(before, after, 1) for before, after in zip(inputs, inner, strict=True))
        self.narrow = nn.ModuleList(conv_block(before, after, 1) for before, after in pairwise(inner))
        self.refine = nn.ModuleList(_refinement(width) for width in inner)
        self.dropout = nn.Dropout2d(0.1)
        self.classify = nn.Conv2d(inner[-1], classes, 1)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        joined = [torch.cat([features[index] for index in members], 1) for members in self._members]
        merged = self.lateral[0](self.dropout(joined[0]))
        merged = merged + self.refine[0](merged)
        for level in range(1, len(joined)):
            merged = self.lateral[level](joined[level]) + resize(
                self.narrow[level - 1](merged), joined[level].shape[2:]
            )
            merged = merged + self.refine[level](merged)
        return [self.classify(merged)]


def _refinement(width: int) -> nn.Sequential:
    if width <= 48:
        return nn.Sequential(conv_block(width, width), conv_block(width, width))
    return nn.Sequential(conv_block(width, width, 3, groups=width), conv_block(width, width, 1))


class AsppHead(Head):
    """DeepLab-v2's sum of dilated convolutions on the last stage, and with two `levels` on the one before it too."""

    align_corners = True

    def __init__(self, widths: Sequence[int], strides: Sequence[int], classes: int, levels: int = 1) -> None:
        super().__init__()
        if len(widths) < levels:
            raise NightsegError(f"A {levels}-level ASPP head needs an encoder with {levels} stages.")
        self.pyramids = nn.ModuleList(_Pyramid(width, classes) for width in widths[::-1][:levels])

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [pyramid(feature) for pyramid, feature in zip(self.pyramids, features[::-1], strict=False)]


class _Pyramid(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.classify = nn.ModuleList(nn.Conv2d(width, classes, 3, 1, rate, rate) for rate in (6, 12, 18, 24))
        for branch in self.classify:
            nn.init.normal_(branch.get_parameter("weight"), std=0.01)

    def forward(self, feature: Tensor) -> Tensor:
        return torch.stack([branch(feature) for branch in self.classify]).sum(0)


class ClassifierHead(Head):
    """One label for the picture, as 1×1 logits, from the last feature averaged over `cells`×`cells` regions.

    One cell is global average pooling; as many cells as the feature has pixels is a flatten.
    """

    def __init__(self, widths: Sequence[int], strides: Sequence[int], classes: int, cells: int = 1) -> None:
        super().__init__()
        self.pool = nn.AdaptiveAvgPool2d(cells)
        self.classify = nn.Conv2d(widths[-1], classes, cells)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [self.classify(self.pool(features[-1]))]
