"""Adapting from a larger teacher: the model learns its probabilities and features on a few varied night frames."""

import logging
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace as with_fields
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from safetensors.torch import load_file, save_file
from torch import Tensor

from nightseg import ranks
from nightseg.card import Card
from nightseg.data.dataset import Dataset
from nightseg.model.build import build
from nightseg.nn.encoders import ViTEncoder, resize
from nightseg.nn.network import Network, Plain
from nightseg.runtimes.pytorch import to_tensor
from nightseg.training.augment import jitter
from nightseg.training.feature_matching import Projection, TeacherFeatures
from nightseg.training.frame_order import checked_frames, varied_first
from nightseg.training.frames import FrameStore
from nightseg.training.imitation import area_loss, imitation_loss
from nightseg.training.methods.base import Setup
from nightseg.training.methods.fine_tuning import FineTuning
from nightseg.training.objective import Batch, Losses
from nightseg.training.optimisers import make_optimiser
from nightseg.training.parents import Parent
from nightseg.training.recipe import Recipe
from nightseg.training.sources import Source, in_time

log = logging.getLogger(__name__)

_LABELLING_SHARE = 0.5
_ADAPTER_RANK = 16
_TARGET_STRIDE = 4
# With this many frames, those of the harm check are left out of training.
_ENOUGH_FRAMES = 24


