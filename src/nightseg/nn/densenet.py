"""FC-DenseNet (Jégou et al. 2017): its down path as an encoder and its up path as a head."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from nightseg.errors import NightsegError
from nightseg.nn.encoders import Encoder
from nightseg.nn.heads import Head

# Growth, and the layers in each block of the down path, the bottleneck last. The up path mirrors it.
VARIANTS = {
    "fc-densenet56": (12, (4, 4, 4, 4, 4, 4)),
    "fc-densenet67": (16, (5, 5, 5, 5, 5, 5)),
    "fc-densenet103": (16, (4, 5, 7, 10, 12, 15)),
}


def _layer(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), convolution, nn.Dropout(0.2))


def _he_uniform(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
        nn.init.kaiming_uniform_(module.weight, nonlinearity="relu")
        nn.init.zeros_(module.get_parameter("bias"))


class DenseBlock(nn.Module):
    """Returns its input with the `added` new planes after it."""

    def __init__(self, inputs: int, growth: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_layer(inputs + index * growth, growth, 3) for index in range(depth))
        self.added = growth * depth

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = torch.cat([x, layer(x)], 1)
        return x


class DenseEncoder(Encoder):
    def __init__(self, variant: str, channels: int) -> None:
        super().__init__()
        growth, depths = VARIANTS[variant]
        self.stem = nn.Conv2d(channels, 48, 3, padding=1)
        stacks = [48 + growth * sum(depths[:index]) for index in range(7)]
        self.blocks = nn.ModuleList(DenseBlock(stacks[index], growth, depth) for index, depth in enumerate(depths))
        self.downs = nn.ModuleList(
            nn.Sequential(_layer(width, width, 1), nn.MaxPool2d(2, ceil_mode=True)) for width in stacks[1:6]
        )
        self._bottom = growth * depths[-1]
        self.widths, self.strides = [*stacks[1:6], self._bottom], [1, 2, 4, 8, 16, 32]
        self.apply(_he_uniform)

    def forward(self, planes: Tensor) -> list[Tensor]:
        x, skips = self.stem(planes).contiguous(memory_format=torch.channels_last), []
        for block, down in zip(self.blocks, self.downs, strict=False):
            skips.append(block(x))
            x = down(skips[-1])
        return [*skips, self.blocks[-1](x)[:, -self._bottom :]]


class DenseHead(Head):
    def __init__(self, widths: Sequence[int], strides: Sequence[int], classes: int, variant: str) -> None:
        super().__init__()
        if any(2 * fine != coarse for fine, coarse in pairwise(strides)) or len(strides) < 2:
            raise NightsegError(f"FC-DenseNet's up path needs features whose strides double, not {list(strides)}.")
        growth, depths = VARIANTS[variant]
        self.ups, self.blocks = nn.ModuleList(), nn.ModuleList()
        self._carried = [widths[-1]]
        for skip, depth in zip(widths[-2::-1], depths[-2::-1], strict=False):
            carried = self._carried[-1]
            self.ups.append(nn.ConvTranspose2d(carried, carried, 3, 2))
            self.blocks.append(DenseBlock(carried + skip, growth, depth))
            self._carried.append(growth * depth)
        self.classify = nn.Conv2d(carried + skip + growth * depth, classes, 1)
        self.apply(_he_uniform)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        x = features[-1]
        for up, block, carried, skip in zip(self.ups, self.blocks, self._carried, features[-2::-1], strict=False):
            grown = up(x[:, -carried:])
            height, width = skip.shape[2:]
            # The excess is at most 2. This is half of it, without the floor division that ONNX export gets wrong.
            top, left = torch.sym_max(grown.shape[2] - height - 1, 0), torch.sym_max(grown.shape[3] - width - 1, 0)
            x = block(torch.cat([grown.narrow(2, top, height).narrow(3, left, width), skip], 1))
        return [self.classify(x)]
