"""Making a trained network faster without changing what it computes."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from timm.layers import ConvNormAct
from timm.models._efficientnet_blocks import ConvBnAct, DepthwiseSeparableConv, InvertedResidual
from timm.models.mobilenetv3 import MobileNetV3Features
from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from nightseg.nn.encoders import ViTEncoder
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
    """Merge batch norms and adapters into the layers before them, in place. The result cannot be trained or saved."""
    network.eval().requires_grad_(False)
    for module in list(network.modules()):
        if isinstance(module, ViTEncoder):
            module.merge_adapters_()
        for first, second in list(_neighbours(module)):
            convolution, norm = getattr(module, first), getattr(module, second)
            if type(convolution) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
                fused = fuse_conv_bn_eval(convolution, norm)
                fused.weight.data = fused.weight.contiguous(memory_format=torch.channels_last)
                setattr(module, first, fused)
                setattr(module, second, getattr(norm, "act", nn.Identity()))
    return network


def _neighbours(module: nn.Module) -> Iterator[tuple[str, str]]:
    if type(module) is nn.Sequential or isinstance(module, _CHAINS):
        yield from pairwise(name for name, _ in module.named_children())
