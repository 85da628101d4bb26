"""Encoders: planes in, features out from fine to coarse, with their widths and strides declared."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from timm.models import VisionTransformer, adapt_input_conv
from torch import Tensor, nn

from nightseg.errors import NightsegError, unknown
from nightseg.nn.representations import Representation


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


class ConvEncoder(TimmEncoder):
    """The stages of a timm convolutional network from stride 4 on."""

    def __init__(self, name: str, channels: int, weights: Path | None, output_stride: int | None = None) -> None:
        super().__init__()
        options: dict[str, Any] = {"output_stride": output_stride} if output_stride else {}
        if weights:
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights)}}
        try:
            self.body = timm.create_model(name, in_chans=channels, features_only=True, **options)
        except (TypeError, AssertionError, RuntimeError) as error:
            wanted = f"features at output stride {output_stride}" if output_stride else "a feature pyramid"
            raise NightsegError(f"The encoder '{name}' cannot give {wanted} ({error}). Try a ResNet.") from None
        info = self.body.feature_info
        self._first = sum(stride < 4 for stride in info.reduction())
        self.widths, self.strides = info.channels()[self._first :], info.reduction()[self._first :]

    def forward(self, planes: Tensor) -> list[Tensor]:
        return self.body(planes.contiguous(memory_format=torch.channels_last))[self._first :]


class Adapter(nn.Module):
    """A low-rank correction to one frozen linear layer. It starts at zero."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(layer.in_features, rank) * layer.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(rank, layer.out_features))
        self.active = True
        layer.register_forward_hook(self._correct)

    def _correct(self, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + inputs[0] @ self.down @ self.up if self.active else output


class ViTEncoder(TimmEncoder):
    """The half-way, three-quarter and last blocks of a plain vision transformer, with a token each `stride` pixels."""

    def __init__(self, name: str, channels: int, weights: Path | None, stride: int | None, adapters: int) -> None:
        super().__init__()
        with torch.device("meta" if weights else "cpu"):  # drawing random weights takes longer than loading real ones
            self.body = timm.create_model(name, in_chans=channels, num_classes=0)
        self.body.patch_embed.strict_img_size = False
        self.body.fc_norm, self.body.attn_pool = nn.Identity(), None
        if weights:
            state, first = load_file(weights), "patch_embed.proj.weight"
            if any(
                key not in state or state[key].shape[:1] != own.shape[:1] for key, own in self.body.state_dict().items()
            ):
                raise NightsegError(f"{weights} does not hold the weights of '{name}'.")
            state[first] = state[first] if channels == 3 else adapt_input_conv(channels, state[first])
            self.body.load_state_dict({key: state[key].float() for key in self.body.state_dict()}, assign=True)
        self._patch = self.body.patch_embed.patch_size[0]
        depth = len(self.body.blocks)
        self._taps = [depth // 2 - 1, 3 * depth // 4 - 1, depth - 1]
        self.widths, self.strides = [self.body.embed_dim] * 3, [stride or self._patch] * 3
        self.adapters = nn.ModuleList(Adapter(layer, adapters) for layer in self._adaptable() if adapters)

    def merge_adapters_(self) -> None:
        for layer, adapter in zip(self._adaptable(), self.adapters, strict=False):
            assert isinstance(adapter, Adapter)
            layer.weight.data = torch.addmm(layer.weight, adapter.up.T, adapter.down.T)
            adapter.active = False
        self.adapters = nn.ModuleList()

    def _adaptable(self) -> list[nn.Linear]:
        return [layer for block in self.body.blocks for layer in (block.attn.qkv, block.attn.proj, block.mlp.fc2)]

    def forward(self, planes: Tensor) -> list[Tensor]:
        stride, body = self.strides[0], self.body
        rows, columns = ((side + stride // 2) // stride for side in planes.shape[2:])
        tokens = body.norm_pre(self._tokens(resize(planes, (rows * self._patch, columns * self._patch))))
        features = []
        for index, block in enumerate(body.blocks):
            tokens = block(tokens)
            if index in self._taps:
                patches = body.norm(tokens[:, body.num_prefix_tokens :])
                features.append(patches.unflatten(1, (rows, columns)).permute(0, 3, 1, 2))
        return features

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
    return timm.is_model(architecture) and (
        timm.models.model_entrypoint(architecture).__module__ == VisionTransformer.__module__
    )


def hub_repository(name: str) -> str | None:
    """Where timm publishes an encoder's weights, if it does. An unknown name is an error."""
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        hint = str(unknown("encoder", architecture, timm.list_models())).partition(" Choose from")[0]
        raise NightsegError(f"{hint} Any timm convolutional network or plain vision transformer will do.")
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise NightsegError(f"timm has no weights named '{name}': {error}") from None
    return config.hf_hub_id if config else None
