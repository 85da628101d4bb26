"""Fusion of features, and of the predictions of finished networks. Inputs are fused by `Stacked`."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nightseg.errors import NightsegError
from nightseg.nn.encoders import Encoder
from nightseg.nn.network import Network


class Fused(Encoder):
    """Several encoders of one picture, their features concatenated or summed stage by stage."""

    def __init__(self, branches: Sequence[Encoder], how: Literal["concat", "sum"]) -> None:
        super().__init__()
        widths, strides = [branch.widths for branch in branches], [branch.strides for branch in branches]
        if any(other != strides[0] for other in strides):
            raise NightsegError(
                f"Features with different strides cannot be fused: {strides}. Use encoders of one kind."
            )
        if how == "sum" and any(other != widths[0] for other in widths):
            raise NightsegError(f"Features of different widths cannot be summed: {widths}. Set model.fusion=concat.")
        self.branches, self.how, self.strides = nn.ModuleList(branches), how, strides[0]
        self.widths = widths[0] if how == "sum" else [sum(stage) for stage in zip(*widths, strict=True)]

    def forward(self, rgb: Tensor) -> list[Tensor]:
        stages = zip(*(branch(rgb) for branch in self.branches), strict=True)
        return [torch.stack(stage).sum(0) if self.how == "sum" else torch.cat(stage, 1) for stage in stages]


class _Experts(Network):
    """`encode` gives each expert's full-size logits, then each expert's deepest feature."""

    def __init__(self, experts: Sequence[Network]) -> None:
        super().__init__()
        if any(expert.classifies for expert in experts):
            raise NightsegError("Experts must be segmenters, and one of these is a classifier.")
        self.experts = nn.ModuleList(experts)
        self.deepest_width = experts[-1].deepest_width

    def encode(self, rgb: Tensor) -> list[Tensor]:
        scores, deepest = [], []
        for expert in self.experts:
            assert isinstance(expert, Network)
            features = expert.encode(rgb)
            scores.append(expert.enlarge(expert.decode(features)[0], rgb.shape[2:]))
            deepest.append(features[-1])
        return [*scores, *deepest]

    def encoders(self) -> list[nn.Module]:
        return [self.experts]


class Average(_Experts):
    """The log of the experts' mean probability."""

    def decode(self, features: list[Tensor]) -> list[Tensor]:
        probabilities = torch.stack([scores.softmax(1) for scores in features[: len(self.experts)]]).mean(0)
        return [probabilities.clamp_min(1e-12).log()]


class Gated(_Experts):
    """CMoDE (Valada et al. 2017): for each class a gate weighs the frozen experts' scores, picture by picture.

    The original flattens its features, which ties it to one size. Here they are resampled to a fixed grid first.
    """

    def __init__(self, experts: Sequence[Network], classes: int, cells: tuple[int, int] = (6, 12)) -> None:
        super().__init__(experts)
        self.experts.requires_grad_(False).eval()
        self._cells = cells
        # One group of each layer is one class's gate.
        self.gates = nn.Sequential(
            nn.Conv2d(sum(expert.deepest_width for expert in experts), 20 * classes, 3, padding=1),
            nn.ReLU(),
            nn.Dropout2d(0.5),
            nn.Conv2d(20 * classes, 128 * classes, cells, groups=classes),
            nn.ReLU(),
            nn.Conv2d(128 * classes, len(experts) * classes, 1, groups=classes),
        )
        self.classify = nn.Conv2d(classes, classes, 3, padding=1)
        nn.init.dirac_(self.classify.weight)  # start from the experts' answer, not from noise
        nn.init.zeros_(self.classify.get_parameter("bias"))

    def train(self, mode: bool = True) -> "Gated":
        super().train(mode)
        self.experts.eval()
        return self

    def decode(self, features: list[Tensor]) -> list[Tensor]:
        count = len(self.experts)
        deep = [F.interpolate(x.float(), self._cells, mode="bilinear", antialias=True) for x in features[count:]]
        weights = self.gates(torch.cat(deep, 1)).unflatten(1, (-1, count)).softmax(2)
        return [self.classify((torch.stack(features[:count], 2) * weights).sum(2))]
