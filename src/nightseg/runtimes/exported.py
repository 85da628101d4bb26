"""Exported files in ONNX Runtime."""

import re
from pathlib import Path

from nightseg.card import METADATA_KEY, decode_card
from nightseg.errors import NightsegError
from nightseg.runtimes.onnx_graphs import (
    FIXED_SIZE_KEY,
    LOGITS,
    PLANES,
    RGB,
    has_tensor,
    metadata,
    part_between,
    read_graph,
    stored_precision,
)
from nightseg.runtimes.onnx_runtime import OnnxRuntime, Sessions, open_session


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
        self.resizable, self.precision = has_tensor(model, PLANES) and not fixed, stored_precision(model)
        ends = [(RGB, PLANES), (PLANES, LOGITS)] if has_tensor(model, PLANES) else [(RGB, LOGITS)]
        parts = [part_between(model, *pair) for pair in ends]
        del model  # a large one is worth freeing before each further copy
        self._parts = [part.SerializeToString() for part in parts]
        del parts
        self._weight_bytes = len(self._parts[-1])
        super().__init__(card, name, device)

    def _open(self, threads: int) -> Sessions:
        return [open_session(part, self._name, self._gpu, threads) for part in self._parts]
