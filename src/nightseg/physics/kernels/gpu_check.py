"""The Triton kernels are trusted on a GPU only after they have matched the PyTorch form there."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from nightseg.physics.gaussian import Padding

log = logging.getLogger(__name__)

# From RGB, invariant, scale, k and padding to the output.
Reference = Callable[[Tensor, str, Tensor, float, Padding], Tensor]

_TOLERANCE = 5e-3  # of the output, whose standard deviation is 1
_SLOPE_TOLERANCE = 0.02  # of the gradient
# Triton compiles a kernel for each device, invariant, padding and wish for the slope.
_matched: set[tuple[torch.device, str, Padding, bool]] = set()
_failed: set[torch.device] = set()


def checked_ciconv(
    rgb: Tensor, invariant: str, scale: Tensor, k: float, padding: Padding, with_slope: bool, reference: Reference
) -> tuple[Tensor, Tensor] | None:
    """The kernels' output and slope, or None if they cannot be used. A GPU on which they fail is warned of once."""
    variant = rgb.device, invariant, padding, with_slope
    if rgb.device in _failed:
        return None
    if variant not in _matched and rgb.is_cuda and torch.cuda.is_current_stream_capturing():
        return None  # the comparison waits for the GPU, which a CUDA graph forbids
    try:
        if variant not in _matched:
            _compare(*variant, reference)
            _matched.add(variant)
        return _launch(rgb, invariant, scale, k, padding, with_slope)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # those of Triton, its C compiler and the driver share no base class
        _failed.add(rgb.device)
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        log.warning("CIConv's GPU kernels fail on %s (%s), so its slower PyTorch form is used.", rgb.device, cause)
        return None


def _launch(
    rgb: Tensor, invariant: str, scale: Tensor, k: float, padding: Padding, with_slope: bool
) -> tuple[Tensor, Tensor]:
    from nightseg.physics.kernels.gpu import fused_ciconv

    return fused_ciconv(rgb, invariant, scale, k, padding == "zeros", with_slope)


def _compare(device: torch.device, invariant: str, padding: Padding, with_slope: bool, reference: Reference) -> None:
    """On pictures of several tiles with ragged edges, against float64 on the CPU."""
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        random = torch.Generator().manual_seed(0)
        rgb, upstream = (torch.rand(2, planes, 11, 70, generator=random, dtype=torch.float32) for planes in (3, 1))
        scale = torch.tensor([-0.4], dtype=torch.float64, requires_grad=True)
        expected = reference(rgb.double(), invariant, scale, 3, padding)
        (gradient,) = torch.autograd.grad(expected, scale, upstream.double())
    output, slope = _launch(rgb.to(device), invariant, scale.detach().float().to(device), 3, padding, with_slope)
    if not torch.allclose(output.cpu().double(), expected, rtol=0, atol=_TOLERANCE):
        raise ArithmeticError("their output differs from PyTorch's")
    if with_slope and not torch.isclose((slope.cpu().double() * upstream).sum(), gradient, _SLOPE_TOLERANCE, 0.02):
        raise ArithmeticError("their gradient differs from PyTorch's")
