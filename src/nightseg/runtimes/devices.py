"""Where networks run, and in what precision."""

import logging
import re
import warnings

import torch

from nightseg.errors import NightsegError, UsageError
from nightseg.launcher import local_rank
from nightseg.parallel import allowed_cores

log = logging.getLogger(__name__)

# PyTorch reads OMP_NUM_THREADS itself, but counts the host's cores in a container that may use only a few.
if torch.get_num_threads() > allowed_cores():
    torch.set_num_threads(allowed_cores())


def choose_device(name: str | None = None) -> torch.device:
    """The named device; else this process's CUDA GPU, Apple's GPU or the CPU. A bare "cuda" is this process's GPU."""
    if name in (None, "cuda") and (gpus := usable_gpus()):
        return torch.device("cuda", gpus[local_rank() % len(gpus)])
    if name is None:
        if torch.cuda.is_available():
            log.warning("%s Running on the CPU.", _unsupported(0))
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        device = torch.device(name)
        if device.type == "cuda" and torch.cuda.is_available() and not _has_kernels(device.index or 0):
            raise NightsegError(f"{_unsupported(device.index or 0)} Or use --device cpu.")
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError):
        raise UsageError(f"PyTorch cannot use the device '{name}' here. Try cpu, or cuda with a GPU.") from None


def usable_gpus() -> list[int]:
    """The visible CUDA GPUs that the installed PyTorch can run on."""
    return list(filter(_has_kernels, range(torch.cuda.device_count()))) if torch.cuda.is_available() else []


def _has_kernels(gpu: int) -> bool:
    """Machine code (`sm_`) serves later GPUs of its own generation, and PTX (`compute_`) all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns at length about the same thing
        capability = torch.cuda.get_device_capability(gpu)
    return not built or any(  # ROCm names its targets otherwise
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    )


def _unsupported(gpu: int) -> str:
    major, minor = torch.cuda.get_device_capability(gpu)
    return (
        f"This PyTorch was built for {', '.join(torch.cuda.get_arch_list())}, and not for GPU {gpu}, which is "
        f"sm_{major}{minor}. To use that GPU, install a build that supports it."
    )


def prefers_bfloat16(device: torch.device) -> bool:
    """Only hardware that has it gains from it."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
