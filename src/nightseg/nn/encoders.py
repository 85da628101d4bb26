"""Encoders: planes in, features out from fine to coarse, with their widths and strides declared."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from timm.models import PretrainedCfg, VisionTransformer, adapt_input_conv
from torch import Tensor, nn

from nightseg.errors import NightsegError
from nightseg.hub import CLASSIFIER_KEYS
from nightseg.nn.representations import Representation

SUPPORTED = "Use a timm convolutional network or plain vision transformer."


class Encoder(nn.Module):
    widths: list[int]
    strides: list[int]


def resize(planes: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    return F.interpolate(planes, tuple(size), mode="bilinear", align_corners=align_corners)


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Branch(Encoder):
    """A representation and the encoder that reads it: an encoder of RGB."""

    def __init__(self, representation: Representation, encoder: Encoder) -> None:
        super().__init__()
        self.representation, self.encoder = representation, encoder
        self.widths, self.strides = encoder.widths, encoder.strides

    def forward(self, rgb: Tensor) -> list[Tensor]:
        return self.encoder(self.representation(rgb))


class Detail(Encoder):
    """A few convolutions that give a coarse encoder's head the edges at stride 4."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv_block(channels, 16, 3, 2), conv_block(16, 32, 3, 2), conv_block(32, 32))
        self.widths, self.strides = [32], [4]

    def forward(self, planes: Tensor) -> list[Tensor]:
        return [self.layers(planes.contiguous(memory_format=torch.channels_last))]


class TimmEncoder(Encoder):
    """`body` is the timm model, under timm's own keys."""

    body: Any
    frozen = False
    # The hub repository and checksum of the weights, if they came from there and are frozen.
    borrowed: tuple[str, str] | None = None

    def freeze(self) -> None:
        self.frozen = True
        self.body.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "TimmEncoder":
        super().train(mode)
        self.body.train(mode and not self.frozen)
        return self

    def works_as_published(self, channels: int) -> bool:
        raise NotImplementedError


class Float32Conv(nn.Conv2d):
    """Trains in float32 on a CPU, where a strided or wide depthwise layer's bfloat16 gradient is ten times slower."""

    def forward(self, planes: Tensor) -> Tensor:
        if not (self.training and planes.is_cpu and torch.is_autocast_enabled("cpu")):
            return super().forward(planes)
        with torch.autocast("cpu", enabled=False):
            return super().forward(planes.float()).to(planes.dtype)


class ConvEncoder(TimmEncoder):
    """The stages of a timm convolutional network from stride 4 on."""

    def __init__(self, name: str, channels: int, weights: Path | None, output_stride: int | None = None) -> None:
        super().__init__()
        options: dict[str, Any] = {"output_stride": output_stride} if output_stride else {}
        if weights:
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights)}}
        try:
            self.body = timm.create_model(name, in_chans=channels, features_only=True, **options)
        except (TypeError, AssertionError, RuntimeError, KeyError) as error:
            if weights and "state_dict" in str(error):
                raise _other_weights(weights, name) from None
            wanted = f"features at output stride {output_stride}" if output_stride else "a feature pyramid"
            raise NightsegError(f"The encoder '{name}' cannot give {wanted} ({error}). Try a ResNet.") from None
        if weights and not _holds_all_of(self.body, load_file(weights), channels):
            raise _other_weights(weights, name)
        for layer in self.body.modules():
            if type(layer) is nn.Conv2d and layer.groups > 1 and (layer.stride[0] > 1 or layer.kernel_size[0] > 3):
                layer.__class__ = Float32Conv
        info = self.body.feature_info
        self._first = sum(stride < 4 for stride in info.reduction())
        self.widths, self.strides = info.channels()[self._first :], info.reduction()[self._first :]

    def forward(self, planes: Tensor) -> list[Tensor]:
        return self.body(planes.contiguous(memory_format=torch.channels_last))[self._first :]

    def works_as_published(self, channels: int) -> bool:
        """Whether it takes any size, and gives features with their channels first."""
        return [feature.shape[1] for feature in self(torch.zeros(1, channels, 72, 104))] == self.widths


def _holds_all_of(body: nn.Module, file: dict[str, Tensor], channels: int) -> bool:
    """timm loads a feature extractor leniently, and renames its keys. So look for each weight's values in the file."""

    def signature(tensor: Tensor) -> tuple[int, ...]:
        return tensor.numel(), *tensor.flatten()[:4].float().tolist()

    stored, own = set(map(signature, file.values())), body.state_dict()
    stem = channels != 3  # then timm has adapted the first convolution
    missing = [weight for weight in body.parameters() if signature(weight) not in stored]
    missing = [weight for weight in missing if not (stem and weight.dim() == 4 and weight.shape[1] == channels)]
    # A deeper network's file would fill every layer too, but has more blocks in the same stages.
    stages = {key.partition(".")[0] for key in own}
    deeper = file.keys() >= own.keys() and any(key.partition(".")[0] in stages for key in file.keys() - own.keys())
    return not missing and not deeper


def _other_weights(path: Path, name: str) -> NightsegError:
    return NightsegError(f"{path} does not hold the weights of '{name}'. Save that encoder's own file.")


