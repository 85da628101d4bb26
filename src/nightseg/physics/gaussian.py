"""Gaussian smoothing and derivatives."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Padding = Literal["replicate", "zeros"]


def radius(sigma: float, k: float) -> int:
    return math.ceil(k * sigma + 0.5)


def taps(sigma: Tensor, k: float, half_width: int) -> tuple[Tensor, Tensor]:
    """Smoothing taps (sum 1) and derivative taps (absolute sum 1) at −half_width…half_width, along a new last axis.

    Taps past σ's own radius are zero, so any larger `half_width` gives the same filter, and σ can stay on the GPU.
    """
    t = torch.arange(-half_width, half_width + 1, dtype=sigma.dtype, device=sigma.device)
    smooth = torch.exp(-0.5 * (t / sigma) ** 2) * (t.abs() <= torch.ceil(k * sigma.detach() + 0.5))
    derive = -t * smooth
    return smooth / smooth.sum(-1, keepdim=True), derive / derive.abs().sum(-1, keepdim=True)


def ramp_taps(sigma: Tensor, half_width: int) -> tuple[Tensor, Tensor]:
    """The same, with the derivative scaled so that a unit ramp gives 1, for a mapping that is not scale-free."""
    smooth, derive = taps(sigma, 3, half_width)
    return smooth, derive / (derive * torch.arange(-half_width, half_width + 1, device=sigma.device)).sum()


def derivatives(planes: Tensor, smooth: Tensor, derive: Tensor, padding: Padding) -> tuple[Tensor, Tensor, Tensor]:
    """N×C×H×W planes smoothed, differentiated downwards and differentiated to the right."""
    half_width = smooth.shape[0] // 2
    padded = F.pad(planes, [half_width] * 4, mode="constant" if padding == "zeros" else padding)
    if torch.compiler.is_exporting():
        return _by_convolution(padded, smooth, derive)
    smooth_rows, derived_rows = _filter(padded, smooth, derive, 2)
    smoothed, across = _filter(smooth_rows, smooth, derive, 3)
    return smoothed, _filter(derived_rows, smooth, derive, 3)[0], across


def _by_convolution(padded: Tensor, smooth: Tensor, derive: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """ONNX Runtime copies every slice and pads channels to eight, so two full convolutions are its cheapest form."""
    same = torch.eye(padded.shape[1], dtype=padded.dtype, device=padded.device)[..., None]
    g, d, nothing = same * smooth, same * derive, same * torch.zeros_like(smooth)
    across = torch.cat([torch.cat(row, 1) for row in ((g, nothing), (nothing, g), (d, nothing))])
    result = F.conv2d(F.conv2d(padded, torch.cat([g, d])[..., None]), across[:, :, None]).chunk(3, 1)
    return result[0], result[1], result[2]


def _filter(planes: Tensor, smooth: Tensor, derive: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    # Shifted sums, not conv2d: that is slow for so few channels on a CPU, and rounds to TF32 on a GPU.
    half_width = smooth.shape[0] // 2
    length = planes.shape[axis] - 2 * half_width
    smoothed = planes.narrow(axis, half_width, length) * smooth[half_width]
    derived = torch.zeros_like(smoothed)
    for t in range(1, half_width + 1):
        before, after = planes.narrow(axis, half_width - t, length), planes.narrow(axis, half_width + t, length)
        smoothed = torch.addcmul(smoothed, after + before, smooth[half_width + t])
        derived = torch.addcmul(derived, after - before, derive[half_width + t])
    return smoothed, derived
