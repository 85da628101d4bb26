"""Where networks run, and in what precision."""

import os

import torch

from nightseg.errors import UsageError


def choose_device(name: str | None = None) -> torch.device:
    """The named device, else this process's GPU, else the CPU."""
    if name is None:
        if not torch.cuda.is_available():
            return torch.device("cpu")
        rank = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))
        return torch.device("cuda", rank % torch.cuda.device_count())
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError):
        raise UsageError(f"PyTorch cannot use the device '{name}' here. Try cpu, or cuda with a GPU.") from None


def prefers_bfloat16(device: torch.device) -> bool:
    """Only hardware that has it gains from it."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
