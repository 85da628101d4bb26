"""DLInv: a colour invariant learnt by splitting each pixel into reflectance and shading (the thesis's chapter 5)."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def intrinsic_encoder(outputs: int) -> nn.Sequential:
    """Eleven 1×1 convolutions: the one constant-width shape that has the thesis's parameter counts."""
    layers: list[nn.Module] = []
    for before, after in pairwise([3, *[16] * 10, outputs]):
        convolution = nn.Conv2d(before, after, 1)
        # PyTorch's default initialisation lets the signal die out over so many layers.
        nn.init.orthogonal_(convolution.weight, gain=1.2)
        nn.init.constant_(convolution.get_parameter("bias"), 0.05)
        layers += [convolution, nn.LeakyReLU(0.3)]
    # Two negative factors would rebuild the picture just as well, so start both well above zero.
    nn.init.normal_(convolution.weight, std=0.05)
    nn.init.constant_(convolution.get_parameter("bias"), 0.5)
    return nn.Sequential(*layers)


class Decomposer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reflectance, self.shading = intrinsic_encoder(3), intrinsic_encoder(1)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """Reflectance (three planes) and shading (one), whose product should be the picture."""
        return self.reflectance(rgb), self.shading(rgb)

    @torch.no_grad()
    def balance_(self, rgb: Tensor) -> None:
        """The loss leaves the split of brightness open. Make the reflectance of `rgb` reach 1, keeping the product."""
        peak = self.reflectance(rgb).quantile(0.99)
        for encoder, gain in ((self.reflectance, 1 / peak), (self.shading, peak)):
            for parameter in encoder[-2].parameters():
                parameter.mul_(gain)
