"""Which runtime runs a model file."""

import platform
import shutil
from pathlib import Path
from typing import Literal, get_args

from nightseg.errors import NightsegError, unknown
from nightseg.extras import has_extra, require_extra
from nightseg.locate import graph_file
from nightseg.runtimes.base import Runtime
from nightseg.runtimes.providers import installed_gpus

RuntimeName = Literal["onnx", "pytorch"]

# ONNX Runtime does not use a processor's bfloat16. For these, that costs more in one frame than importing PyTorch.
_HEAVY = ("accurate",)
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD, and any under WSL


def open_runtime(path: Path, name: str, runtime: RuntimeName | None, device: str | None, float32: bool) -> Runtime:
    if runtime not in (None, *get_args(RuntimeName)):
        raise unknown("runtime", str(runtime), get_args(RuntimeName))
    if path.suffix.lower() == ".onnx":
        if runtime == "pytorch":
            raise NightsegError(f"{name} is an exported file, which PyTorch cannot run. Give its run folder.")
        from nightseg.runtimes.exported import ExportedRuntime

        return ExportedRuntime(path, name, device)

    if graph_file(path).is_file():
        if runtime == "onnx" or (runtime is None and not _pytorch_is_faster(path, device, float32)):
            from nightseg.runtimes.bundled import BundledRuntime

            return BundledRuntime(path, name, device, float32)
    elif runtime == "onnx":
        raise NightsegError(f"ONNX Runtime runs bundled and exported models. Export {name} with `nightseg export`.")

    require_extra("train", f"Running {name} in PyTorch", " (or give a file made by `nightseg export`)")
    from nightseg.runtimes.pytorch import TorchRuntime

    return TorchRuntime.open(path, device, float32)


def _pytorch_is_faster(path: Path, device: str | None, float32: bool) -> bool:
    """Importing PyTorch takes seconds, so it is asked only where the answer may be yes."""
    if not has_extra("train"):
        return False
    wants_bfloat16 = path.stem in _HEAVY and not float32
    if not wants_bfloat16 and (device == "cpu" or (device is None and not _may_have_gpu())):
        return False

    if any(device is None or device.startswith(gpu.kind) for gpu in installed_gpus()):
        return False

    from nightseg.runtimes.devices import choose_device, prefers_bfloat16

    chosen = choose_device(device)
    return chosen.type != "cpu" or (wants_bfloat16 and prefers_bfloat16(chosen))


def _may_have_gpu() -> bool:
    apple_silicon = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    return apple_silicon or any(Path(driver).exists() for driver in _GPU_DRIVERS) or bool(shutil.which("nvidia-smi"))
