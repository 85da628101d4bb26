"""Self-training: the head learns what an EMA of itself sees in all the views of a night frame together."""

import logging
import math
from collections.abc import Sequence
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor

from nightseg import ranks
from nightseg.errors import NightsegError
from nightseg.nn.fusion import Average
from nightseg.nn.network import Network
from nightseg.predict.segmenter import Segmenter
from nightseg.training.guard import Behaviour, harm, nothing_to_gain
from nightseg.training.methods.base import Method, Setup
from nightseg.training.objective import Batch, Losses
from nightseg.training.recipe import Recipe
from nightseg.training.views import VIEWS, EncodedFrames, aligned, features_of

log = logging.getLogger(__name__)

# Shares of a budget in minutes.
_DAY_ENCODING, _NIGHT_ENCODING = 0.19, 0.53
_DAY_FRAMES = 64


class SelfTrain(Method):
    """By day it learns the starting model's answers, which holds it still there better than the labels do.

    The batch is one encoded frame of each kind, and the result is the EMA, not a picked checkpoint.
    """

    adapts = needs_model = takes_footage = True
    own_keys = ("footage.weight", "footage.temperature", "footage.dropout", "footage.renewals", "footage.guard")
    ignored_keys = ("batch", "crop", "augment", "loss.dice", "loss.points", "loss.boundary", "optimiser.encoder_factor")
    usual_setup_share = 0.85
    original: Network

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        for encoder in self.network.eval().encoders():
            encoder.requires_grad_(False)
        if self.recipe.footage.guard:
            self.chance_loss = None  # `judge` then keeps the starting model instead
        self.average = deepcopy(self.network).requires_grad_(False)
        self.__dict__["original"] = deepcopy(self.average)  # it never changes, so it needs no saving or synchronising

    @classmethod
    def check(cls, recipe: Recipe, network: Network) -> None:
        if network.classifies:
            raise NightsegError("The self-train method is for segmenters. A classifier takes --method statistics.")
        if isinstance(network, Average):
            raise NightsegError("An average has no head of its own to adapt. Adapt its experts, then average them.")

    def prepare(self, earlier: Sequence[int] | None) -> tuple[int, int]:
        setup, model = self.setup, self.setup.runtime(self.original)
        assert setup.footage is not None
        day_seconds, days = self.allowance(_DAY_ENCODING, 1, earlier[0] if earlier else None)
        night_seconds, nights = self.allowance(_NIGHT_ENCODING, 1, earlier[1] if earlier else None)
        days = min(days or _DAY_FRAMES, _DAY_FRAMES)
        night_frames = setup.sampler([setup.footage], 1)
        self._encoded = day, night = (
            EncodedFrames(model, self.crops, setup.scratch / "day", 1, day_seconds, days),
            EncodedFrames(model, night_frames, setup.scratch / "night", VIEWS, night_seconds, nights),
        )
        log.info("Adapting with %d day frames and %d night frames.", day.count, night.count)
        if self.recipe.footage.guard and (reason := nothing_to_gain(day.agreement, night.agreement)):
            self.rejected = reason
            log.warning(
                "The unadapted model is kept: %s. A new run with --set footage.guard=false adapts anyway.", reason
            )
        return day.count, night.count

    def batch(self, step: int) -> dict[str, Tensor]:
        return {name: part for frames in self._encoded for name, part in frames(step).items()}

    def judge(self) -> None:
        setup = self.setup
        if self.recipe.footage.guard and setup.footage:
            before, after = (
                Behaviour.of(
                    Segmenter(setup.runtime(network), self.recipe.name),
                    setup.datasets[0],
                    setup.footage,
                    self.recipe.class_map,
                )
                for network in (self.original, self.average)
            )
            self.rejected = ranks.on_first(lambda: harm(before, after, list(setup.card.classes)))
        if self.rejected:
            log.warning("Adaptation did harm: %s. The unadapted model is kept.", self.rejected)

    @property
    def product(self) -> Network:
        return self.original if self.rejected else self.average

    def train(self, mode: bool = True) -> "SelfTrain":
        return super().train(False)  # one frame is too little for batch statistics

    def forward(self, batch: Batch) -> Losses:
        day, night = features_of(batch, "day", 0), [features_of(batch, "night", view) for view in range(VIEWS)]
        with torch.no_grad():
            kept = self.original.decode(day)
            agreed = [aligned(level).mean(0) for level in zip(*map(self.average.decode, night), strict=True)]
        settings = self.recipe.footage
        return {
            "day": self._imitate(day, kept),
            "target": settings.weight * self._imitate(night[0], [logits / settings.temperature for logits in agreed]),
        }

    def _imitate(self, features: list[Tensor], answers: list[Tensor]) -> Tensor:
        coarsest, share = features[-1].shape[2:], self.recipe.footage.dropout
        thinned = [F.dropout2d(one, share) if one.shape[2:] == coarsest else one for one in features]
        return self.label_loss.soft(self.network.decode(thinned), answers)

    @torch.no_grad()
    def after_step(self, share: float) -> None:
        # Tied to the run's length: each time that the teacher is renewed, its errors feed back once more.
        pairs = zip(self.average.parameters(), self.network.parameters(), strict=True)
        kept, new = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)
        torch._foreach_lerp_(kept, new, 1 - math.exp(-self.recipe.footage.renewals * share))
