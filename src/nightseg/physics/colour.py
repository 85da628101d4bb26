"""Colour spaces and light sources. Pictures are N×3×H×W, RGB, in [0, 1]."""

from collections.abc import Sequence

import torch
from torch import Tensor

LUMA = ((0.299, 0.587, 0.114),)


def mix_channels(rgb: Tensor, matrix: Sequence[Sequence[float]]) -> Tensor:
    """One output plane for each row of `matrix`."""
    red, green, blue = rgb.unbind(1)
    return torch.stack([(red * r).add(green, alpha=g).add(blue, alpha=b) for r, g, b in matrix], 1)


def grey(rgb: Tensor) -> Tensor:
    return mix_channels(rgb, LUMA)


def to_linear(rgb: Tensor) -> Tensor:
    """Undo the sRGB curve."""
    return torch.where(rgb <= 0.04045, rgb / 12.92, ((rgb.clamp_min(0) + 0.055) / 1.055) ** 2.4)


def to_srgb(light: Tensor) -> Tensor:
    return torch.where(light <= 0.0031308, light * 12.92, 1.055 * light.clamp_min(1e-6) ** (1 / 2.4) - 0.055)


def black_body(kelvin: Tensor) -> Tensor:
    """Linear RGB of Planck radiators along a new last axis, at unit luma, for a camera balanced to 6500 K."""
    micrometres = torch.tensor((0.610, 0.545, 0.455)).to(kelvin, non_blocking=kelvin.is_cuda)
    colour = torch.expm1(14388 / (micrometres * 6500)) / torch.expm1(14388 / (micrometres * kelvin[..., None]))
    return colour / (colour * torch.tensor(LUMA[0]).to(kelvin, non_blocking=kelvin.is_cuda)).sum(-1, keepdim=True)
