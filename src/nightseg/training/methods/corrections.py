"""Learning from a few corrected frames, whose labels may be whole masks or a few dabs."""

import logging
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from nightseg import ranks
from nightseg.card import Card
from nightseg.data.classes import IGNORE
from nightseg.data.dataset import Dataset
from nightseg.data.label_space import UNLABELLED
from nightseg.evaluation.scoring import score
from nightseg.nn.network import Network
from nightseg.predict.segmenter import Segmenter
from nightseg.training.encoded_crops import EncodedCrops, features_in
from nightseg.training.imitation import fading_loss, imitation_loss
from nightseg.training.methods.base import Setup
from nightseg.training.methods.fine_tuning import HeadTuning
from nightseg.training.new_classes import with_new_classes
from nightseg.training.objective import Batch, Losses
from nightseg.training.optimisers import make_optimiser
from nightseg.training.parents import Parent
from nightseg.training.recipe import Recipe
from nightseg.training.sources import RENDERED_DAY, Source, in_time, picture_source

log = logging.getLogger(__name__)

# Of the time that is left, for each kind of frame.
_ENCODING_SHARE = 0.22
_CROPS_PER_FRAME, _MOST_CROPS = 8, 96
_FEWEST_TO_HOLD_OUT = 5
# An encoder with more weights than this gets fewer crops, to hold the time down.
_QUICK_ENCODER = 45e6
# A class is scarce below this share of the marked pixels.
_SCARCE_SHARE = 0.01


