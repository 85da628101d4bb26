"""AdaptSegNet (Tsai et al. 2018): the network learns to give night answers that look like its day answers."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor, nn
from torch.func import functional_call

from nightseg.card import Card
from nightseg.data.dataset import Dataset
from nightseg.errors import NightsegError
from nightseg.nn.network import Discriminator, Network
from nightseg.training.frames import fitted_size
from nightseg.training.methods.base import Method, Setup
from nightseg.training.objective import Batch, Losses
from nightseg.training.recipe import Recipe


class Adversarial(Method):
    """The network and its discriminators learn in one backward pass: the fooling loss detaches their weights."""

    adapts = takes_footage = needs_footage = True
    own_keys = ("adversarial", "target_size")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        levels = min(self.network.levels, len(self.recipe.adversarial.weights))
        self.discriminators = nn.ModuleList(Discriminator(len(setup.card.classes)) for _ in range(levels))

    @classmethod
    def check(cls, recipe: Recipe, network: Network) -> None:
        if network.classifies:
            raise NightsegError("The adversarial method is for segmenters. A classifier takes --method statistics.")

    @classmethod
    def footage_card(cls, recipe: Recipe, card: Card, teacher: Card | None, datasets: Sequence[Dataset]) -> Card:
        return (
            replace(card, size=fitted_size(recipe.target_size, datasets, card.stretch)) if recipe.target_size else card
        )

    def prepare(self, earlier: None) -> None:
        setup = self.setup
        assert setup.footage is not None
        size = self.footage_card(self.recipe, setup.card, None, setup.datasets).size
        self._footage_crops = setup.sampler([setup.footage], 1, size)

    def batch(self, step: int) -> dict[str, Tensor]:
        return super().batch(step) | {"target": self._footage_crops(step)[0]}

    def forward(self, batch: Batch) -> Losses:
        settings, network = self.recipe.adversarial, self.network
        source = network.logits(self.lighting(batch["source"], batch["labels"]))
        target = network.logits(batch["target"])
        fooling, domain_losses = [], []
        for level, discriminator in enumerate(self.discriminators):
            day = network.enlarge(source[level].detach(), batch["source"].shape[2:]).softmax(1)
            night = network.enlarge(target[level], batch["target"].shape[2:]).softmax(1)
            fixed = {name: weight.detach() for name, weight in discriminator.named_parameters()}
            fooling.append(
                settings.weights[level] * self._domain_loss(functional_call(discriminator, fixed, night), False)
            )
            domain_losses += [
                self._domain_loss(discriminator(day), False),
                self._domain_loss(discriminator(night.detach()), True),
            ]
        return {
            "labels": self.label_loss(network, source, batch["labels"]),
            "fooling": torch.stack(fooling).sum(),
            "discriminator": torch.stack(domain_losses).sum() / 2,
        }

    def optimisers(self) -> list[torch.optim.Optimizer]:
        own = torch.optim.Adam(self.discriminators.parameters(), self.recipe.adversarial.rate, betas=(0.9, 0.99))
        return [*super().optimisers(), own]

    def _domain_loss(self, logits: Tensor, is_target: bool) -> Tensor:
        wanted = torch.full_like(logits.float(), float(is_target))
        squares = self.recipe.adversarial.loss == "least-squares"
        return (F.mse_loss if squares else F.binary_cross_entropy_with_logits)(logits.float(), wanted)
