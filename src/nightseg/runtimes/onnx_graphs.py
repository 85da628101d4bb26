"""The parts of nightseg's ONNX graphs, which run from the tensor `rgb` through `planes` to `logits`."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from nightseg.errors import NightsegError

RGB, PLANES, LOGITS = "rgb", "planes", "logits"
# In the metadata of a file whose network takes one size only: that size, as WxH.
FIXED_SIZE_KEY = "nightseg-network-size"
# Of the operators that only ONNX Runtime has.
RUNTIME_DOMAIN = "com.microsoft"
# Protobuf's limit for one message, and so for an ONNX file that holds its own weights.
MAX_ONNX_BYTES = 2**31 - 1

Weights = dict[str, np.ndarray]


def read_graph(path: Path, name: str) -> onnx.ModelProto:
    """Load an ONNX file, without following its references to other files."""
    if path.stat().st_size > MAX_ONNX_BYTES:
        raise NightsegError(f"{name} is over 2 GB, so it is not an ONNX file that nightseg wrote. Check the path.")
    try:
        return onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise NightsegError(f"{name} is cut short, or is not an ONNX file. Export it again.") from None


def metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def has_tensor(model: onnx.ModelProto, tensor: str) -> bool:
    return any(tensor in node.output for node in model.graph.node)


def stored_precision(model: onnx.ModelProto) -> str:
    types = {tensor.data_type for tensor in model.graph.initializer}
    return "int8" if onnx.TensorProto.INT8 in types else "float16" if onnx.TensorProto.FLOAT16 in types else "float32"


def part_between(model: onnx.ModelProto, first: str, last: str) -> onnx.ModelProto:
    """What computes the tensor `last` from `first`, as a model of its own. Both have four axes of floats."""
    nodes, needed = ancestors(model.graph, [last], first)
    part = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    part.graph.name = last
    part.graph.node.extend(nodes)
    part.graph.initializer.extend(tensor for tensor in model.graph.initializer if tensor.name in needed)
    for ends, tensor in ((part.graph.input, first), (part.graph.output, last)):
        ends.append(onnx.helper.make_tensor_value_info(tensor, onnx.TensorProto.FLOAT, [None] * 4))
    return part


def ancestors(
    graph: onnx.GraphProto, tensors: Iterable[str], given: str | None = None
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that compute `tensors`, in order and no further back than `given`, and every tensor that they need."""
    nodes, needed = [], set(tensors)
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output) and given not in node.output:
            nodes.append(node)
            needed |= _inputs(node)
    return nodes[::-1], needed


def _inputs(node: onnx.NodeProto) -> set[str]:
    """With those that the branches of an `If` take from outside. An empty name is an input left out."""
    inner = [_inputs(child) for attribute in node.attribute for child in attribute.g.node]
    return set(node.input).union(*inner) - {""}
