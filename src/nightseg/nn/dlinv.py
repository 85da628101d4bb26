"""DLInv: a colour invariant learnt by splitting each pixel into reflectance and shading (the thesis's chapter 5)."""

from itertools import pairwise

from torch import Tensor, nn


def intrinsic_encoder(outputs: int) -> nn.Sequential:
    """Eleven 1×1 convolutions: the one constant-width shape that has the thesis's parameter counts."""
    layers: list[nn.Module] = []
    for before, after in pairwise([3, *[16] * 10, outputs]):
        convolution = nn.Conv2d(before, after, 1)
        # PyTorch's default start lets the signal die out over so many layers.
        nn.init.orthogonal_(convolution.weight, gain=1.2)
        nn.init.constant_(convolution.get_parameter("bias"), 0.05)
        layers += [convolution, nn.LeakyReLU(0.3)]
    return nn.Sequential(*layers)


class Decomposer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reflectance, self.shading = intrinsic_encoder(3), intrinsic_encoder(1)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """Reflectance (three planes) and shading (one), whose product should be the picture."""
        return self.reflectance(rgb), self.shading(rgb)
