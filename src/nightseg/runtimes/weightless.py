"""Filling in a bundled model's graph, which holds no weights, from the model file and the encoder's file."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np
import onnx
from safetensors.numpy import load_file

from nightseg import hub
from nightseg.card import Card
from nightseg.errors import NightsegError
from nightseg.locate import graph_file
from nightseg.runtimes.onnx_graphs import LOGITS, PLANES, RGB, Weights, metadata, part_between, read_graph
from nightseg.runtimes.quantising import quantise_linear_layers

ARCHITECTURE_KEY = "nightseg-architecture"


def architecture(card: Card) -> str:
    """All that a graph depends on, so it serves any weights that match."""
    return msgspec.json.encode({"spec": card.spec, "classes": len(card.classes)}).decode()


class WeightlessGraph:
    """The graph beside the model file `path`. It names each weight by its key in PyTorch.

    Its methods take `encoders`: the file of each borrowed encoder, by the prefix of its keys.
    """

    def __init__(self, path: Path, card: Card) -> None:
        self._path, self._card, file = path, card, graph_file(path)
        self._model = read_graph(file, str(file))
        stated = msgspec.json.decode(metadata(self._model)[ARCHITECTURE_KEY])
        if msgspec.convert(stated["spec"], type(card.spec)) != card.spec or stated["classes"] != len(card.classes):
            raise NightsegError(
                f"{file} describes another network than {path.name}. Install nightseg again, or in its source run: "
                f"python scripts/bundle.py {path.stem} --graph-only"
            )

    def shapes_under(self, prefix: str) -> hub.Shapes:
        shapes = _external_shapes(self._model)
        return {key.removeprefix(prefix): shape for key, shape in shapes.items() if key.startswith(prefix)}

    def stages(self, encoders: Mapping[str, Path]) -> list[tuple[onnx.ModelProto, Weights]]:
        """The graph of each stage, and the weights that it lacks."""
        weights = load_file(self._path)
        for prefix, file in encoders.items():
            features, borrowed = hub.read_features(file), self._card.borrowed[prefix]
            if hub.checksum(features[key] for key in sorted(features)) != borrowed.checksum:
                raise hub.other_weights(borrowed.repository, self._path)
            weights |= {prefix + key: tensor for key, tensor in features.items()}
        graphs = [part_between(self._model, RGB, PLANES), part_between(self._model, PLANES, LOGITS)]
        return [
            (graph, {key: weights[key].astype(np.float32, copy=False) for key in _external_shapes(graph)})
            for graph in graphs
        ]

    def with_weights(self, encoders: Mapping[str, Path], int8_bits: int | None) -> list[bytes]:
        """The stages as whole ONNX files. With `int8_bits`, the second's linear layers have weights of that depth."""
        first, second = self.stages(encoders)
        if int8_bits:
            second = quantise_linear_layers(*second, int8_bits), second[1]
        return [_filled_in(*stage).SerializeToString() for stage in (first, second)]


def _filled_in(model: onnx.ModelProto, weights: Weights) -> onnx.ModelProto:
    for tensor in model.graph.initializer:
        if tensor.data_location == tensor.EXTERNAL:
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights[tensor.name], tensor.name))
    return model


def _external_shapes(model: onnx.ModelProto) -> hub.Shapes:
    return {one.name: tuple(one.dims) for one in model.graph.initializer if one.data_location == one.EXTERNAL}
