"""The GPUs that ONNX Runtime can use, through its execution providers."""

import re
from dataclasses import dataclass

from nightseg.errors import NightsegError, UsageError

CPU_PROVIDER = "CPUExecutionProvider"
# From the most wanted on, each with its kind of device and its name. As in PyTorch, "cuda" covers AMD's GPUs.
# Core ML is left out: every Mac's package has it, and it is slow on graphs that take any size.
_PROVIDERS = {
    "CUDAExecutionProvider": ("cuda", "CUDA"),
    "MIGraphXExecutionProvider": ("cuda", "MIGraphX"),
    "ROCMExecutionProvider": ("cuda", "ROCm"),
    "DmlExecutionProvider": ("dml", "DirectML"),
}
_PACKAGES = {"cuda": "onnxruntime-gpu", "dml": "onnxruntime-directml"}


@dataclass(frozen=True)
class Gpu:
    provider: str
    index: int = 0

    @property
    def kind(self) -> str:
        return _PROVIDERS[self.provider][0]

    @property
    def library(self) -> str:
        return _PROVIDERS[self.provider][1]

    @property
    def is_directml(self) -> bool:
        return self.kind == "dml"


def installed_gpus() -> list[Gpu]:
    """The first GPU of each installed provider. Whether one is really there shows only when a session opens."""
    import onnxruntime

    return [Gpu(provider) for provider in _PROVIDERS if provider in onnxruntime.get_available_providers()]


def choose_gpu(device: str | None) -> Gpu | None:
    """None for the CPU."""
    if device is None:
        return next(iter(installed_gpus()), None)
    if device == "cpu":
        return None
    if not (match := re.fullmatch(r"(cuda|dml)(?::([0-9]+))?", device)):
        raise UsageError(f"ONNX Runtime cannot use the device '{device}'. Try cpu, cuda, cuda:1 or dml.")
    if gpu := next((gpu for gpu in installed_gpus() if gpu.kind == match[1]), None):
        return Gpu(gpu.provider, int(match[2] or 0))
    raise NightsegError(
        f"This onnxruntime cannot use the device '{device}'. Install {_PACKAGES[match[1]]} in its place."
    )
