"""Networks run by ONNX Runtime."""

import logging
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nightseg.card import METADATA_KEY, Card, decode_card
from nightseg.data.pictures import white_level
from nightseg.errors import NightsegError, UsageError
from nightseg.progress import cores
from nightseg.runtimes.base import Runtime
from nightseg.runtimes.onnx_graphs import (
    FIXED_SIZE_KEY,
    LOGITS,
    PLANES,
    RGB,
    has_tensor,
    metadata,
    part_between,
    read_graph,
)

log = logging.getLogger(__name__)

_CUDA = "CUDAExecutionProvider"
# Two workers need a second session, with its own copy of the weights.
_MOST_BYTES_TO_HOLD_TWICE = 200_000_000

# A session for each stage of the network. A file from version 0.1.0 has only one stage.
Sessions = list[Any]


class OnnxRuntime(Runtime):
    """Subclasses say where the graph and its weights come from."""

    def __init__(self, card: Card, name: str, device: str | None, weight_bytes: int) -> None:
        self.card, self._name, self._gpu = card, name, _wanted_gpu(device)
        self._sessions = self._open(cores())
        self._workers_sessions: Sessions | None = None
        self._thread, self._opening = threading.local(), threading.Lock()
        on_cpu = _CUDA not in self._sessions[-1].get_providers()
        self._gains_from_workers = on_cpu and weight_bytes <= _MOST_BYTES_TO_HOLD_TWICE
        if self._gpu is not None and on_cpu:
            cause = f"ONNX Runtime could not start CUDA on GPU {self._gpu}"
            if device:
                raise NightsegError(f"{cause}. Check that GPU, and the CUDA and cuDNN libraries; or use --device cpu.")
            log.warning("%s, so %s runs on the CPU.", cause, name)

    def _open(self, threads: int) -> Sessions:
        raise NotImplementedError

    def represent(self, pixels: np.ndarray) -> np.ndarray:
        rgb = to_planes(pixels)
        return self._run(0, rgb) if len(self._sessions) > 1 else rgb

    def classify(self, planes: np.ndarray) -> np.ndarray:
        return self._run(-1, np.ascontiguousarray(planes))

    def _run(self, stage: int, planes: np.ndarray) -> np.ndarray:
        session = getattr(self._thread, "sessions", self._sessions)[stage]
        return session.run(None, {session.get_inputs()[0].name: planes})[0]

    @contextmanager
    def two_workers(self) -> Iterator[Callable[[], None] | None]:
        def set_up_worker() -> None:
            with self._opening:  # a caller works beside the session's own threads, so two callers need one fewer
                self._workers_sessions = self._workers_sessions or self._open(cores() - 1)
            self._thread.sessions = self._workers_sessions

        yield set_up_worker if self._gains_from_workers and cores() > 1 else None


class ExportedRuntime(OnnxRuntime):
    """Only the network inside an exported file.

    The file's own resizing holds every class at the picture's size at once, and takes only 8-bit pictures.
    """

    def __init__(self, path: Path, name: str, device: str | None = None) -> None:
        model = read_graph(path, name)
        notes = metadata(model)
        card = decode_card(notes.get(METADATA_KEY), name)
        if not (has_tensor(model, RGB) and has_tensor(model, LOGITS)):
            raise NightsegError(
                f"{name} was rewritten since nightseg exported it, and its network is lost. Export it again."
            )
        if fixed := re.fullmatch(r"([0-9]+)x([0-9]+)", notes.get(FIXED_SIZE_KEY, "")):
            self.fixed_size = int(fixed[2]), int(fixed[1])
        self.resizable = has_tensor(model, PLANES) and not fixed
        ends = [(RGB, PLANES), (PLANES, LOGITS)] if has_tensor(model, PLANES) else [(RGB, LOGITS)]
        parts = [part_between(model, *pair) for pair in ends]
        del model  # a large one is worth freeing before each further copy
        self._parts = [part.SerializeToString() for part in parts]
        del parts
        super().__init__(card, name, device, len(self._parts[-1]))

    def _open(self, threads: int) -> Sessions:
        return [open_session(part, self._name, self._gpu, threads) for part in self._parts]


def to_planes(pixels: np.ndarray) -> np.ndarray:
    """N×H×W×3 pixels as N×3×H×W floats in [0, 1]."""
    planes = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    planes /= white_level(pixels)
    return planes


def open_session(
    model: bytes | Path, name: str, gpu: int | None, threads: int, weights: Mapping[str, np.ndarray] | None = None
) -> Any:
    """`weights` fill in the initialisers that the model marks as external."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Idle threads would otherwise spin on the cores that decode and encode.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in (weights or {}).values()]
    if weights:
        options.add_external_initializers(list(weights), values)
    providers = [*([] if gpu is None else [(_CUDA, {"device_id": gpu})]), "CPUExecutionProvider"]
    try:
        session = onnxruntime.InferenceSession(model, options, providers)
    except Exception as error:  # its errors share no base class
        raise NightsegError(f"ONNX Runtime cannot load {name}: {' '.join(str(error).split())}") from None
    session.disable_fallback()  # or a GPU's failure would move the model to the CPU
    return session


def has_cuda() -> bool:
    import onnxruntime

    return _CUDA in onnxruntime.get_available_providers()


def _wanted_gpu(device: str | None) -> int | None:
    if device is None:
        return 0 if has_cuda() else None
    if device == "cpu":
        return None
    if not (match := re.fullmatch(r"cuda(?::([0-9]+))?", device)):
        raise UsageError(f"ONNX Runtime cannot use the device '{device}'. Try cpu, cuda or cuda:1.")
    if not has_cuda():
        raise NightsegError(f"This onnxruntime cannot use the device '{device}'. Install onnxruntime-gpu in its place.")
    return int(match[1] or 0)
