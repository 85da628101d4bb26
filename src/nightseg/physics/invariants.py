"""The colour invariants of Lengyel's thesis, each with its mapping function, and a noise estimate for W.

All take N×3×H×W RGB in [0, 1]. They are distinct from CIConv's H, C and N, which are edge strengths.
"""

from collections.abc import Callable, Iterable
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor

from nightseg.physics import formulas, gaussian
from nightseg.physics.ciconv import can_fuse
from nightseg.physics.colour import grey, mix_channels
from nightseg.physics.formulas import ENERGY_EPS, SUM_EPS, THESIS_COLOUR


def _fused_kernels(rgb: Tensor) -> ModuleType | None:
    """The Numba kernels if they can take this input, else None."""
    if not (can_fuse(rgb) and rgb.is_cpu and rgb.shape[1:-2] == (3,)):  # the kernels check no bounds
        return None
    from nightseg.physics.kernels import thesis

    return thesis


def normalised_rgb(rgb: Tensor) -> Tensor:
    """Three planes in [0, 1], free of shading and shadow."""
    return rgb / (rgb.sum(1, keepdim=True) + SUM_EPS)


def dichromatic(rgb: Tensor) -> Tensor:
    """Three planes in [0, 1], free of shading, shadow and highlights."""
    if fused := _fused_kernels(rgb):
        return fused.dichromatic(rgb.detach().contiguous())
    red, green, blue = rgb.unbind(1)
    return torch.stack(formulas.dichromatic(red, green, blue, 1.5, SUM_EPS / 100), 1)


def comprehensive(rgb: Tensor, rounds: int = 5) -> Tensor:
    """Three planes in [0.27, 0.88], free of shading, shadow and the colour of the light."""
    if fused := _fused_kernels(rgb):
        return fused.comprehensive(rgb.detach().contiguous(), rounds)
    return comprehensive_with_gains(rgb, comprehensive_gains(lambda: [rgb], rounds))


def comprehensive_gains(strips: Callable[[], Iterable[Tensor]], rounds: int = 5) -> tuple[Tensor, Tensor]:
    """The N×1×3 channel gains before and after the last round. Each round only rescales the channels.

    `strips` gives the pictures piece by piece, once for each round, so that a huge one need not be held as floats.
    """
    before = gains = torch.ones_like(next(iter(strips()))[:, None, :, 0, 0])
    with torch.autocast(gains.device.type, enabled=False):
        for _ in range(rounds):
            total, count = torch.zeros_like(gains), 0
            for pixels in (strip.flatten(2) for strip in strips()):
                total, count = total + _pixel_weights(pixels, gains) @ pixels.mT, count + pixels.shape[2]
            before, gains = gains, F.threshold(total / count, SUM_EPS, 1.0).reciprocal()
    return before, gains


def comprehensive_with_gains(rgb: Tensor, gains: tuple[Tensor, Tensor]) -> Tensor:
    """`comprehensive` of any piece of the pictures that gave `gains`."""
    pixels = rgb.flatten(2)
    with torch.autocast(rgb.device.type, enabled=False):
        weights = _pixel_weights(pixels, gains[0])
    return torch.sigmoid_((pixels * weights).mul_(gains[1].mT).sub_(1)).view_as(rgb)


def _pixel_weights(pixels: Tensor, gains: Tensor) -> Tensor:
    # Black stays black. Dividing it by ε round after round would overflow its gradient.
    return F.threshold(gains @ pixels, SUM_EPS, 1.0).reciprocal()


def hue_ratio(rgb: Tensor) -> Tensor:
    """The thesis's H = Eλ/Eλλ. One plane in [0, 1], free of shading, shadow and highlights."""
    if fused := _fused_kernels(rgb):
        return fused.hue_ratio(rgb.detach().contiguous())
    e_lambda, e_lambda_lambda = mix_channels(rgb, THESIS_COLOUR[1:]).split(1, 1)
    return torch.sigmoid(formulas.hue_ratio(e_lambda, e_lambda_lambda, ENERGY_EPS))


def c_lambda(rgb: Tensor) -> Tensor:
    """Cλ = Eλ/E. One plane in [0, 1], free of shading and shadow."""
    if fused := _fused_kernels(rgb):
        return fused.c_lambda(rgb.detach().contiguous())
    energy, e_lambda = mix_channels(rgb, THESIS_COLOUR[:2]).split(1, 1)
    return torch.sigmoid(formulas.c_lambda(energy, e_lambda, ENERGY_EPS))


def n_lambda(rgb: Tensor, sigma: float = 2.0) -> Tensor:
    """Nλ, the gradient length of Cλ. One plane in [0, 1.1), free of shading, shadow and the colour of the light."""
    if fused := _fused_kernels(rgb):
        return fused.n_lambda(rgb.detach().contiguous(), sigma)
    smooth, derive = gaussian.ramp_taps(rgb.new_full((1,), sigma), gaussian.radius(sigma, 3))
    smoothed, down, across = gaussian.derivatives(mix_channels(rgb, THESIS_COLOUR[:2]), smooth, derive, "replicate")
    A, B = smoothed.split(1, 1)
    squared = [formulas.n_lambda_term(A, B, a, b, ENERGY_EPS) for a, b in (down.split(1, 1), across.split(1, 1))]
    return formulas.squashed(torch.sqrt(squared[0] + squared[1] + SUM_EPS**2), 0.1)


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
