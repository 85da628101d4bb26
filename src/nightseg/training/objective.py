"""What the loop minimises."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from nightseg.training.optimisers import make_optimiser
from nightseg.training.recipe import Recipe

Batch = Mapping[str, Tensor]
Losses = dict[str, Tensor]


class Objective(nn.Module):
    """`forward` turns a batch of named tensors into named losses. It never steps an optimiser."""

    # About the summed losses of a network that guesses. Without it, the loop does not watch for divergence.
    chance_loss: float | None = None

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe

    def optimisers(self) -> list[torch.optim.Optimizer]:
        return [make_optimiser(self, self.recipe.optimiser)]

    def after_step(self, share: float) -> None:
        """`share` is the part of the run that one step takes."""
