"""Learning from day labels, some of them on crops turned into night."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nightseg.nn.encoders import Adapter
from nightseg.training.methods.base import Method
from nightseg.training.objective import Batch, Losses


class Supervised(Method):
    own_keys = ("loss.anchor",)

    def forward(self, batch: Batch) -> Losses:
        features = self.network.encode(self.lighting(batch["source"], batch["labels"]))
        losses = {"labels": self.label_loss(self.network, self.network.decode(features), batch["labels"])}
        if self.recipe.loss.anchor and self.recipe.model.adapters:
            losses["anchor"] = self.recipe.loss.anchor * self._drift(features, batch["source"])
        return losses

    def _drift(self, features: list[Tensor], day: Tensor) -> Tensor:
        """The cosine distance from the features, even of a night crop, to the day crop's without adapters."""
        adapters = [module for module in self.network.modules() if isinstance(module, Adapter)]
        for adapter in adapters:
            adapter.active = False
        with torch.no_grad():
            anchors = self.network.get_submodule("encoder")(day)
        for adapter in adapters:
            adapter.active = True
        pairs = zip(features[-len(anchors) :], anchors, strict=True)
        return (
            1 - torch.stack([F.cosine_similarity(own.float(), anchor.float()).mean() for own, anchor in pairs]).mean()
        )
