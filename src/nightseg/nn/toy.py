"""The small encoders of the thesis's 3DMNIST experiments. On 96×96 pictures they end in a 3×3 feature."""

import torch.nn.functional as F
from torch import Tensor, nn

from nightseg.nn.encoders import Encoder


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.second(F.relu(self.first(x))))


class ToyEncoder(Encoder):
    def __init__(self, channels: int, width: int = 32, residual: bool = False, norm: bool = False) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(
                convolution,
                nn.BatchNorm2d(convolution.out_channels) if norm else nn.Identity(),
                nn.ReLU(inplace=True),
                nn.MaxPool2d(4, ceil_mode=True),
                _Residual(convolution.out_channels) if residual else nn.Identity(),
            )
            for convolution in (nn.Conv2d(channels, 16, 7, 2, 3), nn.Conv2d(16, width, 3, padding=1))
        )
        self.widths, self.strides = [16, width], [8, 32]

    def forward(self, planes: Tensor) -> list[Tensor]:
        fine = self.stages[0](planes)
        return [fine, self.stages[1](fine)]
