"""Colour-invariant convolution as a pure function."""

import os
import shutil
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from nightseg.errors import NightsegError, choose, unknown
from nightseg.physics import formulas, gaussian
from nightseg.physics.colour import mix_channels
from nightseg.physics.formulas import EPS, SCALE_LIMIT, TERMS
from nightseg.physics.gaussian import Padding
from nightseg.physics.kernels.gpu_check import checked_ciconv

# Triton builds its launcher with a C compiler when it first runs.
_HAS_TRITON = find_spec("triton") is not None and any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))


def check_arguments(invariant: str, k: float, padding: str) -> None:
    choose("invariant", invariant, TERMS)
    if padding not in ("replicate", "zeros"):
        raise unknown("padding", padding, ("replicate", "zeros"))
    if not k > 0:
        raise NightsegError(f"k is the filter's reach in standard deviations and must be positive, not {k}.")


def ciconv(
    rgb: Tensor, invariant: str = "W", scale: Tensor | float = 0.0, k: float = 3, padding: Padding = "replicate"
) -> Tensor:
    """N×3×H×W RGB in [0, 1] to N×1×H×W: the log of the squared invariant at σ = 2^scale, standardised per image.

    It computes in float32 (float64 for such input) whatever autocast says, and returns the input's type.
    """
    check_arguments(invariant, k, padding)
    if rgb.dim() != 4 or rgb.shape[1] != 3 or not rgb.is_floating_point():
        raise NightsegError(
            f"CIConv takes N×3×H×W floating-point RGB in [0, 1], not {rgb.dtype} of shape {tuple(rgb.shape)}."
        )
    pixels = rgb if rgb.dtype == torch.float64 else rgb.float()
    if not can_fuse(pixels):
        return portable(pixels, invariant, scale, k, padding).to(rgb.dtype)
    scale = torch.as_tensor(scale, dtype=torch.float32, device=rgb.device)
    with_slope = scale.requires_grad and torch.is_grad_enabled()
    if (fused := _fused(pixels.detach(), invariant, scale.detach(), k, padding, with_slope)) is None:
        return portable(pixels, invariant, scale, k, padding).to(rgb.dtype)
    return (_WithSlope.apply(scale, fused) if with_slope else fused[0]).to(rgb.dtype)


def portable(rgb: Tensor, invariant: str, scale: Tensor | float, k: float, padding: Padding) -> Tensor:
    """The plain PyTorch path: any device, differentiable in everything, and traceable."""
    if isinstance(scale, Tensor):
        # Reading the scale would stall a GPU or break a graph; the widest filter serves every scale.
        can_read_scale = scale.device.type == "cpu" and not is_traced()
        largest_scale = float(scale.detach().nan_to_num()) if can_read_scale else SCALE_LIMIT
    else:
        largest_scale = scale
    half_width = gaussian.radius(2 ** min(max(largest_scale, -SCALE_LIMIT), SCALE_LIMIT), k)
    scale = torch.as_tensor(scale, dtype=rgb.dtype, device=rgb.device).reshape(1)
    # A straight-through clamp: a scale at its limit still gets a gradient, and so can move back.
    sigma = 2 ** (scale + (scale.clamp(-SCALE_LIMIT, SCALE_LIMIT) - scale).detach())
    planes = mix_channels(rgb, formulas.GAUSSIAN_COLOUR)
    smoothed, down, across = gaussian.derivatives(planes, *gaussian.taps(sigma, k, half_width), padding)
    A, B, C = smoothed.split(1, 1)
    squared = [TERMS[invariant](A, B, C, a, b, c, EPS) for a, b, c in (down.split(1, 1), across.split(1, 1))]
    return standardise(torch.log(squared[0] + squared[1] + EPS))


def standardise(planes: Tensor) -> Tensor:
    """Zero mean and unit variance for each plane of each image."""
    # Rows first: ONNX Runtime sums naively, and loses digits over a whole frame.
    mean = planes.mean(3, keepdim=True).mean(2, keepdim=True)
    variance = (planes - mean).square().mean(3, keepdim=True).mean(2, keepdim=True)
    return formulas.standardised(planes, mean, torch.rsqrt(variance + EPS))


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active()


def can_fuse(rgb: Tensor) -> bool:
    """Whether the fused kernels can take this input. They cannot be traced, and give no gradient for the pixels."""
    if is_traced() or rgb.dtype != torch.float32 or rgb.numel() == 0:
        return False
    if rgb.requires_grad and torch.is_grad_enabled():
        return False
    return rgb.is_cpu or (rgb.is_cuda and _HAS_TRITON)


def _fused(
    rgb: Tensor, invariant: str, scale: Tensor, k: float, padding: Padding, with_slope: bool
) -> tuple[Tensor, Tensor] | None:
    """The output and its slope in the scale, or None if the kernels do not work on this GPU."""
    if _on_gpu(rgb):
        return checked_ciconv(rgb, invariant, scale, k, padding, with_slope, portable)
    from nightseg.physics.kernels.cpu import fused_ciconv

    return fused_ciconv(rgb, invariant, scale, k, padding == "zeros", with_slope)


def _on_gpu(rgb: Tensor) -> bool:
    return rgb.is_cuda


class _WithSlope(torch.autograd.Function):
    """The forward pass carries each pixel's derivative in the scale, so the backward pass is one dot product."""

    @staticmethod
    def forward(ctx: Any, scale: Tensor, fused: tuple[Tensor, Tensor]) -> Tensor:
        output, slope = fused
        ctx.save_for_backward(slope)
        ctx.shape = scale.shape
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (slope,) = ctx.saved_tensors
        with torch.autocast(slope.device.type, enabled=False):
            return torch.dot(gradient.reshape(-1), slope.view(-1)).view(ctx.shape), None
