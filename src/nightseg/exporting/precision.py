"""Quantising an exported network."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic


def quantise(model: onnx.ModelProto) -> onnx.ModelProto:
    """Matrix products run in int8. Convolutions only store it: without calibration pictures, int8 ones are slower."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        # Seven-bit weights, since full ones overflow on processors without VNNI.
        quantize_dynamic(model, path, ["MatMul"], per_channel=True, reduce_range=True, weight_type=QuantType.QInt8)
        model = onnx.load(path)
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
