"""Learning from a few corrected frames, whose labels may be whole masks or a few dabs."""

import logging
import math
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from nightseg.card import Card
from nightseg.data.classes import IGNORE
from nightseg.data.dataset import Dataset
from nightseg.data.label_space import UNLABELLED
from nightseg.evaluation.scoring import score
from nightseg.nn.network import Network
from nightseg.predict.segmenter import Segmenter
from nightseg.training.encoded_crops import features_in
from nightseg.training.methods.base import Setup
from nightseg.training.methods.head_tuning import HeadTuning, imitation_loss
from nightseg.training.new_classes import with_new_classes
from nightseg.training.objective import Batch, Losses
from nightseg.training.optimisers import make_optimiser
from nightseg.training.parents import Parent
from nightseg.training.recipe import Recipe
from nightseg.training.sources import RENDERED_DAY, Source, picture_source

log = logging.getLogger(__name__)

# Each is a share of the time that is left by then.
_CORRECTED_ENCODING, _OTHER_ENCODING = 0.25, 0.2
_CROPS_PER_FRAME, _MOST_CROPS = 8, 96
_FEWEST_TO_HOLD_OUT = 5
# A class is scarce below this share of the marked pixels. A probability below the second figure is not kept up.
_SCARCE_SHARE, _NEGLIGIBLE = 0.01, 1e-4


class Corrections(HeadTuning):
    """Where nothing is marked, the head keeps its own answers.

    Beside it, a `probe` learns in the same way without every third frame, and is scored on those.
    """

    own_keys = ("rehearsal", "footage.dropout")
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
        self._probe_crops: list[int] = []
        self.probe = deepcopy(self.network) if self._held_out else None
        self.chance_loss = None  # a dab is often a confident error, which costs far more than a guess
        self._before: float | None = None

    @classmethod
    def starting_point(cls, recipe: Recipe, model: Parent, datasets: Sequence[Dataset]) -> tuple[Network, Card]:
        return with_new_classes(model, datasets, recipe.class_map)

    def prepare(self, earlier: dict[str, int] | None) -> dict[str, int]:
        setup, rehearsal, self.counts = self.setup, self.recipe.rehearsal, dict(earlier or {})
        pictures = Path(rehearsal.pictures or RENDERED_DAY / "images")
        day = picture_source(pictures, setup.scratch / "day", setup.card.working_size)
        count = min(_CROPS_PER_FRAME * max(self._frames, 3), _MOST_CROPS)
        self.encode("corrected", setup.sources, count, _CORRECTED_ENCODING)
        self.encode("day", [day], rehearsal.crops, _OTHER_ENCODING, batch=1)
        if setup.footage:
            self.encode("footage", [setup.footage], rehearsal.crops, _OTHER_ENCODING, batch=1)
        origins = self.encoded["corrected"].origins
        self._probe_crops = [number for number, origin in enumerate(origins) if origin not in self._held_out]
        if not self._probe_crops:
            self.probe = None
        if self.probe is not None:
            self._before = self._held_out_miou(self.probe)
        return self.counts

    def batch(self, step: int) -> dict[str, Tensor]:
        probed = {} if self.probe is None else self.encoded["corrected"].batch("probe", step, self._probe_crops)
        return super().batch(step) | probed

    def forward(self, batch: Batch) -> Losses:
        losses = self._losses(self.network, batch, "corrected")
        if self.probe is not None:
            losses["probe"] = sum(self._losses(self.probe, batch, "probe").values(), batch["day.wanted"].new_zeros(()))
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

    def _losses(self, network: Network, batch: Batch, name: str) -> Losses:
        settings, labels = self.recipe.rehearsal, batch[f"{name}.labels"]
        logits = network.decode(self.thinned(features_in(batch, name)))[0]
        unmarked = F.adaptive_max_pool2d((labels != UNLABELLED).float(), (logits.shape[2], logits.shape[3])) == 0
        losses = {
            "labels": self._label_weight * self.label_loss(network, [logits], labels),
            "unmarked": settings.unmarked * imitation_loss(logits, batch[f"{name}.wanted"], unmarked),
            "scarce": settings.scarce * fading_loss(logits, batch[f"{name}.wanted"], self._scarce),
            "day": self.rehearsal_loss(network, batch),
        }
        if "footage" in self.encoded:
            logits = network.decode(features_in(batch, "footage"))[0]
            losses["footage"] = settings.unmarked * imitation_loss(logits, batch["footage.wanted"])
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


def fading_loss(logits: Tensor, earlier: Tensor, classes: list[int]) -> Tensor:
    """The squared fall in the log-probability of `classes`, from their `earlier` probabilities.

    Frames without a fence teach that nothing is one. This keeps such a class in the running everywhere.
    """
    earlier = earlier[:, classes].float()
    fall = earlier.clamp_min(_NEGLIGIBLE).log() - logits.float().contiguous().log_softmax(1)[:, classes]
    return (F.relu(fall).square() * (earlier > _NEGLIGIBLE)).sum(1).mean()
