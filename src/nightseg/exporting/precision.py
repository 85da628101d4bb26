"""An exported network in int8 or half precision."""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxscript import ir

from nightseg.parallel import cores
from nightseg.runtimes.onnx_graphs import PLANES
from nightseg.runtimes.onnx_runtime import open_session

# Seven-bit weights, since full ones overflow on processors without VNNI.
_WEIGHTS = {"per_channel": True, "reduce_range": True, "weight_type": QuantType.QInt8}
_SHARES_LEFT_IN_FLOAT = (0, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85)
_LEAST_AGREEMENT = 0.975
_FEWEST_CHANNELS = 8


def to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Its input and output stay float32."""
    converted = ir.from_proto(convert_float_to_float16(model, keep_io_types=True))
    converted.graph.sort()  # the converter puts its casts last
    return ir.to_proto(converted)


def to_int8(model: onnx.ModelProto, samples: Sequence[np.ndarray]) -> onnx.ModelProto:
    """Matrix products run in int8. Convolutions do if `samples` of the input give their ranges."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        expected = _top_classes(model, samples) if samples else None
        quantize_dynamic(model, path, ["MatMul"], **_WEIGHTS)
        model = onnx.load(path)
        return _with_small_kernels(model if expected is None else _calibrated(model, samples, expected, path))


def _calibrated(
    model: onnx.ModelProto, samples: Sequence[np.ndarray], expected: np.ndarray, scratch: Path
) -> onnx.ModelProto:
    """With as many convolutions in int8 as keep the `expected` classes. The early ones do most harm."""

    def agrees(candidate: onnx.ModelProto) -> bool:
        return bool((_top_classes(candidate, samples) == expected).mean() >= _LEAST_AGREEMENT)

    convolutions = _dense_convolutions(model.graph) if agrees(model) else []
    for share in _SHARES_LEFT_IN_FLOAT:
        if not (chosen := convolutions[int(share * len(convolutions)) :]):
            break
        results = {node.output[0] for node in chosen}
        rectifiers = [node for node in model.graph.node if node.op_type == "Relu" and node.input[0] in results]
        names = [node.name for node in (*chosen, *rectifiers)]
        quantize_static(
            copy.deepcopy(model),
            scratch,
            _Samples(samples),
            nodes_to_quantize=names,
            activation_type=QuantType.QUInt8,
            **_WEIGHTS,
        )
        if agrees(quantised := onnx.load(scratch)):
            return quantised
    return model


def _top_classes(model: onnx.ModelProto, samples: Sequence[np.ndarray]) -> np.ndarray:
    session = open_session(model.SerializeToString(), "the quantised model", None, cores())
    return np.concatenate([session.run(None, {PLANES: planes})[0].argmax(1).ravel() for planes in samples])


def _dense_convolutions(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those with much arithmetic for their data: not the stem, depthwise layers or those on pooled features."""
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    pooled: set[str] = set()
    for node in graph.node:
        if node.op_type in ("ReduceMean", "GlobalAveragePool") or (set(node.input) - weights.keys() or {""}) <= pooled:
            pooled.update(node.output)
    convolutions = [node for node in graph.node if node.op_type == "Conv" and node.input[0] not in pooled]
    return [node for node in convolutions if node.input[1] in weights and weights[node.input[1]][1] > _FEWEST_CHANNELS]


class _Samples:
    """The reader of calibration data that ONNX Runtime asks for."""

    def __init__(self, samples: Sequence[np.ndarray]) -> None:
        self._feeds = ({PLANES: planes} for planes in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def _with_small_kernels(model: onnx.ModelProto) -> onnx.ModelProto:
    """Convolutions that still run in floating point store their large weights in int8."""
    graph = model.graph
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    for tensor in [tensor for tensor in graph.initializer if tensor.name in kernels and np.prod(tensor.dims) > 2**16]:
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        step = np.abs(weights).max((1, 2, 3), keepdims=True) / 127 + 1e-12
        tensor.CopyFrom(numpy_helper.from_array((weights / step).round().astype(np.int8), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(step, f"{name}/step"))
        # Cast and Mul, which the runtime folds when it loads the file; it would run DequantizeLinear every time.
        graph.node.insert(0, helper.make_node("Mul", [f"{name}/float", f"{name}/step"], [name]))
        graph.node.insert(0, helper.make_node("Cast", [f"{name}/int8"], [f"{name}/float"], to=onnx.TensorProto.FLOAT))
    return model