class FromTeacher(FineTuning):
    """The encoder learns too. The result lies between the starting weights and the trained ones (WiSE-FT).

    The trained ones have lost some of the classes that the footage hardly shows, and the blend gets them back.
    """

    needs_teacher = needs_footage = True
    own_keys = (
        *("teacher", "target_size", "augment.camera", "distil.features", "rehearsal.weight"),
        *("footage.weight", "footage.frames", "footage.temperature", "footage.area", "footage.blend"),
    )
    ignored_keys = ("loss.dice", "loss.points", "loss.boundary", "loss.auxiliary", "augment.night")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.teacher is not None
        self._start = setup.runtime(self.network)
        self._start_weights = {
            name: weight.detach().clone() for name, weight in self.network.named_parameters() if weight.requires_grad
        }
        self._day = with_fields(self.crops, batch=1)
        self.projection: Projection | None = None
        if self.recipe.distil.features and isinstance(self.network, Plain):
            self.projection = Projection(self.network.encoder, setup.teacher.network.deepest_width)

    @classmethod
    def starting_point(cls, recipe: Recipe, model: Parent, datasets: Sequence[Dataset]) -> tuple[Network, Card]:
        """A frozen transformer gets LoRA adapters, which start at zero and cost nothing once merged."""
        spec = model.card.spec
        frozen = any(isinstance(part, ViTEncoder) and part.frozen for part in model.network.modules())
        if not frozen or spec.adapters or spec.experts or spec.beside:
            return model.network, model.card
        card = replace(model.card, spec=replace(spec, adapters=_ADAPTER_RANK))
        network = build(card.spec, len(card.classes), fetch={one.repository for one in card.borrowed.values()})
        network.load_state_dict(model.network.state_dict(), strict=False)
        return network, card

    @classmethod
    def footage_card(cls, recipe: Recipe, card: Card, teacher: Card | None, datasets: Sequence[Dataset]) -> Card:
        assert teacher is not None
        return replace(teacher, size=recipe.target_size or teacher.size, stretch=False)

    def prepare(self, earlier: int | None) -> int:
        setup = self.setup
        store = FrameStore(setup.scratch / "labelled", setup.card.working_size)
        files, pixels = ranks.on_first(lambda: self._label(store, earlier))
        self._night = setup.sampler([Source(store, pixels)], 1)
        if self.projection is not None:
            self._features = TeacherFeatures([files])
            if earlier is None:
                self.projection.to(setup.device).fit(self._start, self._first_crops())
        log.info("%s labelled %d frames of the footage.", self.recipe.teacher, len(files))
        return len(files)

    def batch(self, step: int) -> dict[str, Tensor]:
        crops, (height, width) = self._night.draw(step), self._night.crop
        size = height // _TARGET_STRIDE, width // _TARGET_STRIDE
        wanted = [crop.of(load_file(self._wanted_file(crop.frame))["wanted"], size) for crop in crops]
        batch = {"source": self._day(step)[0], "target": self._night.stack(crops)[0], "wanted": torch.stack(wanted)}
        if self.projection is not None:
            batch["features"] = self._features.under(crops, self.projection.size_for(self._night.crop))
        return batch

    def forward(self, batch: Batch) -> Losses:
        recipe, network, wanted = self.recipe, self.network, batch["wanted"]
        with torch.autocast(wanted.device.type, enabled=False):
            day = jitter(batch["source"], recipe.augment)
        with torch.no_grad():
            kept = self._start.network.logits(day)[0].float().softmax(1)
        features = network.encode(torch.cat([self.lighting.of_footage(batch["target"]), day]))
        logits = network.decode(features)[0]
        night = resize(logits[:-1].float(), wanted.shape[2:], network.align_corners)
        losses = {
            "target": recipe.footage.weight * imitation_loss(night, wanted, balance=recipe.loss.class_balance),
            "area": recipe.footage.area * area_loss(night, wanted),
            "day": recipe.rehearsal.weight * imitation_loss(logits[-1:], kept),
        }
        if self.projection is not None:
            distance = self.projection([one[:-1] for one in features], batch["features"], torch.ones_like(night[:, 0]))
            losses["features"] = recipe.distil.features * distance
        return losses

    def optimisers(self) -> list[torch.optim.Optimizer]:
        return [make_optimiser(one, self.recipe.optimiser) for one in (self.network, self.projection) if one]

    @property
    def final_network(self) -> Network:
        blended = deepcopy(self.network)
        with torch.no_grad():
            for name, start in self._start_weights.items():
                blended.get_parameter(name).lerp_(start, 1 - self.recipe.footage.blend)
        return blended

    def _label(self, store: FrameStore, earlier: int | None) -> tuple[list[Path], np.ndarray]:
        """Fill `store`. Return the teacher's files, and each frame's pixels of each class, to aim crops by."""
        footage, labeller, settings = self.setup.footage, self.setup.labeller, self.recipe.footage
        assert labeller is not None and footage is not None
        unseen = checked_frames(footage) if settings.guard and len(footage) >= _ENOUGH_FRAMES else []
        among = [index for index in range(len(footage)) if index not in unseen]
        seconds, most = self.setup.allowance(_LABELLING_SHARE, 1, earlier, of_rest=True)
        order = varied_first(footage, among, min(most or len(among), settings.frames or len(among)))
        files, pixels = [], []
        for number, index in enumerate(in_time(order, "Labelling the footage", seconds)):
            picture = footage.store[index][0]
            groups = labeller.probabilities(picture)
            wanted = labeller.in_classes(groups, resize(self._start_logits(picture), groups.shape[1:])[0])
            wanted = (wanted.clamp_min(1e-12).log() / settings.temperature).softmax(0)
            save_file({"wanted": wanted.half().contiguous()}, self._wanted_file(number))
            mask = store.put(number, picture, wanted.argmax(0).byte().numpy())[1]
            files.append(labeller.file_for(picture))
            pixels.append(np.bincount(mask.ravel(), minlength=len(wanted)))
        return files, np.array(pixels)

    @torch.no_grad()
    def _start_logits(self, picture: np.ndarray) -> Tensor:
        start = self._start
        with start.autocast():
            rgb = to_tensor(picture, start.device, start.card.working_size(len(picture), picture.shape[1]))
            return start.network.logits(rgb)[0].float().cpu()

    def _wanted_file(self, number: int) -> Path:
        return self.setup.scratch / f"wanted-{number}.safetensors"

    def _first_crops(self) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in map(self.batch, Projection.steps_to_fit(self.recipe)):
            yield batch["target"], batch["features"]
