"""A transformer's linear layers in int8, with no calibration data: the activations' ranges are taken as it runs.

The weights get a scale for each output. The activations get only one for a whole layer, which a few large values would
stretch. So a layer norm's gain is shared with the weights after it, as in SmoothQuant, and what comes from an
activation function is first scaled token by token.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nightseg.parallel import cores
from nightseg.runtimes.onnx_graphs import LOGITS, PLANES, RUNTIME_DOMAIN, Weights, ancestors, part_between
from nightseg.runtimes.onnx_runtime import open_session

_OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid(RUNTIME_DOMAIN, 1)]
_LEAST_GAIN = 1e-4


def quantise_linear_layers(model: onnx.ModelProto, weights: Weights, bits: int) -> onnx.ModelProto:
    """A weightless graph from `planes` to `logits`, in which each Gemm holds weights of `bits` bits."""
    graph = model.graph
    layers = [node for node in graph.node if node.op_type == "Gemm" and len(node.input) == 3]
    known = weights | _evaluated(model, weights, [name for layer in layers for name in layer.input[1:]])
    producers = {name: node for node in graph.node for name in node.output}
    readers = Counter(name for node in graph.node if node.op_type != "Shape" for name in node.input)
    constants: Weights = {}
    replacements = {}
    for layer in layers:
        rows, matrix, bias, result = layer.input[0], known[layer.input[1]].T, known[layer.input[2]], layer.output[0]
        source = producers[producers[rows].input[0]]  # before the tokens were reshaped into rows
        if source.op_type == "LayerNormalization" and readers[source.output[0]] == readers[rows] == 1:
            gain, shift = (known[name] for name in source.input[1:])
            kept = np.sqrt(np.maximum(np.abs(gain), _LEAST_GAIN))
            matrix, bias = matrix * (gain / kept)[:, None], bias + shift @ matrix
            source.input[1:] = [f"{result}/gain"]
            constants[f"{result}/gain"] = kept
        constants |= _quantised(result, matrix, bias, bits)
        by_token = source.op_type not in ("LayerNormalization", "MultiHeadAttention")
        replacements[result] = list(_product_by_token(rows, result)) if by_token else [_product(rows, result)]
    constants |= {"int8/last-axis": np.array([-1]), "int8/one": np.ones((), np.float32)}
    quantised = helper.make_graph(
        [new for node in graph.node for new in replacements.get(node.output[0], [node])],
        graph.name,
        [],
        [],
        [*graph.initializer, *(numpy_helper.from_array(value, name) for name, value in constants.items())],
    )
    return part_between(
        helper.make_model(quantised, ir_version=model.ir_version, opset_imports=_OPSETS), PLANES, LOGITS
    )


def summing_graph(size: int) -> onnx.ModelProto:
    """A square int8 layer with every weight 1. On `rows` of ones, it makes the largest products that there can be."""
    constants = _quantised("sums", np.ones((size, size), np.float32), np.zeros(size, np.float32), 8)
    rows, sums = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in ("rows", "sums"))
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph([_product("rows", "sums")], "sums", rows, sums, tensors)
    return helper.make_model(graph, ir_version=10, opset_imports=_OPSETS)


def _evaluated(model: onnx.ModelProto, weights: Weights, tensors: list[str]) -> Weights:
    """Those of `tensors` that the graph computes from its weights, such as a matrix with its adapter merged in."""
    if not (wanted := sorted(set(tensors) - weights.keys())):
        return {}
    nodes, needed = ancestors(model.graph, wanted)
    feeds = {name: weights[name] for name in needed & weights.keys()}
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
        for names in (feeds, wanted)
    )
    constants = [tensor for tensor in model.graph.initializer if tensor.name in needed and tensor.name not in feeds]
    graph = helper.make_graph(nodes, "weights", inputs, outputs, constants)
    folding = helper.make_model(graph, ir_version=model.ir_version, opset_imports=_OPSETS)
    values = open_session(folding.SerializeToString(), "the weights", None, cores()).run(wanted, feeds)
    return dict(zip(wanted, values, strict=True))


def _quantised(result: str, matrix: np.ndarray, bias: np.ndarray, bits: int) -> Weights:
    """The constants that `_product` reads. Two products of a byte and 64 still fit in 16 bits."""
    steps = np.maximum(np.abs(matrix).max(0), np.finfo(np.float32).eps) / min(2 ** (bits - 1), 127)
    levels = (matrix / steps).round().astype(np.int8)
    return {f"{result}/levels": levels, f"{result}/steps": steps, f"{result}/bias": bias}


def _product(rows: str, result: str) -> onnx.NodeProto:
    inputs = [rows, f"{result}/levels", f"{result}/steps", "", f"{result}/bias"]
    return helper.make_node("DynamicQuantizeMatMul", inputs, [result], domain=RUNTIME_DOMAIN)


def _product_by_token(rows: str, result: str) -> Iterator[onnx.NodeProto]:
    """Each row is divided by its peak, if that is over 1, and its result is multiplied by it."""
    peaks, scales, scaled, small, large = (f"{result}/{name}" for name in ("peaks", "scales", "rows", "small", "large"))
    yield helper.make_node("ReduceMax", [rows, "int8/last-axis"], [peaks])
    yield helper.make_node("Max", [peaks, "int8/one"], [scales])
    yield helper.make_node("Div", [rows, scales], [scaled])
    factors = [scaled, f"{result}/levels", f"{result}/steps"]
    yield helper.make_node("DynamicQuantizeMatMul", factors, [small], domain=RUNTIME_DOMAIN)
    yield helper.make_node("Mul", [small, scales], [large])
    yield helper.make_node("Add", [large, f"{result}/bias"], [result])
