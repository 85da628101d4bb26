"""The colour invariants of Lengyel's thesis, each with its mapping function, and a noise estimate for W.

All take N×3×H×W RGB in [0, 1]. They are distinct from CIConv's H, C and N, which are edge strengths.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from nightseg.physics import gaussian
from nightseg.physics.colour import grey, mix_channels

THESIS_COLOUR = ((0.0024, 0.0252, 0.0108), (0.0119, 0.0017, -0.0140), (0.0137, -0.0240, 0.0066))
# Far below one 8-bit step in each denominator's units, so that the invariance lasts into the dark.
_EPS = 1e-6
_ENERGY_EPS = 1e-7


def normalised_rgb(rgb: Tensor) -> Tensor:
    """Three planes in [0, 1], free of shading and shadow."""
    return rgb / (rgb.sum(1, keepdim=True) + _EPS)


def dichromatic(rgb: Tensor) -> Tensor:
    """Three planes in [0, 1], free of shading, shadow and highlights."""
    red, green, blue = rgb.unbind(1)
    squares = torch.stack([red - green, green - blue, blue - red], 1).square()
    return squares * (1.5 / (squares.sum(1, keepdim=True) + _EPS / 100))


def comprehensive(rgb: Tensor, rounds: int = 5) -> Tensor:
    """Three planes in [0.27, 0.88], free of shading, shadow and the colour of the light."""
    # Each round only rescales the channels, so it is enough to track their three gains.
    pixels, gains = rgb.flatten(2), torch.ones_like(rgb[:, None, :, 0, 0])
    with torch.autocast(rgb.device.type, enabled=False):
        for _ in range(rounds):
            # Black stays black. Dividing it by ε round after round would overflow its gradient.
            weights = F.threshold(gains @ pixels, _EPS, 1.0).reciprocal()
            gains = F.threshold(weights @ pixels.mT / pixels.shape[2], _EPS, 1.0).reciprocal()
    return torch.sigmoid_((pixels * weights).mul_(gains.mT).sub_(1)).view_as(rgb)


def hue_ratio(rgb: Tensor) -> Tensor:
    """The thesis's H = Eλ/Eλλ. One plane in [0, 1], free of shading, shadow and highlights."""
    slope, curve = mix_channels(rgb, THESIS_COLOUR[1:]).split(1, 1)
    return torch.sigmoid(slope * curve / (curve * curve + _ENERGY_EPS**2))  # the ratio, without its pole


def c_lambda(rgb: Tensor) -> Tensor:
    """Cλ = Eλ/E. One plane in [0, 1], free of shading and shadow."""
    energy, slope = mix_channels(rgb, THESIS_COLOUR[:2]).split(1, 1)
    return torch.sigmoid(2 * slope / (energy + _ENERGY_EPS))


def n_lambda(rgb: Tensor, sigma: float = 2.0) -> Tensor:
    """Nλ, the gradient length of Cλ. One plane in [0, 1.1), free of shading, shadow and the colour of the light."""
    reach = gaussian.radius(sigma, 3)
    smooth, derive = gaussian.taps(rgb.new_full((1,), sigma), 3, reach)
    # The mapping is not scale-free, so a unit ramp must give 1.
    derive = derive / (derive * torch.arange(-reach, reach + 1, device=rgb.device)).sum()
    level, down, across = gaussian.derivatives(mix_channels(rgb, THESIS_COLOUR[:2]), smooth, derive, "replicate")
    energy = level[:, :1] + _ENERGY_EPS
    ratio = level[:, 1:] / energy
    squared = sum(((axis[:, 1:] - ratio * axis[:, :1]) / energy).square() for axis in (down, across))
    length = torch.sqrt(torch.as_tensor(squared) + _EPS**2)
    return 11 * length / (1 + 10 * length)


def noise_level(rgb: Tensor) -> Tensor:
    """The standard deviation of each picture's noise, N×1×1×1. It scales with the picture.

    Mixed second differences cancel shading and straight edges, and the geometric mean over blocks discounts texture.
    """
    if rgb.shape[2] < 3 or rgb.shape[3] < 3:
        return torch.zeros_like(rgb[:, :1, :1, :1])
    residual = grey(rgb)
    for axis in (2, 3):
        before, middle, after = (residual.narrow(axis, start, residual.shape[axis] - 2) for start in range(3))
        residual = (before + after).sub(middle, alpha=2)
    blocks = F.avg_pool2d(residual.square(), 8, ceil_mode=True) / 36
    floor = blocks.mean((2, 3), keepdim=True) * 1e-3 + 1e-14  # clipped blocks have no noise at all
    return (torch.log(blocks + floor).mean((2, 3), keepdim=True) / 2).exp()
