"""Models run by ONNX Runtime. This never imports PyTorch."""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from nightseg.card import METADATA_KEY, Card, decode_card
from nightseg.errors import NightsegError, UsageError
from nightseg.predict.logits import merge_logits
from nightseg.predict.segmenter import Result, Segmenter
from nightseg.predict.shrinking import resized_planes
from nightseg.progress import cores

log = logging.getLogger(__name__)

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime is imported

# Protobuf's limit for one message, and so for an ONNX file that holds its own weights.
MAX_ONNX_BYTES = 2**31 - 1
_CUDA = "CUDAExecutionProvider"


def require_export_extra(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise NightsegError(f"ONNX needs {missing[0]}. Install nightseg with its extra: pip install '.[export]'.")


class OnnxSegmenter(Segmenter):
    """It runs only the network inside an exported file, and resizes on both sides of it as PyTorch models do.

    The file's own resizing holds every class at the picture's size at once, and takes only 8-bit pictures.
    """

    def __init__(self, path: Path, name: str, device: str | None = None) -> None:
        require_export_extra("onnxruntime", "onnx")
        gpu = _wanted_gpu(device)
        network, card = _read_network(path, name)
        super().__init__(card, name)
        self._session_with = cache(partial(open_session, network, name, gpu))
        self._session = self._session_with(cores())
        self._on_cpu = _CUDA not in self._session.get_providers()
        self._thread, self._opening = threading.local(), threading.Lock()
        if gpu is not None and self._on_cpu:
            cause = f"ONNX Runtime could not start CUDA on GPU {gpu}"
            if device:
                raise NightsegError(f"{cause}. Check that GPU, and the CUDA and cuDNN libraries; or use --device cpu.")
            log.warning("%s, so %s runs on the CPU.", cause, name)

    @contextmanager
    def _two_workers(self) -> Iterator[Callable[[], None] | None]:
        def set_up_worker() -> None:
            with self._opening:  # a caller works beside the session's own threads, so two callers need one fewer
                self._thread.session = self._session_with(cores() - 1)

        yield set_up_worker if self._on_cpu and cores() > 1 else None

    def predict(self, pictures: Sequence[np.ndarray]) -> list[Result]:
        size = self.card.working_size(*pictures[0].shape[:2])
        rgb = np.stack([resized_planes(picture, size) for picture in pictures])
        (logits,) = getattr(self._thread, "session", self._session).run(None, {"rgb": rgb})
        if self._members is not None:
            logits = [merge_logits(one, self._members) for one in logits]
        return list(map(self.from_logits, pictures, logits))


def open_session(model: bytes | Path, name: str, gpu: int | None, threads: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Idle threads would otherwise spin on the cores that decode and encode.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers = [*([] if gpu is None else [(_CUDA, {"device_id": gpu})]), "CPUExecutionProvider"]
    try:
        session = onnxruntime.InferenceSession(model, options, providers)
    except Exception as error:  # its errors share no base class
        raise NightsegError(f"ONNX Runtime cannot load {name}: {' '.join(str(error).split())}") from None
    session.disable_fallback()  # or a GPU's failure would move the model to the CPU
    return session


def _wanted_gpu(device: str | None) -> int | None:
    import onnxruntime

    has_cuda = _CUDA in onnxruntime.get_available_providers()
    if device is None:
        return 0 if has_cuda else None
    if device == "cpu":
        return None
    if not (match := re.fullmatch(r"cuda(?::([0-9]+))?", device)):
        raise UsageError(f"An ONNX file cannot use the device '{device}'. Try cpu, cuda or cuda:1.")
    if not has_cuda:
        raise NightsegError(f"This onnxruntime cannot use the device '{device}'. Install onnxruntime-gpu.")
    return int(match[1] or 0)


def _read_network(path: Path, name: str) -> tuple[bytes, Card]:
    """The part of an exported file from the tensor `rgb` to `logits`, as a model of its own, and the file's card."""
    import onnx
    from google.protobuf.message import DecodeError

    if path.stat().st_size > MAX_ONNX_BYTES:
        raise NightsegError(f"{name} is over 2 GB, so it is not an ONNX file that nightseg wrote. Check the path.")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise NightsegError(f"{name} is cut short, or is not an ONNX file. Export it again.") from None
    card = decode_card({entry.key: entry.value for entry in model.metadata_props}.get(METADATA_KEY), name)
    graph, needed = model.graph, {"logits"}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output) or "rgb" in graph.node[index].output:
            del graph.node[index]
        else:
            needed |= _inputs(graph.node[index])
    if "rgb" not in needed:
        raise NightsegError(
            f"{name} was rewritten since nightseg exported it, and its network is lost. Export it again."
        )
    for ends, tensor in ((graph.input, "rgb"), (graph.output, "logits")):
        del ends[:]
        ends.append(onnx.helper.make_tensor_value_info(tensor, onnx.TensorProto.FLOAT, [None] * 4))
    return model.SerializeToString(), card


def _inputs(node: Any) -> set[str]:
    """With those that the branches of an `If` take from outside. An empty name is an input left out."""
    inner = [_inputs(child) for attribute in node.attribute for child in attribute.g.node]
    return set(node.input).union(*inner) - {""}
