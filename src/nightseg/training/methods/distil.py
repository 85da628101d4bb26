"""Distillation: a new network learns the day labels, and what a teacher sees in the footage."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor

from nightseg import ranks
from nightseg.card import Card
from nightseg.data.dataset import Dataset
from nightseg.data.label_space import UNLABELLED
from nightseg.errors import NightsegError
from nightseg.nn.network import Network, Plain
from nightseg.physics.draws import chance
from nightseg.training.feature_matching import Projection, TeacherFeatures, encode_datasets
from nightseg.training.frames import FrameStore
from nightseg.training.methods.base import Method, Setup
from nightseg.training.objective import Batch, Losses
from nightseg.training.optimisers import make_optimiser
from nightseg.training.pseudo_labels import label_footage
from nightseg.training.recipe import Recipe

_LABELLING_SHARE = 0.4


class Distil(Method):
    """On footage, the teacher's pseudo-labels and its features. On the day crops, its softened answers if asked."""

    needs_teacher = takes_footage = True
    own_keys = (
        *("teacher", "distil", "target_size", "augment.camera", "cache.folder"),
        *("footage.weight", "footage.threshold", "footage.mix", "footage.views", "footage.frames"),
    )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.teacher is not None
        card = self.footage_card(self.recipe, setup.card, setup.teacher.card, setup.datasets)
        # A runtime is no module, so the teacher, which never changes, is neither saved nor synchronised.
        self._teacher = setup.runtime(setup.teacher.network, card)
        self._crops = {"source": self.crops}
        self._features: dict[str, TeacherFeatures] = {}
        self.projection: Projection | None = None
        if self.recipe.distil.features and setup.footage and isinstance(self.network, Plain):
            self.projection = Projection(self.network.encoder, self._teacher.network.deepest_width)

    @classmethod
    def check(cls, recipe: Recipe, network: Network) -> None:
        if recipe.distil.features and not isinstance(network, Plain):
            raise NightsegError("distil.features needs a student with one head, not one made of experts.")

    @classmethod
    def footage_card(cls, recipe: Recipe, card: Card, teacher: Card | None, datasets: Sequence[Dataset]) -> Card:
        assert teacher is not None
        return replace(teacher, size=recipe.target_size or teacher.size)

    def prepare(self, earlier: int | None) -> int | None:
        setup, settings = self.setup, self.recipe.footage
        if setup.footage is None:
            return None
        seconds, most = self.setup.allowance(_LABELLING_SHARE, self.recipe.batch, earlier)
        most = min(most or len(setup.footage), settings.frames or len(setup.footage))
        store = FrameStore(setup.scratch / "labelled", setup.card.working_size)
        labelled = label_footage(
            self._teacher, setup.footage, store, setup.cache, settings, self.projection is not None, (seconds, most)
        )
        self._crops["target"] = setup.sampler([labelled.source], 1)
        if self.projection is not None:
            self._features["target"] = TeacherFeatures([labelled.files])
            if size := self.recipe.distil.day_size:
                files = ranks.on_first(lambda: encode_datasets(self._teacher, setup.datasets, size, setup.cache))
                self._features["source"] = TeacherFeatures(files)
            if earlier is None:
                self.projection.to(setup.device).fit(setup.runtime(self.network), self._first_crops())
        return len(labelled.files)

    def batch(self, step: int) -> dict[str, Tensor]:
        batch = {}
        for name, sampler in self._crops.items():
            crops = sampler.draw(step)
            batch[name], batch[f"{name}_labels"] = sampler.stack(crops)
            if self.projection is not None and name in self._features:
                batch[f"{name}_features"] = self._features[name].under(crops, self.projection.size_for(sampler.crop))
        return batch

    def _first_crops(self) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in map(self.batch, Projection.steps_to_fit(self.recipe)):
            yield from ((batch[name], batch[f"{name}_features"]) for name in self._features)

    def forward(self, batch: Batch) -> Losses:
        settings, network, labels = self.recipe.distil, self.network, batch["source_labels"]
        source = self.lighting(batch["source"], labels)
        losses, day = self._with_footage(batch, source) if "target" in batch else ({}, network.logits(source))
        losses["labels"] = settings.hard * self.label_loss(network, day, labels)
        if settings.soft:
            with torch.no_grad():
                taught = self._teacher.network(batch["source"]).float()
            student = network.enlarge(day[0], taught.shape[2:])
            losses["soft"] = settings.soft * soft_cross_entropy(student, taught, settings.temperature)
        return losses

    def optimisers(self) -> list[torch.optim.Optimizer]:
        own = [] if self.projection is None else [make_optimiser(self.projection, self.recipe.optimiser)]
        return [*super().optimisers(), *own]

    def _with_footage(self, batch: Batch, source: Tensor) -> tuple[Losses, list[Tensor]]:
        """The footage's losses, and the day crops' logits."""
        network, settings, count = self.network, self.recipe.footage, len(source)
        labels, weight = batch["source_labels"], self.recipe.distil.features
        night = self.lighting.of_footage(batch["target"])
        pasted = random_classes(source, labels, settings.mix, len(self.setup.space.labels))
        gain = (night.mean((2, 3), keepdim=True) + 0.01) / (source.mean((2, 3), keepdim=True) + 0.01)
        night = torch.where(pasted[:, None], (source * gain).clamp(0, 1), night)
        guessed = torch.where(pasted, labels, batch["target_labels"])
        # One pass, so that batch norm sees day and night together.
        features = network.encode(torch.cat([source, night]))
        levels = network.decode(features)
        losses = {"target": settings.weight * self.label_loss(network, [one[count:] for one in levels], guessed)}
        if self.projection is not None:
            own = [one[count:] for one in features]
            losses["features"] = weight * self.projection(own, batch["target_features"], ~pasted)
            if "source_features" in batch:  # the student may see simulated night where the teacher saw day
                own = [one[:count] for one in features]
                losses["day features"] = weight * self.projection(own, batch["source_features"], labels != UNLABELLED)
        return losses, [one[:count] for one in levels]


def random_classes(source: Tensor, labels: Tensor, share: float, count: int) -> Tensor:
    """ClassMix's mask, N×H×W: in a `share` of the crops, the pixels of a random half of the `count` labels."""
    chosen = chance(source, 0.5, planes=count) * chance(source, share)
    return chosen.flatten(1).gather(1, labels.clamp_min(0).flatten(1)).view_as(labels).bool() & (labels != UNLABELLED)


def soft_cross_entropy(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """The thesis's distillation term, without the usual factor T²: its λ of about 1/T² balances the terms instead."""
    return F.cross_entropy(student / temperature, (teacher / temperature).softmax(1))