class Corrections(HeadTuning):
    """Where nothing is marked, the head keeps its own answers.

    Beside it, a `probe` learns in the same way without every third frame, and is scored on those.
    """

    own_keys = ("rehearsal", "footage.dropout")
    ignored_keys = ("optimiser.encoder_factor", "loss.auxiliary", "augment.night", "augment.glare")
    labels_are_partial = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        marked = [
            (number, int(index))
            for number, source in enumerate(setup.sources)
            for index in np.flatnonzero(source.pixels.sum(1))
        ]
        self._frames = len(marked)
        self._held_out = marked[1::3] if len(marked) >= _FEWEST_TO_HOLD_OUT else []
        shares = setup.space.shares(setup.label_pixels())[: len(setup.card.classes)]
        self._scarce = np.flatnonzero(shares < _SCARCE_SHARE).tolist()
        # Dabs lie on errors alone. At the weight of whole masks they would pull every border their way.
        self._label_weight = math.sqrt(_marked_share(setup.sources))
        self._encoded: dict[str, EncodedCrops] = {}
        self._probe_crops: list[int] = []
        self.probe = deepcopy(self.network) if self._held_out else None
        self.chance_loss = None  # a dab is often a confident error, which costs far more than a guess
        self._before: float | None = None

    @classmethod
    def starting_point(cls, recipe: Recipe, model: Parent, datasets: Sequence[Dataset]) -> tuple[Network, Card]:
        return with_new_classes(model, datasets, recipe.class_map)

    def prepare(self, earlier: dict[str, int] | None) -> dict[str, int]:
        setup, rehearsal = self.setup, self.recipe.rehearsal
        pictures = Path(rehearsal.pictures or RENDERED_DAY / "images")
        day = picture_source(pictures, setup.scratch / "day", setup.card.working_size)
        count = min(_CROPS_PER_FRAME * max(self._frames, 3), _MOST_CROPS)
        self._encode("corrected", setup.sources, count, self.recipe.batch, earlier)
        self._encode("day", [day], rehearsal.crops, 1, earlier)
        if setup.footage:
            self._encode("footage", [setup.footage], rehearsal.crops, 1, earlier)
        origins = self._encoded["corrected"].origins
        self._probe_crops = [number for number, origin in enumerate(origins) if origin not in self._held_out]
        if not self._probe_crops:
            self.probe = None
        if self.probe is not None:
            self._before = self._held_out_miou(self.probe)
        return {name: len(crops.origins) for name, crops in self._encoded.items()}

    def batch(self, step: int) -> dict[str, Tensor]:
        probed = {} if self.probe is None else self._encoded["corrected"].batch("probe", step, self._probe_crops)
        parts = (crops.batch(name, step) for name, crops in self._encoded.items())
        return {key: tensor for part in (*parts, probed) for key, tensor in part.items()}

    def forward(self, batch: Batch) -> Losses:
        losses = self._losses(self.network, batch, "corrected")
        if self.probe is not None:
            losses["probe"] = sum(self._losses(self.probe, batch, "probe").values(), batch["day.own"].new_zeros(()))
        return losses

    def optimisers(self) -> list[Any]:
        return [make_optimiser(one, self.recipe.optimiser) for one in (self.network, self.probe) if one is not None]

    def summarise(self) -> None:
        before, after, count = self._before, None, 0
        if self.probe is None:
            summary = (
                f"{self._frames} corrected frame{'s are' if self._frames > 1 else ' is'} too few to tell the gain. "
                f"With {_FEWEST_TO_HOLD_OUT} or more, some are held out to measure it."
            )
        else:
            after, count = self._held_out_miou(self.probe), len(self._held_out)
            summary = (
                f"Taught without {count} of the {self._frames} frames, the model's mIoU on their marked pixels went "
                f"from {before:.1f} to {after:.1f}. The model that you get has learnt from all {self._frames}."
            )
        log.info("%s", summary)
        self.findings["held_out"] = {"frames": count, "before": before, "after": after, "summary": summary}

    def _encode(
        self, name: str, sources: Sequence[Source], count: int, batch: int, earlier: dict[str, int] | None
    ) -> None:
        """Encode `count` crops as far as the budget allows, or as many as a resumed run had."""
        setup = self.setup
        weights = sum(parameter.numel() for parameter in self.network.parameters())
        count = math.ceil(count * min(math.sqrt(_QUICK_ENCODER / weights), 1))
        sampler = replace(setup.sampler(sources, 3 + len(self._encoded)), batch=batch)
        draws = batch * ranks.world_size()
        seconds, most = setup.allowance(_ENCODING_SHARE, draws, earlier[name] if earlier else None, of_rest=True)
        folder, label = setup.scratch / f"{name}-crops", f"Encoding the {name} frames"
        numbers = in_time(range(min(count, most or count)), label, seconds)
        self._encoded[name] = EncodedCrops(setup.runtime(self.network), sampler, folder, numbers)

    def _losses(self, network: Network, batch: Batch, name: str) -> Losses:
        settings, labels = self.recipe.rehearsal, batch[f"{name}.labels"]
        logits = network.decode(self.with_dropout(features_in(batch, name)))[0]
        unmarked = F.adaptive_max_pool2d((labels != UNLABELLED).float(), (logits.shape[2], logits.shape[3])) == 0
        losses = {
            "labels": self._label_weight * self.label_loss(network, [logits], labels),
            "unmarked": settings.unmarked * imitation_loss(logits, batch[f"{name}.own"], unmarked),
            "scarce": settings.scarce * fading_loss(logits, batch[f"{name}.own"], self._scarce),
            "day": settings.weight * imitation_loss(network.decode(features_in(batch, "day"))[0], batch["day.own"]),
        }
        if "footage" in self._encoded:
            logits = network.decode(features_in(batch, "footage"))[0]
            losses["footage"] = settings.unmarked * imitation_loss(logits, batch["footage.own"])
        return losses

    def _held_out_miou(self, network: Network) -> float:
        model, scores = Segmenter(self.setup.runtime(network), self.recipe.name), []
        for number, dataset in enumerate(self.setup.datasets):
            if indices := [index for source, index in self._held_out if source == number]:
                scores += [score(model, dataset, self.recipe.class_map, indices).score.miou] * len(indices)
        return float(np.mean(scores))


def _marked_share(sources: Sequence[Source]) -> float:
    """The mean share of a frame's pixels that is marked, over the frames that have any."""
    masks = (source.store[index][1] for source in sources for index in range(len(source)))
    return float(np.mean([share for mask in masks if (share := (mask != IGNORE).mean())] or [1]))
