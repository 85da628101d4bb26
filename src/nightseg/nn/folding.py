"""Making a trained network faster without changing what it computes."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from timm.layers import ConvNormAct, LayerScale
from timm.models._efficientnet_blocks import ConvBnAct, DepthwiseSeparableConv, InvertedResidual
from timm.models.mobilenetv3 import MobileNetV3Features
from timm.models.resnet import BasicBlock, Bottleneck
from timm.models.vision_transformer import Block
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from nightseg.nn.encoders import Float32Conv, ViTEncoder
from nightseg.nn.network import Network

# Only in these does a convolution feed the child after it and nothing else.
_CHAINS = (
    ConvNormAct,
    ConvBnAct,
    DepthwiseSeparableConv,
    InvertedResidual,
    MobileNetV3Features,
    BasicBlock,
    Bottleneck,
)


def fold_(network: Network) -> Network:
    """Merge batch norms, adapters and layer scales into the layers before them, in place.

    The result cannot be trained or saved.
    """
    network.eval().requires_grad_(False)
    for module in list(network.modules()):
        if isinstance(module, ViTEncoder):
            module.merge_adapters_()
        if type(module) is Block:
            module.ls1 = _absorb(module.get_submodule("attn.proj"), module.ls1)
            module.ls2 = _absorb(module.get_submodule("mlp.fc2"), module.ls2)
        for first, second in list(_neighbours(module)):
            convolution, norm = getattr(module, first), getattr(module, second)
            if type(convolution) in (nn.Conv2d, Float32Conv) and isinstance(norm, nn.BatchNorm2d):
                fused = fuse_conv_bn_eval(convolution, norm)
                fused.weight.data = fused.weight.contiguous(memory_format=torch.channels_last)
                setattr(module, first, fused)
                setattr(module, second, getattr(norm, "act", nn.Identity()))
    return network


def _absorb(layer: Any, scale: Any) -> Any:
    """Move a layer scale into the linear layer before it, and return what is left of it."""
    if not isinstance(scale, LayerScale):
        return scale
    layer.weight.data = layer.weight * scale.gamma[:, None]
    if layer.bias is not None:
        layer.bias.data = layer.bias * scale.gamma
    return nn.Identity()


def _neighbours(module: nn.Module) -> Iterator[tuple[str, str]]:
    if type(module) is nn.Sequential or isinstance(module, _CHAINS):
        yield from pairwise(name for name, _ in module.named_children())
