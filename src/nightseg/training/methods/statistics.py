"""AdaBN (Li et al. 2016): each batch norm's statistics become their mean over the footage. No weight changes."""

import dataclasses
import math

import torch
from msgspec.structs import replace
from torch import Tensor

from nightseg.errors import NightsegError
from nightseg.nn.network import Network
from nightseg.nn.norms import batch_norms
from nightseg.training.methods.base import Method, Setup
from nightseg.training.objective import Batch, Losses
from nightseg.training.recipe import Recipe


class Statistics(Method):
    adapts = needs_model = takes_footage = needs_footage = True
    ignored_keys = ("optimiser", "loss", "crop", "augment")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.chance_loss = None
        self._norms = [norm for _, norm in batch_norms(self.network)]
        for norm in self._norms:
            norm.reset_running_stats()
            norm.momentum = None

    @classmethod
    def check(cls, recipe: Recipe, network: Network) -> None:
        if not batch_norms(network):
            raise NightsegError("This model has no batch norm, so it has no statistics to adapt. Use another --method.")

    def prepare(self, earlier: None) -> None:
        setup, recipe = self.setup, self.recipe
        assert setup.footage is not None
        # The statistics must describe whole frames, as the model will see them. A second pass would add nothing.
        crops = setup.sampler([setup.footage], 1, augment=replace(recipe.augment, zoom=(1, 1), rotate=0))
        self.crops = dataclasses.replace(crops, crop=setup.card.size)
        one_pass = math.ceil(len(setup.footage) / recipe.batch)
        self.recipe = replace(recipe, steps=min(recipe.steps or one_pass, one_pass), epochs=None)

    def batch(self, step: int) -> dict[str, Tensor]:
        return {"target": self.crops(step)[0]}

    def train(self, mode: bool = True) -> "Statistics":
        super().train(False)
        for norm in self._norms:
            norm.train(mode)
        return self

    @torch.no_grad()
    def forward(self, batch: Batch) -> Losses:
        log_probabilities = self.network.logits(batch["target"])[0].float().log_softmax(1)
        return {"entropy": -(log_probabilities.exp() * log_probabilities).sum(1).mean()}

    def optimisers(self) -> list[torch.optim.Optimizer]:
        return []
