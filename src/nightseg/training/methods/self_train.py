"""Self-training: the head learns what an EMA of itself sees in all the views of a night frame together."""

import logging
import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from nightseg.nn.network import Network
from nightseg.training.methods.base import Setup
from nightseg.training.methods.fine_tuning import HeadTuning
from nightseg.training.objective import Batch, Losses
from nightseg.training.views import VIEWS, EncodedFrames, aligned, features_of

log = logging.getLogger(__name__)

# Shares of the time that is left when it begins.
_DAY_ENCODING, _NIGHT_ENCODING = 0.19, 0.53
_DAY_FRAMES = 64
# In mIoU. Views of unseen day drives, too, agree about this much less than those of a model's training frames.
_LEAST_DISAGREEMENT = 8.0


class SelfTrain(HeadTuning):
    """On day frames it learns the starting model's predictions, which prevents drift better than labels do.

    The batch is one encoded frame of each kind, and the result is the EMA, not a picked checkpoint.
    """

    needs_footage = True
    own_keys = ("footage.weight", "footage.temperature", "footage.dropout", "footage.renewals")
    ignored_keys = ("batch", "crop", "augment", "loss.dice", "loss.points", "loss.boundary", "optimiser.encoder_factor")
    original: Network

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.average = deepcopy(self.network).requires_grad_(False)
        self.__dict__["original"] = deepcopy(self.average)  # it never changes, so it needs no saving or synchronising

    def prepare(self, earlier: Sequence[int] | None) -> tuple[int, int]:
        setup, model = self.setup, self.setup.runtime(self.original)
        assert setup.footage is not None
        day_seconds, days = setup.allowance(_DAY_ENCODING, 1, earlier[0] if earlier else None, of_rest=True)
        night_seconds, nights = setup.allowance(_NIGHT_ENCODING, 1, earlier[1] if earlier else None, of_rest=True)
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

    @property
    def final_network(self) -> Network:
        return self.average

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
        return self.label_loss.soft(self.network.decode(self.with_dropout(features)), answers)

    @torch.no_grad()
    def after_step(self, share: float) -> None:
        # The EMA's decay follows the run's length, so a longer run does not feed its own errors back more often.
        pairs = zip(self.average.parameters(), self.network.parameters(), strict=True)
        kept, new = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)
        torch._foreach_lerp_(kept, new, 1 - math.exp(-self.recipe.footage.renewals * share))


def nothing_to_gain(day: np.ndarray, night: np.ndarray) -> str | None:
    """Why self-training would only drift, if so. It learns from the views' disagreement, given as IoU by class."""
    seen = np.isfinite(day + night)
    if not seen.any() or day[seen].mean() - night[seen].mean() >= _LEAST_DISAGREEMENT:
        return None
    return (
        "its answers on the footage are nearly as consistent as on its day frames (two views of a frame agree to "
        f"{night[seen].mean():.0f} and {day[seen].mean():.0f} mIoU), so self-training has nothing to mend"
    )