class Adapter(nn.Module):
    """A low-rank correction to one frozen linear layer. It starts at zero."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(layer.in_features, rank) * layer.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(rank, layer.out_features))
        self.active = True
        layer.register_forward_hook(self._correct)

    def merged(self, weight: Tensor) -> Tensor:
        return weight + self.up.T @ self.down.T

    def _correct(self, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + inputs[0] @ self.down @ self.up if self.active else output


class ViTEncoder(TimmEncoder):
    """The half-way, three-quarter and last blocks of a plain vision transformer, with a token each `stride` pixels."""

    def __init__(
        self, name: str, channels: int, weights: Path | None, stride: int | None, adapters: int, **options: Any
    ) -> None:
        super().__init__()
        with torch.device("meta" if weights else "cpu"):  # drawing random weights takes longer than loading real ones
            self.body = timm.create_model(name, in_chans=channels, num_classes=0, **options)
        self.body.patch_embed.strict_img_size = False
        self.body.fc_norm, self.body.attn_pool = nn.Identity(), None
        if weights:
            state, first = load_file(weights), "patch_embed.proj.weight"
            if first in state and channels != 3:
                state[first] = adapt_input_conv(channels, state[first])
            used = {key: value.float() for key, value in state.items() if not key.startswith(CLASSIFIER_KEYS)}
            try:
                self.body.load_state_dict(used, assign=True)
            except RuntimeError:
                raise _other_weights(weights, name) from None
        self._patch = self.body.patch_embed.patch_size[0]
        depth = len(self.body.blocks)
        self._taps = [depth // 2 - 1, 3 * depth // 4 - 1, depth - 1]
        self.widths, self.strides = [self.body.embed_dim] * 3, [stride or self._patch] * 3
        self.adapters = nn.ModuleList(
            Adapter(layer, adapters) for layer in (self.adaptable_layers() if adapters else ())
        )

    def merge_adapters_(self) -> None:
        for layer, adapter in zip(self.adaptable_layers() if self.adapters else (), self.adapters, strict=True):
            assert isinstance(adapter, Adapter)
            layer.weight.data = adapter.merged(layer.weight)
            adapter.active = False
        self.adapters = nn.ModuleList()

    def adaptable_layers(self) -> list[nn.Linear]:
        return [layer for block in self.body.blocks for layer in (block.attn.qkv, block.attn.proj, block.mlp.fc2)]

    def forward(self, planes: Tensor) -> list[Tensor]:
        stride, body = self.strides[0], self.body
        rows, columns = ((side + stride // 2) // stride for side in planes.shape[2:])
        tokens = body.norm_pre(self._tokens(resize(planes, (rows * self._patch, columns * self._patch))))
        features = []
        for index, block in enumerate(body.blocks):
            # On a CPU, fused attention makes no use of bfloat16, and two plain products are twice as fast.
            block.attn.fused_attn = not (planes.is_cpu and torch.is_autocast_enabled("cpu"))
            tokens = block(tokens)
            if index in self._taps:
                patches = body.norm(tokens[:, body.num_prefix_tokens :])
                features.append(patches.unflatten(1, (rows, columns)).permute(0, 3, 1, 2))
        return features

    def works_as_published(self, channels: int) -> bool:
        """Whether the tokens are timm's own, at the size that it was pretrained at. The blocks are timm's anyway."""
        body = self.body
        planes = torch.rand(1, channels, *body.patch_embed.img_size)
        own, published = self._tokens(planes), body._pos_embed(body.patch_embed(planes))
        plain = all(hasattr(block, "attn") for block in body.blocks)
        return plain and own.shape == published.shape and torch.allclose(own, published, atol=1e-4)

    def _tokens(self, planes: Tensor) -> Tensor:
        # timm's own resampling of positions branches on the size, which would pin an export to one.
        body, patches = self.body, self.body.patch_embed.proj(planes)
        skipped = 0 if body.no_embed_class else body.num_prefix_tokens
        positions = body.pos_embed[0, skipped:].unflatten(0, body.patch_embed.grid_size)
        with torch.autocast(planes.device.type, enabled=False):
            down, across = (
                _bicubic(positions, *sides) for sides in zip(positions.shape, patches.shape[2:], strict=False)
            )
            positions = across @ (down @ positions.flatten(1)).unflatten(1, positions.shape[1:])
        prefixes = [token for token in (body.cls_token, body.reg_token) if token is not None]
        prefix = torch.cat([body.pos_embed[:, :0], *prefixes], 1) + (body.pos_embed[:, :skipped] if skipped else 0)
        return torch.cat(
            [prefix.expand(planes.shape[0], -1, -1), patches.flatten(2).transpose(1, 2) + positions.flatten(0, 1)], 1
        )


def _bicubic(like: Tensor, old: int, new: int) -> Tensor:
    """The new×old matrix that resamples one axis. ONNX Runtime is slow to resize hundreds of planes directly."""
    identity = torch.eye(old, dtype=like.dtype, device=like.device)
    return F.interpolate(identity[None, None], (new, old), mode="bicubic")[0, 0]


def is_transformer(name: str) -> bool:
    architecture = name.partition(".")[0]
    modules = (VisionTransformer.__module__, timm.models.deit.__name__)
    return timm.is_model(architecture) and timm.models.model_entrypoint(architecture).__module__ in modules


def published(name: str) -> PretrainedCfg:
    """What timm says of an encoder's weights: their place, statistics and licence. An unknown name is an error."""
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        hint = "".join(f" Did you mean '{near}'?" for near in get_close_matches(architecture, timm.list_models(), 1))
        raise NightsegError(f"Unknown encoder '{architecture}'.{hint} {SUPPORTED}")
    try:
        return timm.models.get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError as error:
        raise NightsegError(f"timm has no weights named '{name}': {error}") from None
