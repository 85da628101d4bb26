"""The bundled models in ONNX Runtime: a graph without weights, filled in from the model file and the hub's file."""

import math
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import onnx
from safetensors.numpy import load_file

from nightseg import hub
from nightseg.card import Borrowed, Card, read_card
from nightseg.errors import NightsegError
from nightseg.extras import require_extra
from nightseg.locate import graph_file
from nightseg.runtimes.onnx_graphs import LOGITS, PLANES, RGB, metadata, part_between, read_graph
from nightseg.runtimes.onnx_runtime import OnnxRuntime, Sessions, open_session

if TYPE_CHECKING:
    from nightseg.nn.network import Network

ARCHITECTURE_KEY = "nightseg-architecture"


def architecture(card: Card) -> str:
    """All that a graph depends on, so it serves any weights that match."""
    return msgspec.json.encode({"spec": card.spec, "classes": len(card.classes)}).decode()


class BundledRuntime(OnnxRuntime):
    """`path` is the model file. The graph beside it names each weight by its key in PyTorch."""

    def __init__(self, path: Path, name: str, device: str | None = None) -> None:
        self._path, card, graph = path, read_card(path), graph_file(path)
        model = read_graph(graph, str(graph))
        stated = msgspec.json.decode(metadata(model)[ARCHITECTURE_KEY])
        if msgspec.convert(stated["spec"], type(card.spec)) != card.spec or stated["classes"] != len(card.classes):
            raise NightsegError(
                f"{graph} describes another network than {path.name}. Install nightseg again, or in its source run: "
                f"python scripts/bundle.py {path.stem} --graph-only"
            )
        self._parts = [part_between(model, RGB, PLANES), part_between(model, PLANES, LOGITS)]
        self._shapes = _external_shapes(model)
        self._network = cache(partial(_pytorch_network, path))
        super().__init__(card, name, device, 4 * sum(map(math.prod, self._shapes.values())))

    def _open(self, threads: int) -> Sessions:
        weights = load_file(self._path)
        for prefix, encoder in self.card.borrowed.items():
            weights |= self._encoder_weights(prefix, encoder)
        sessions = []
        for part in self._parts:
            own = {key: weights[key].astype(np.float32, copy=False) for key in _external_shapes(part)}
            sessions.append(open_session(part.SerializeToString(), self._name, self._gpu, threads, own))
        return sessions

    def _encoder_weights(self, prefix: str, encoder: Borrowed) -> dict[str, np.ndarray]:
        wanted = {key.removeprefix(prefix): shape for key, shape in self._shapes.items() if key.startswith(prefix)}
        weights = hub.read_features(hub.fetch(encoder.repository, lambda found: wanted.items() <= found.items()))
        if hub.checksum(weights[key] for key in sorted(weights)) != encoder.checksum:
            raise hub.other_weights(encoder.repository, self._path)
        return {prefix + key: tensor for key, tensor in weights.items()}

    def pytorch_network(self) -> "Network":
        return self._network()


def _external_shapes(model: onnx.ModelProto) -> hub.Shapes:
    return {one.name: tuple(one.dims) for one in model.graph.initializer if one.data_location == one.EXTERNAL}


def _pytorch_network(path: Path) -> "Network":
    require_extra("train", "A model's PyTorch network")
    from nightseg.runtimes.pytorch import TorchRuntime

    return TorchRuntime.open(path, None, float32=True).network
