"""Normalisation as a policy: swap a built network's batch norms for instance norms."""

import torch
from torch import Tensor, nn


class InstanceNorm(nn.Module):
    """Takes over a batch norm's scale and shift under the same keys, and the activation that timm fuses into some."""

    def __init__(self, batch_norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = batch_norm.weight, batch_norm.bias, batch_norm.eps
        self.drop = getattr(batch_norm, "drop", nn.Identity())
        self.act = getattr(batch_norm, "act", nn.Identity())

    def forward(self, x: Tensor) -> Tensor:
        # Unlike instance_norm, this takes a 1×1 feature. It is contiguous because the channels-last kernel
        # computes the variance as E[x²] − E[x]², which fails on flat pictures.
        normed = torch.group_norm(x.contiguous(), self.weight.shape[0], self.weight, self.bias, self.eps)
        return self.act(self.drop(normed))


def batch_norms(module: nn.Module) -> list[tuple[str, nn.BatchNorm2d]]:
    return [(name, child) for name, child in module.named_modules() if isinstance(child, nn.BatchNorm2d)]


def use_instance_norm(module: nn.Module, share: float = 1.0) -> None:
    """Replace the first `share` of the batch norms, counted from the input."""
    found = batch_norms(module)
    for name, batch_norm in found[: round(len(found) * share)]:
        module.set_submodule(name, InstanceNorm(batch_norm))
