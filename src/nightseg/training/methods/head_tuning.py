"""What `adapt` and `teach` share: only the head learns, and it rehearses its own answers on day frames meanwhile."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from nightseg.errors import NightsegError
from nightseg.nn.fusion import Average
from nightseg.nn.network import Network
from nightseg.training.augment import jitter
from nightseg.training.encoded_crops import EncodedCrops, Targets, features_in
from nightseg.training.methods.base import Method, Setup
from nightseg.training.objective import Batch
from nightseg.training.recipe import Recipe
from nightseg.training.sources import Source

# An encoder with more weights than this gets fewer crops, to hold the time down.
_QUICK_ENCODER = 45e6


class FrozenEncoder(Method):
    """It changes only a segmenter's head, and leaves batch norm's statistics as they are."""

    adapts = needs_model = takes_footage = True
    expected_setup_share = 0.9

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        for encoder in self.network.eval().encoders():
            encoder.requires_grad_(False)

    @classmethod
    def check(cls, recipe: Recipe, network: Network) -> None:
        if network.classifies:
            raise NightsegError(
                f"The {recipe.objective} method is for segmenters. A classifier takes `adapt --method statistics`."
            )
        if isinstance(network, Average):
            raise NightsegError("An average has no head of its own to adapt. Adapt its experts, then average them.")

    def train(self, mode: bool = True) -> "FrozenEncoder":
        return super().train(False)  # a few frames of one camera would spoil the batch statistics

    def thinned(self, features: list[Tensor]) -> list[Tensor]:
        """With a share of the coarsest features hidden."""
        coarsest, share = features[-1].shape[2:], self.recipe.footage.dropout
        return [F.dropout2d(one, share) if one.shape[2:] == coarsest else one for one in features]


class HeadTuning(FrozenEncoder):
    """It trains on crops that are encoded once. `prepare` returns how many there are of each kind."""

    ignored_keys: ClassVar[tuple[str, ...]] = (
        *("optimiser.encoder_factor", "optimiser.train_norms", "loss.auxiliary"),
        *("augment.night", "augment.glare"),
    )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.encoded: dict[str, EncodedCrops] = {}
        self.counts: dict[str, int] = {}
        self._start = setup.runtime(self.network)

    def encode(
        self,
        name: str,
        sources: Sequence[Source],
        count: int,
        share: float,
        targets: Targets | None = None,
        light: Callable[[Tensor], Tensor] | None = None,
        batch: int | None = None,
    ) -> None:
        """Encode `count` crops within `share` of the time that is left, or as many as a resumed run had."""
        setup, recipe = self.setup, self.recipe
        weights = sum(parameter.numel() for parameter in self.network.parameters())
        count = math.ceil(count * min(math.sqrt(_QUICK_ENCODER / weights), 1))
        sampler = replace(setup.sampler(sources, 3 + len(self.encoded)), batch=batch or recipe.batch)
        seconds, most = setup.allowance(share, sampler.batch * sampler.processes, self.counts.get(name), of_rest=True)
        self.encoded[name] = crops = EncodedCrops(self._start, sampler, setup.scratch / f"{name}-crops", targets)
        light = light or partial(jitter, settings=recipe.augment)
        self.counts[name] = crops.encode(light, f"Encoding the {name} frames", seconds, min(count, most or count))

    def batch(self, step: int) -> dict[str, Tensor]:
        return {key: part for name, crops in self.encoded.items() for key, part in crops.batch(name, step).items()}

    def rehearsal_loss(self, network: Network, batch: Batch, name: str = "day") -> Tensor:
        logits = network.decode(features_in(batch, name))[0]
        return self.recipe.rehearsal.weight * imitation_loss(logits, batch[f"{name}.wanted"])


def imitation_loss(logits: Tensor, wanted: Tensor, counted: Tensor | None = None, balance: float = 0.5) -> Tensor:
    """The Kullback-Leibler divergence from the `wanted` probabilities, at the pixels that `counted` marks.

    A pixel weighs its classes' area^−`balance`. Unlike a weight for each class, that leaves the minimum at `wanted`.
    """
    wanted = wanted.float()
    with torch.no_grad():
        areas = wanted.mean((0, 2, 3), keepdim=True).clamp_min(2e-3)
        weights = (wanted * areas**-balance).sum(1) * (1 if counted is None else counted)
    errors = F.kl_div(logits.float().contiguous().log_softmax(1), wanted, reduction="none").sum(1)
    return (errors * weights).sum() / weights.sum().clamp_min(1e-6)
