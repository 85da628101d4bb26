"""From a PyTorch network to ONNX graphs of its two stages."""

import contextlib
import io
import logging
import math
import warnings
from collections.abc import Iterator
from typing import Any

import onnx
import onnxscript
import torch

from nightseg.nn.stages import Stages
from nightseg.runtimes.onnx_graphs import LOGITS, PLANES, RGB, part_between

# From 19 on, onnxruntime-gpu up to 1.24 runs Resize and Pad on the CPU.
OPSET = 18
_REPRESENTED = "represented"
_LARGEST_CONSTANT = 2**26  # values


def trace(stages: Stages, size: tuple[int, int] | None = None, batched: bool = True) -> Any:
    """An unoptimised program for pictures of `size` (height, width), or of any size. Unless `batched`, it takes one."""
    # An example with no even division in it, so that no shortcut for such sizes is recorded.
    rgb = torch.rand(2 if batched else 1, 3, *(size or (211, 307)))
    free = dict.fromkeys([*([0] if batched else []), *([] if size else [2, 3])], torch.export.Dim.DYNAMIC)
    planes = torch.rand(len(rgb), sum(one.channels for one in stages.representations), *rgb.shape[2:])
    return torch.onnx.export(
        stages.eval(),
        (rgb, planes),
        dynamic_shapes=(free, free),
        input_names=[RGB, PLANES],
        output_names=[_REPRESENTED, LOGITS],
        opset_version=OPSET,
        custom_translation_table={torch.ops.aten.gelu.default: _gelu},
        optimize=False,
        verbose=False,
    )


def _gelu(x: Any, approximate: str = "none") -> Any:
    """In the order that runtimes recognise and fuse. The exporter's own order crashes OpenCV."""
    op: Any = onnxscript.opset18

    def number(value: float) -> Any:
        return op.Constant(value=onnxscript.ir.tensor(value, dtype=onnxscript.ir.DataType.FLOAT))

    if approximate == "tanh":
        cubic = op.Add(x, op.Mul(number(0.044715), op.Mul(x, op.Mul(x, x))))
        curve = op.Tanh(op.Mul(number(math.sqrt(2 / math.pi)), cubic))
    else:
        curve = op.Erf(op.Div(x, number(math.sqrt(2))))
    return op.Mul(op.Mul(x, op.Add(curve, number(1))), number(0.5))


def optimised(program: Any, fold_large_constants: bool = False) -> onnx.ModelProto:
    """`fold_large_constants` leaves only what depends on the picture, for runtimes with few operators."""
    limits: Any = dict.fromkeys(("input_size_limit", "output_size_limit"), _LARGEST_CONSTANT)
    onnxscript.optimizer.fold_constants(program.model)
    # The optimiser takes adding under 1e-8 for doing nothing, which would turn the invariants' guards into 0 / 0.
    guards = [node for node in program.model.graph if node.op_type == "Add" and any(map(_is_tiny, node.inputs))]
    for node in guards:
        node.op_type = "Sum"
    onnxscript.optimizer.optimize(program.model, **(limits if fold_large_constants else {}))
    for node in guards:
        node.op_type = "Add"
    model = onnxscript.ir.to_proto(program.model)
    # The exporter records the source paths of this machine in each node.
    for part in (*model.graph.node, *model.graph.initializer):
        del part.metadata_props[:]
    for node in (node for node in model.graph.node if node.op_type == "Resize"):
        settings = {attribute.name: attribute for attribute in node.attribute}
        # PyTorch's antialiasing leaves out what lies past the border, which the exporter does not say.
        if "antialias" in settings and settings["antialias"].i:
            if "exclude_outside" not in settings:
                settings["exclude_outside"] = node.attribute.add(name="exclude_outside", type=onnx.AttributeProto.INT)
            settings["exclude_outside"].i = 1
    return model


def _is_tiny(value: Any) -> bool:
    constant = value.const_value
    return constant is not None and constant.size == 1 and 0 < abs(constant.numpy().item()) < 1e-6


def split(model: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """A traced model's stages: from `rgb` to `planes`, and from `planes` to `logits`."""
    first = part_between(model, RGB, _REPRESENTED)
    rename(first.graph, {_REPRESENTED: PLANES})
    return first, part_between(model, PLANES, LOGITS)


def separate_gates(graph: onnx.GraphProto) -> None:
    """OpenCV takes `x * gate(y)`, a squeeze-and-excitation, for the activation `y * gate(y)`. A Clip stops that."""
    gates = {node.output[0]: node.input[0] for node in graph.node if node.op_type in ("Sigmoid", "HardSigmoid")}
    nodes, limits = [], {"gate/low": 0, "gate/high": 1}
    for node in graph.node:
        for index, name in enumerate(node.input if node.op_type == "Mul" else ()):
            if name in gates and gates[name] not in node.input:
                node.input[index] = f"{node.output[0]}/gate{index}"
                nodes.append(onnx.helper.make_node("Clip", [name, *limits], [node.input[index]]))
        nodes.append(node)
    if len(nodes) > len(graph.node):
        del graph.node[:]
        graph.node.extend(nodes)
        graph.initializer.extend(
            onnx.helper.make_tensor(name, onnx.TensorProto.FLOAT, [], [value]) for name, value in limits.items()
        )


def prepend(model: onnx.ModelProto, first: onnx.GraphProto, prefix: str) -> None:
    """Feed `model` from the graph `first`, whose inner names get `prefix` to keep them apart."""
    _keep_apart(first, prefix)
    nodes = [*first.node, *model.graph.node]
    for field, content in ((model.graph.node, nodes), (model.graph.input, first.input)):
        del field[:]
        field.extend(content)
    model.graph.initializer.extend(first.initializer)


def append(model: onnx.ModelProto, last: onnx.GraphProto, prefix: str) -> None:
    _keep_apart(last, prefix)
    model.graph.node.extend(last.node)
    del model.graph.output[:]
    model.graph.output.extend(last.output)


def _keep_apart(graph: onnx.GraphProto, prefix: str) -> None:
    inner = {name for node in graph.node for name in node.output}
    inner |= {one.name for one in graph.initializer if one.data_location != one.EXTERNAL}
    rename(graph, {name: prefix + name for name in inner - {"", *(one.name for one in graph.output)}})
    for node in graph.node:
        node.ClearField("name")


def rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for node in graph.node:
        for tensors in (node.input, node.output):
            tensors[:] = [names.get(name, name) for name in tensors]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, names)
    for named in (*graph.initializer, *graph.output):
        named.name = names.get(named.name, named.name)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence the logs, warnings and prints of the exporter and the quantiser."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
