"""Adapting from a larger teacher: the head learns its class probabilities on a few varied frames of the footage."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from nightseg import ranks
from nightseg.card import Card
from nightseg.data.dataset import Dataset
from nightseg.training.batches import Crop
from nightseg.training.encoded_crops import features_in
from nightseg.training.frame_order import checked_frames, varied_first
from nightseg.training.frames import FrameStore
from nightseg.training.methods.head_tuning import HeadTuning, imitation_loss
from nightseg.training.objective import Batch, Losses
from nightseg.training.recipe import Recipe
from nightseg.training.sources import Source, in_time

log = logging.getLogger(__name__)

# Each is a share of the time that is left by then.
_LABELLING, _NIGHT_ENCODING, _DAY_ENCODING = 0.55, 0.35, 0.2
_CROPS_PER_FRAME = 3
_ENOUGH_FRAMES = 24


class FromTeacher(HeadTuning):
    needs_teacher = needs_footage = True
    own_keys = (
        *("teacher", "target_size", "cache.folder", "augment.camera", "rehearsal.weight", "rehearsal.crops"),
        *("footage.weight", "footage.frames", "footage.dropout", "footage.temperature", "footage.area"),
        *("footage.guard", "footage.judge"),
    )
    ignored_keys = (*HeadTuning.ignored_keys, "loss.dice", "loss.points", "loss.boundary")

    @classmethod
    def footage_card(cls, recipe: Recipe, card: Card, teacher: Card | None, datasets: Sequence[Dataset]) -> Card:
        assert teacher is not None
        return replace(teacher, size=recipe.target_size or teacher.size, stretch=False)

    def prepare(self, earlier: dict[str, int] | None) -> dict[str, int]:
        setup, recipe, self.counts = self.setup, self.recipe, dict(earlier or {})
        store = FrameStore(setup.scratch / "labelled", setup.card.working_size)
        chosen, pixels = ranks.on_first(lambda: self._label(store))
        self.counts["labelled"] = len(chosen)
        labeller, footage = setup.labeller, setup.footage
        assert labeller is not None and footage is not None

        def targets(crop: Crop, logits: Tensor) -> Tensor:
            groups = labeller.probabilities(footage.store[chosen[crop.frame]][0])
            wanted = labeller.in_classes(crop.of(groups, (logits.shape[1], logits.shape[2])), logits)
            return (wanted.clamp_min(1e-12).log() / recipe.footage.temperature).softmax(0)

        count, light = _CROPS_PER_FRAME * len(chosen), self.lighting.of_footage
        self.encode("night", [Source(store, pixels)], count, _NIGHT_ENCODING, targets, light)
        self.encode("day", setup.sources, recipe.rehearsal.crops, _DAY_ENCODING, batch=1)
        log.info("%s labelled %d frames of the footage.", labeller.teacher.name, len(chosen))
        return self.counts

    def forward(self, batch: Batch) -> Losses:
        settings, wanted = self.recipe.footage, batch["night.wanted"]
        logits = self.network.decode(self.thinned(features_in(batch, "night")))[0]
        return {
            "target": settings.weight * imitation_loss(logits, wanted, balance=self.recipe.loss.class_balance),
            "area": settings.area * area_loss(logits, wanted),
            "day": self.rehearsal_loss(self.network, batch),
        }

    def _label(self, store: FrameStore) -> tuple[list[int], np.ndarray]:
        """Fill `store`. Return the frames' numbers, and their pixels of each class, for aiming crops at rare ones."""
        footage, labeller = self.setup.footage, self.setup.labeller
        assert labeller is not None and footage is not None
        # The harm check's frames stay unseen, if there are enough others.
        unseen = checked_frames(footage) if self.recipe.footage.guard and len(footage) >= _ENOUGH_FRAMES else []
        among = [index for index in range(len(footage)) if index not in unseen]
        seconds, most = self.setup.allowance(_LABELLING, 1, self.counts.get("labelled"), of_rest=True)
        order = varied_first(footage, among, min(most or len(among), self.recipe.footage.frames or len(among)))
        chosen: list[int] = []
        pixels = []
        for index in in_time(order, "Labelling the footage", seconds):
            picture = footage.store[index][0]
            groups = labeller.probabilities(picture)
            mask = store.put(len(chosen), picture, groups.argmax(0).byte().numpy())[1]
            chosen.append(index)
            pixels.append(np.bincount(mask.ravel(), minlength=len(groups)))
        return chosen, np.array(pixels)


def area_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """The squared Hellinger distance between the classes' areas and those wanted, crop by crop.

    It keeps a common class from spreading over whatever is too dark to tell.
    """
    own, target = (one.mean((2, 3)).add(1e-4).sqrt() for one in (logits.float().softmax(1), wanted.float()))
    return torch.square(own - target).sum(1).mean()
