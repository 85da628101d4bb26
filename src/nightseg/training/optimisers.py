"""Optimisers and their schedules."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import nn

from nightseg.nn.norms import batch_norms
from nightseg.training.recipe import Optimiser

_PATIENCE_EPOCHS = 10


def make_optimiser(module: nn.Module, settings: Optimiser) -> torch.optim.Optimizer:
    if not settings.train_norms:
        for _, norm in batch_norms(module):
            norm.requires_grad_(False)
    groups = defaultdict(list)
    for name, parameter in module.named_parameters():
        in_encoder = ".body." in name or ".adapters." in name
        if in_encoder and not settings.encoder_factor:
            parameter.requires_grad_(False)  # spares the backward pass through it
        if parameter.requires_grad:
            # Decay would pull CIConv's σ to 1. The papers' optimisers decay everything else; AdamW spares vectors.
            spared = name.endswith("ciconv.scale") or (settings.name == "adamw" and parameter.dim() < 2)
            groups[settings.encoder_factor if in_encoder else 1, 0 if spared else settings.weight_decay].append(
                parameter
            )
    parameters = [
        {"params": members, "lr": settings.rate * factor, "weight_decay": decay}
        for (factor, decay), members in groups.items()
    ]
    if settings.name == "sgd":
        return torch.optim.SGD(parameters, momentum=0.9)
    if settings.name == "rmsprop":
        return torch.optim.RMSprop(parameters, alpha=0.9, eps=1e-7)  # Keras's values, as in the thesis
    return (torch.optim.AdamW if settings.name == "adamw" else torch.optim.Adam)(parameters, fused=True)


def rate_factor(settings: Optimiser, progress: float, drops: int = 0) -> float:
    """The share of the full rate at `progress` from 0 to 1. `drops` counts plateaus."""
    warm = min(0.05 + progress / settings.warmup, 1) if settings.warmup else 1
    return (
        warm
        * {
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
            "poly": max(1 - progress / settings.period, 0) ** 0.9,
            "step": 0.1 ** min(int(progress / settings.period), 30),
            "plateau": 0.1 ** min(drops, 3),
            "constant": 1,
        }[settings.schedule]
    )


@dataclass
class Plateau:
    """Counts the times that ten epochs pass without a better training loss."""

    drops: int = 0
    best: float = math.inf
    waited: int = 0
    total: float = 0.0
    steps: int = 0

    def record(self, loss: float, steps_per_epoch: int) -> None:
        self.total, self.steps = self.total + loss, self.steps + 1
        if self.steps >= steps_per_epoch:
            self.waited = 0 if self.total < self.best else self.waited + 1
            self.best, self.total, self.steps = min(self.best, self.total), 0.0, 0
            if self.waited >= _PATIENCE_EPOCHS:
                self.drops, self.waited = self.drops + 1, 0
