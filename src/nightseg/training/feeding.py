"""Checking and storing a run's frames, and drawing its batches from them."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from nightseg.data.classes import IGNORE
from nightseg.data.dataset import Dataset, Size
from nightseg.data.masks import count_values
from nightseg.data.matching import relabelling
from nightseg.data.survey import survey
from nightseg.errors import NightsegError
from nightseg.inference import ranks
from nightseg.inference.pytorch import TorchSegmenter
from nightseg.model.spec import Card, working_size
from nightseg.training.assembly import fitted_size
from nightseg.training.batches import Sampler
from nightseg.training.frames import FrameStore, store_footage
from nightseg.training.recipe import Recipe
from nightseg.training.views import VIEWS, EncodedFrames, aligned, views

log = logging.getLogger(__name__)

_DAY_SHARE = 0.27


class Feed:
    """Called with a step, it gives that step's named batches."""

    def __init__(self, recipe: Recipe, card: Card, dataset: Dataset, cache: Path, needs_colour: bool) -> None:
        self._recipe, self._card, self._dataset, self._cache = recipe, card, dataset, cache
        self._rank, self._processes = ranks.position()
        store = FrameStore(cache / "source", card.working_size, dataset.load, self._processes > 1)
        pixels = ranks.on_first(lambda: checked_pixels(dataset, needs_colour, store))
        table = None if dataset.classes.names == card.classes else relabelling(dataset.classes.names, card.classes)
        if table is not None and dataset.classifies:
            raise NightsegError(
                f"{dataset.name} must have the model's classes, in its order: {', '.join(card.classes)}."
            )
        totals = pixels.sum(0, dtype=np.int64)
        self.class_pixels = (
            totals if table is None else np.bincount(table[: len(totals)], totals, 256)[: len(card.classes)]
        )
        self.fingerprint = hashlib.sha256(pixels.tobytes()).hexdigest()
        self.source = self._sampler(store, pixels, card.size, 0, table)
        self.target: Sampler | None = None
        self._encoded: list[EncodedFrames] = []

    def add_footage(self, target: Path, teacher: Card | None) -> None:
        """It is kept at the size of the model that will see it first."""
        recipe, card = self._recipe, teacher or self._card
        size = card.size
        if recipe.target_size and recipe.objective == "adversarial":  # the others mix the two in one batch
            size = fitted_size(recipe.target_size, self._dataset, card.stretch)
        store = self._store("target", partial(working_size, size=size, stretch=card.stretch))
        count = ranks.on_first(lambda: store_footage(target, store))
        self.target = self._sampler(store, np.zeros((count, len(card.classes))), size, 1, None)

    def label_footage(self, teacher: TorchSegmenter, seconds: float | None, most: int | None) -> int:
        """Have the teacher label the footage in random order, until time or `most` runs out. Only that is then used."""
        assert self.target is not None
        bare, labelled = self.target, self._store("labelled", self._card.working_size)

        def label() -> np.ndarray:
            pixels = []
            for position, picture in enumerate(bare.pictures("Labelling the footage", seconds, most)):
                _, mask = labelled.put(
                    position, picture, _careful_mask(teacher, picture, self._recipe.footage.threshold)
                )
                pixels.append(count_values(mask)[: len(self._card.classes)])
            return np.array(pixels)

        self.target = self._sampler(labelled, ranks.on_first(label), self._card.size, 1, None)
        return len(self.target.pixels)

    def encode(self, model: TorchSegmenter, seconds: float | None, most: Sequence[int | None]) -> list[EncodedFrames]:
        """From here on, a batch is the features of one day frame and one night frame. `most` limits each kind."""
        assert self.target is not None
        day_seconds, night_seconds = (seconds * _DAY_SHARE, seconds * (1 - _DAY_SHARE)) if seconds else (None, None)
        self._encoded = [
            EncodedFrames(model, self.source, self._cache / "day", 1, day_seconds, most[0]),
            EncodedFrames(model, self.target, self._cache / "night", VIEWS, night_seconds, most[1]),
        ]
        return self._encoded

    def _store(self, name: str, size_for: Callable[[int, int], Size]) -> FrameStore:
        return FrameStore(self._cache / name, size_for, None, self._processes > 1)

    def __call__(self, step: int) -> dict[str, Tensor]:
        if self._encoded:
            return {name: part for frames in self._encoded for name, part in frames(step).items()}
        batch = dict(zip(("source", "labels"), self.source(step), strict=True))
        if self.target:
            batch |= zip(("target", "target_labels"), self.target(step), strict=True)
        return batch

    def _sampler(
        self, store: FrameStore, pixels: np.ndarray, size: Size, stream: int, table: np.ndarray | None
    ) -> Sampler:
        recipe, augment = self._recipe, self._recipe.augment
        crop = size if recipe.crop is None else (min(recipe.crop[0], size[0]), min(recipe.crop[1], size[1]))
        if recipe.objective == "statistics":  # they must describe whole frames, as the model will see them
            crop, augment = size, replace(augment, zoom=(1, 1), rotate=0)
        return Sampler(
            store, pixels, crop, augment, recipe.batch, (recipe.seed, stream), self._rank, self._processes, table
        )


def checked_pixels(dataset: Dataset, needs_colour: bool, store: FrameStore | None = None) -> np.ndarray:
    """Stop on any fault that `check` would list. Otherwise, each frame's pixels of each class."""
    found = survey(dataset, store.put if store else None)
    dataset.raise_faults(found.faults)
    if needs_colour and found.grey_frames:
        raise NightsegError(
            f"{dataset.name} has {found.grey_frames} grey frames, and this model's invariant sees nothing without "
            "colour. Use rgb, W or E."
        )
    for note in found.notes:
        log.warning("%s", note)
    return found.pixels


@torch.inference_mode()
def _careful_mask(teacher: TorchSegmenter, picture: np.ndarray, threshold: float) -> np.ndarray:
    """The teacher's answer, averaged over two views, where it is confident."""
    logits = aligned([teacher.logits(rgb) for rgb in views(teacher, picture, 2)]).mean(0)[0].contiguous().cpu().numpy()
    result = teacher.from_logits(picture, logits)
    return np.where(result.confidence >= threshold, result.mask, IGNORE).astype(np.uint8)
