"""Models run by ONNX Runtime. This never imports PyTorch."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from nightseg.data.pictures import to_bytes
from nightseg.errors import NightsegError
from nightseg.inference.logits import merge_logits
from nightseg.inference.segmenter import Result, Segmenter
from nightseg.model.spec import METADATA_KEY, decode_card
from nightseg.progress import cores

log = logging.getLogger(__name__)

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime is imported


def require_export_extra(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise NightsegError(f"ONNX needs {missing[0]}. Install nightseg with its extra: pip install '.[export]'.")


class OnnxSegmenter(Segmenter):
    def __init__(self, path: Path, name: str, device: str | None = None) -> None:
        require_export_extra("onnxruntime")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        providers: list[object] = ["CPUExecutionProvider"]
        if device != "cpu" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": (device or "").partition(":")[2] or 0}))
        elif device not in (None, "cpu"):
            raise NightsegError(f"This onnxruntime cannot use the device '{device}'. Install onnxruntime-gpu.")
        self._on_cpu, self._thread, self._opening = len(providers) == 1, threading.local(), threading.Lock()

        @cache
        def session(threads: int) -> Any:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 4
            # Idle threads would otherwise spin on the cores that decode and encode.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            return onnxruntime.InferenceSession(content, options, providers)

        self._session_with, content = session, path.read_bytes()
        try:
            self._session = session(cores())
        except Exception as error:  # its errors share no base class
            raise NightsegError(
                f"{name} is cut short, or is not an ONNX file ({type(error).__name__}). Export it again."
            ) from None
        super().__init__(decode_card(self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY), name), name)
        self._warned = False

    def run(self, pictures: np.ndarray) -> list[np.ndarray]:
        """The file's outputs: mask, coarse confidence and coarse logits."""
        return getattr(self._thread, "session", self._session).run(None, {"pictures": pictures})

    @contextmanager
    def _two_workers(self) -> Iterator[Callable[[], None] | None]:
        def set_up_worker() -> None:
            with self._opening:  # a caller works beside the session's own threads, so two callers need one fewer
                self._thread.session = self._session_with(cores() - 1)

        yield set_up_worker if self._on_cpu and cores() > 1 else None

    def predict(self, pictures: Sequence[np.ndarray]) -> list[Result]:
        if pictures[0].dtype == np.uint16 and not self._warned:
            log.warning(
                "An ONNX file takes 8-bit pictures, so 16-bit ones lose depth. The model it came from keeps it."
            )
            self._warned = True
        masks, confidences, logits = self.run(np.stack([to_bytes(picture) for picture in pictures]))
        if self._members is not None:
            return list(map(self.from_logits, pictures, [merge_logits(one, self._members) for one in logits]))
        kind = np.uint8 if len(self.classes) < 256 else np.int32
        return [
            Result(picture, self.card.class_list, partial(np.asarray, mask, kind), confidence)
            for picture, mask, confidence in zip(pictures, masks, confidences, strict=True)
        ]
