"""What the methods share that go on from a finished segmenter with a few frames."""

import torch.nn.functional as F
from torch import Tensor

from nightseg.errors import NightsegError
from nightseg.nn.fusion import Average
from nightseg.nn.network import Network
from nightseg.training.methods.base import Method, Setup
from nightseg.training.recipe import Recipe


class FineTuning(Method):
    """It leaves batch norm's statistics as they are, since a few frames of one camera would spoil them."""

    adapts = needs_model = takes_footage = True
    expected_setup_share = 0.9

    @classmethod
    def check(cls, recipe: Recipe, network: Network) -> None:
        if network.classifies:
            raise NightsegError(
                f"The {recipe.objective} method is for segmenters. A classifier takes `adapt --method statistics`."
            )
        if isinstance(network, Average):
            raise NightsegError("An average has no head of its own to adapt. Adapt its experts, then average them.")

    def train(self, mode: bool = True) -> "FineTuning":
        return super().train(False)


class HeadTuning(FineTuning):
    """Only the head learns, so frames need to be encoded only once."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        for encoder in self.network.eval().encoders():
            encoder.requires_grad_(False)

    def with_dropout(self, features: list[Tensor]) -> list[Tensor]:
        """With a share of the coarsest features' channels hidden."""
        coarsest, share = features[-1].shape[2:], self.recipe.footage.dropout
        return [F.dropout2d(one, share) if one.shape[2:] == coarsest else one for one in features]
