"""Networks run by ONNX Runtime."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from nightseg.card import Card
from nightseg.data.pictures import white_level
from nightseg.errors import NightsegError
from nightseg.parallel import cores
from nightseg.runtimes.base import Runtime
from nightseg.runtimes.providers import CPU_PROVIDER, Gpu, choose_gpu

log = logging.getLogger(__name__)

# Two workers need a second session, with its own copy of the weights.
_MOST_BYTES_TO_HOLD_TWICE = 200_000_000

# A session for each stage of the network. A file from version 0.1.0 has only one stage.
Sessions = list[Any]


class OnnxRuntime(Runtime):
    """Subclasses say where the graph and its weights come from."""

    _weight_bytes: int

    def __init__(self, card: Card, name: str, device: str | None) -> None:
        self.card, self._name, self._gpu = card, name, choose_gpu(device)
        self._sessions = self._open(cores())
        if (gpu := self._gpu) and gpu.provider not in self._sessions[-1].get_providers():
            cause = f"ONNX Runtime could not start {gpu.library} on GPU {gpu.index}"
            if device:
                raise NightsegError(f"{cause}. Check that GPU, its driver and its libraries; or use --device cpu.")
            log.warning("%s, so %s runs on the CPU.", cause, name)
            self._gpu, self._sessions = None, []
            self._sessions = self._open(cores())  # again, since a CPU may get another graph
        elif gpu:
            log.info("%s runs on GPU %d, with ONNX Runtime and %s.", name, gpu.index, gpu.library)
        self._workers_sessions: Sessions | None = None
        self._thread, self._opening = threading.local(), threading.Lock()
        # A DirectML session takes one call at a time.
        self._running = threading.Lock() if self._gpu and self._gpu.is_directml else nullcontext()

    def _open(self, threads: int) -> Sessions:
        """Open a session for each stage, and set `_weight_bytes`."""
        raise NotImplementedError

    @property
    def device_name(self) -> str:
        return f"{self._gpu.kind}:{self._gpu.index}" if self._gpu else "cpu"

    def represent(self, pixels: np.ndarray) -> np.ndarray:
        rgb = to_planes(pixels)
        return self._run(0, rgb) if len(self._sessions) > 1 else rgb

    def classify(self, planes: np.ndarray) -> np.ndarray:
        return self._run(-1, np.ascontiguousarray(planes))

    def _run(self, stage: int, planes: np.ndarray) -> np.ndarray:
        session = getattr(self._thread, "sessions", self._sessions)[stage]
        with self._running:
            return session.run(None, {session.get_inputs()[0].name: planes})[0]

    @contextmanager
    def two_workers(self) -> Iterator[Callable[[], None] | None]:
        def set_up_worker() -> None:
            with self._opening:  # a caller works beside the session's own threads, so two callers need one fewer
                self._workers_sessions = self._workers_sessions or self._open(cores() - 1)
            self._thread.sessions = self._workers_sessions

        gains = not self._gpu and self._weight_bytes <= _MOST_BYTES_TO_HOLD_TWICE and cores() > 1
        yield set_up_worker if gains else None


def to_planes(pixels: np.ndarray) -> np.ndarray:
    """N×H×W×3 pixels as N×3×H×W floats in [0, 1]."""
    planes = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    planes /= white_level(pixels)
    return planes


def open_session(
    model: bytes | Path, name: str, gpu: Gpu | None, threads: int, weights: Mapping[str, np.ndarray] | None = None
) -> Any:
    """`weights` fill in the initialisers that the model marks as external."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.enable_mem_pattern = not (gpu and gpu.is_directml)
    # Idle threads would otherwise spin on the cores that decode and encode.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in (weights or {}).values()]
    if weights:
        options.add_external_initializers(list(weights), values)
    providers = [*([(gpu.provider, {"device_id": gpu.index})] if gpu else []), CPU_PROVIDER]
    if not gpu:  # on a CPU, the fused operator takes six times as long as the two that it replaces
        options.add_session_config_entry("optimization.disable_specified_optimizers", "SkipLayerNormFusion")
    try:
        session = onnxruntime.InferenceSession(model, options, providers)
    except Exception as error:  # its errors share no base class
        raise NightsegError(f"ONNX Runtime cannot load {name}: {' '.join(str(error).split())}") from None
    session.disable_fallback()  # or a GPU's failure would move the model to the CPU
    return session
