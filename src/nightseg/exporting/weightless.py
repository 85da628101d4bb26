"""A bundled model's graph, which holds no weights. ONNX Runtime merges adapters and batch norms as it loads them."""

from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from timm.layers import LayerScale
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from nightseg.card import read_card
from nightseg.exporting import tracing
from nightseg.files import atomic
from nightseg.locate import graph_file
from nightseg.model.build import build
from nightseg.nn.encoders import Adapter, ViTEncoder
from nightseg.nn.network import Network
from nightseg.nn.stages import Stages
from nightseg.runtimes.onnx_graphs import RUNTIME_DOMAIN
from nightseg.runtimes.weightless import ARCHITECTURE_KEY, architecture


def write_weightless_graph(model_file: Path) -> None:
    """Write the graph beside `model_file`. It reads only the file's card."""
    card = read_card(model_file)
    network = build(card.spec, len(card.classes), fetch=False).eval().requires_grad_(False)
    _prepare_transformers(network)
    stages = Stages(network)
    stored = {id(tensor): key for key, tensor in network.state_dict(keep_vars=True).items()}
    keys = {name: stored[id(tensor)] for name, tensor in stages.state_dict(keep_vars=True).items()}
    with tracing.quiet():
        program = tracing.trace(stages)
        graph, shapes = program.model.graph, {}
        for name in [name for name in graph.initializers if name in keys]:
            # As inputs, the weights are safe from the optimiser, which would fold them into other tensors.
            weight = graph.initializers.pop(name)
            shapes[keys[name]] = weight.const_value.shape.numpy()
            weight.const_value, weight.name = None, keys[name]
            graph.inputs.append(weight)
        traced = tracing.optimised(program)
    traced.graph.initializer.extend(_external(key, shape) for key, shape in shapes.items())
    first, model = tracing.split(traced)
    tracing.prepend(model, first.graph, "represent/")
    onnx.helper.set_model_props(model, {ARCHITECTURE_KEY: architecture(card)})
    with atomic(graph_file(model_file)) as path:
        path.write_bytes(model.SerializeToString())


def _prepare_transformers(network: Network) -> None:
    """Each linear layer becomes one Gemm, whatever corrects or scales it, and attention becomes one operator."""
    for encoder in (module for module in network.modules() if isinstance(module, ViTEncoder)):
        adapters: Any = dict(zip(encoder.adaptable_layers(), encoder.adapters, strict=False))
        for adapter in adapters.values():
            adapter.active = False
        scales = {}
        for block in (block for block in encoder.body.blocks if type(block) is Block):
            for layer, scale in ((block.attn.proj, block.ls1), (block.mlp.fc2, block.ls2)):
                if isinstance(scale, LayerScale):
                    scales[layer], scale.forward = scale, nn.Identity().forward
            parts = {name for name, part in block.attn.named_children() if type(part) not in (nn.Identity, nn.Dropout)}
            if parts == {"qkv", "proj"}:  # no further norm or gate
                block.attn.forward = partial(_fused_attention, block.attn)
        for layer in (module for module in encoder.modules() if isinstance(module, nn.Linear)):
            layer.forward = partial(_product, layer, adapters.get(layer), scales.get(layer))  # type: ignore[method-assign]


def _product(layer: nn.Linear, adapter: Adapter | None, scale: LayerScale | None, tokens: Tensor) -> Tensor:
    """On a matrix, since ONNX's Gemm takes the weight as it is stored, and MatMul needs a transposed copy."""
    weight, bias = layer.weight if adapter is None else adapter.merged(layer.weight), layer.bias
    if scale is not None:
        weight, bias = weight * scale.gamma[:, None], None if bias is None else bias * scale.gamma
    return F.linear(tokens.flatten(0, 1), weight, bias).unflatten(0, tokens.shape[:2])


def _fused_attention(attention: Any, tokens: Tensor, **_: object) -> Tensor:
    """ONNX Runtime's own operator, which never holds the whole matrix of scores."""
    queries, keys, values = attention.qkv(tokens).chunk(3, 2)
    attended = torch.onnx.ops.symbolic(
        f"{RUNTIME_DOMAIN}::MultiHeadAttention",
        (queries, keys, values),
        {"num_heads": attention.num_heads, "scale": attention.scale},
        dtype=tokens.dtype,
        shape=queries.shape,
        version=1,
    )
    return attention.proj(attended)


def _external(name: str, shape: tuple[int, ...]) -> onnx.TensorProto:
    tensor = onnx.TensorProto(
        name=name, dims=shape, data_type=onnx.TensorProto.FLOAT, data_location=onnx.TensorProto.EXTERNAL
    )
    tensor.external_data.add(key="location", value="weights")
    return tensor
