"""Distillation: a new network learns the day labels, and what a teacher sees in the footage."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor, nn

from nightseg.card import Card
from nightseg.data.dataset import Dataset
from nightseg.data.label_space import UNLABELLED
from nightseg.errors import NightsegError
from nightseg.nn.encoders import resize
from nightseg.nn.network import Network, Plain
from nightseg.physics.draws import chance
from nightseg.training.frames import FrameStore
from nightseg.training.methods.base import Method, Setup
from nightseg.training.objective import Batch, Losses
from nightseg.training.optimisers import make_optimiser
from nightseg.training.pseudo_labels import PseudoLabels, label_footage
from nightseg.training.recipe import Recipe

_LABELLING_SHARE = 0.4
_FRAMES_FOR_STATISTICS = 16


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
        self._labelled: PseudoLabels | None = None
        self.projection: Projection | None = None
        if self.recipe.distil.features and setup.footage and isinstance(self.network, Plain):
            self.projection = Projection(self.network.encoder.widths[-2:], self._teacher.network.deepest_width)
            self._feature_stride = self.network.encoder.strides[-2:][0]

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
        seconds, most = self.allowance(_LABELLING_SHARE, self.recipe.batch, earlier)
        most = min(most or len(setup.footage), settings.frames or len(setup.footage))
        store = FrameStore(setup.scratch / "labelled", setup.card.working_size)
        self._labelled = labelled = label_footage(
            self._teacher, setup.footage, store, setup.cache, settings, self.projection is not None, (seconds, most)
        )
        self._footage_crops = setup.sampler([labelled.source], 1)
        if self.projection is not None:
            some = range(min(len(labelled.files), _FRAMES_FOR_STATISTICS))
            tokens = torch.cat([labelled.features(index).flatten(0, 1) for index in some]).float()
            self._feature_mean, self._feature_std = tokens.mean(0), tokens.std(0) + 1e-3
        return len(labelled.files)

    def batch(self, step: int) -> dict[str, Tensor]:
        batch = super().batch(step)
        if self._labelled is None:
            return batch
        crops = self._footage_crops.draw(step)
        batch |= zip(("target", "target_labels"), self._footage_crops.stack(crops), strict=True)
        if self.projection is not None:
            rows, columns = (round(side / self._feature_stride) for side in self._footage_crops.crop)
            cut = [crop.of(self._labelled.features(crop.frame).permute(2, 0, 1), (rows, columns)) for crop in crops]
            batch["target_features"] = (torch.stack(cut).movedim(1, -1) - self._feature_mean) / self._feature_std
        return batch

    def forward(self, batch: Batch) -> Losses:
        settings, network, labels = self.recipe.distil, self.network, batch["labels"]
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
        night = self.lighting.of_footage(batch["target"])
        pasted = random_classes(source, batch["labels"], settings.mix, len(self.setup.space.labels))
        gain = (night.mean((2, 3), keepdim=True) + 0.01) / (source.mean((2, 3), keepdim=True) + 0.01)
        night = torch.where(pasted[:, None], (source * gain).clamp(0, 1), night)
        guessed = torch.where(pasted, batch["labels"], batch["target_labels"])
        # One pass, so that batch norm sees day and night together.
        features = network.encode(torch.cat([source, night]))
        levels = network.decode(features)
        losses = {"target": settings.weight * self.label_loss(network, [one[count:] for one in levels], guessed)}
        if self.projection is not None:
            wanted = batch["target_features"].movedim(-1, 1)
            own = self.projection([one[count:] for one in features], wanted.shape[2:])
            kept = 1 - F.adaptive_avg_pool2d(pasted.float(), (wanted.shape[2], wanted.shape[3]))
            distance = 1 - F.cosine_similarity(own.float(), wanted)
            losses["features"] = self.recipe.distil.features * (distance * kept).sum() / kept.sum().clamp_min(1)
        return losses, [one[:count] for one in levels]


class Projection(nn.Module):
    """From the student's deepest features to the teacher's. It is used only in training."""

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(width, outputs, 1) for width in widths)

    def forward(self, features: list[Tensor], size: Sequence[int]) -> Tensor:
        deepest = zip(self.layers, features[-len(self.layers) :], strict=True)
        first, *others = (resize(layer(feature), size) for layer, feature in deepest)
        return sum(others, first)


def random_classes(source: Tensor, labels: Tensor, share: float, count: int) -> Tensor:
    """ClassMix's mask, N×H×W: in a `share` of the crops, the pixels of a random half of the `count` labels."""
    chosen = chance(source, 0.5, planes=count) * chance(source, share)
    return chosen.flatten(1).gather(1, labels.clamp_min(0).flatten(1)).view_as(labels).bool() & (labels != UNLABELLED)


def soft_cross_entropy(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """The thesis's distillation term, without the usual factor T²: its λ of about 1/T² balances the terms instead."""
    return F.cross_entropy(student / temperature, (teacher / temperature).softmax(1))
