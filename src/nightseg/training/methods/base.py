"""The base class of the training methods, and what each is given."""

import math
import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from nightseg import ranks
from nightseg.card import Card
from nightseg.data.dataset import Dataset, Size
from nightseg.data.label_space import UNLABELLED, LabelSpace
from nightseg.nn.network import Network
from nightseg.runtimes.pytorch import TorchRuntime
from nightseg.training.augment import Lighting
from nightseg.training.batches import Sampler
from nightseg.training.losses import LabelLoss
from nightseg.training.objective import Objective
from nightseg.training.optimisers import make_optimiser
from nightseg.training.parents import Parent
from nightseg.training.recipe import Augment, Recipe
from nightseg.training.sources import Source
from nightseg.training.teachers import Labeller


@dataclass(frozen=True)
class Setup:
    """`scratch` is emptied whenever the run stops. `cache` outlasts a stop, for results that are slow to compute."""

    recipe: Recipe
    network: Network
    card: Card
    space: LabelSpace
    scratch: Path
    cache: Path
    datasets: Sequence[Dataset] = ()
    sources: Sequence[Source] = ()
    footage: Source | None = None
    teacher: Parent | None = None
    # When the minutes began, on the monotonic clock.
    started: float = field(default_factory=time.monotonic)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @cached_property
    def labeller(self) -> Labeller | None:
        """The teacher, answering in this run's classes."""
        return self.labeller_of(self.teacher) if self.teacher else None

    def labeller_of(self, model: Parent) -> Labeller:
        return Labeller(model, self.card.classes, self.recipe.class_map, self.device, self.cache)

    def allowance(
        self, share: float, draws: int, earlier: int | None, of_rest: bool = False
    ) -> tuple[float | None, int | None]:
        """Seconds and frames for preparing: `share` of the minutes, or no more frames than the steps will draw.

        `earlier` is the count that a resumed run had. With `of_rest`, the share is of the time that is left.
        """
        if earlier is not None:
            return None, earlier
        if self.recipe.minutes:
            spent = time.monotonic() - self.started if of_rest else 0
            return max(60 * self.recipe.minutes - spent, 1e-3) * share, None
        return None, self.recipe.steps and self.recipe.steps * draws

    def runtime(self, network: Network, card: Card | None = None) -> TorchRuntime:
        """A copy of a network that is ready to segment."""
        return TorchRuntime(deepcopy(network).to(self.device), card or self.card)

    def sampler(
        self, sources: Sequence[Source], stream: int, size: Size | None = None, augment: Augment | None = None
    ) -> Sampler:
        """The recipe's crops of frames that are stored at `size`. Each `stream` has its own random numbers."""
        recipe, size = self.recipe, size or self.card.size
        crop = size if recipe.crop is None else (min(recipe.crop[0], size[0]), min(recipe.crop[1], size[1]))
        seed = recipe.seed, stream
        return Sampler(sources, crop, augment or recipe.augment, recipe.batch, seed, ranks.rank(), ranks.world_size())

    def label_pixels(self) -> np.ndarray:
        """How many pixels each label has, with the sources weighed as they are drawn."""
        totals = np.zeros(len(self.space.labels))
        frames = sum(map(len, self.sources)) / max(sum(source.weight for source in self.sources), 1e-9)
        for source in self.sources:
            assert source.table is not None
            numbers, pixels = source.table[: source.pixels.shape[1]], source.pixels.mean(0) * source.weight * frames
            np.add.at(totals, numbers[numbers != UNLABELLED], pixels[numbers != UNLABELLED])
        return totals


class Method(Objective):
    """A way to train. A run calls `prepare`, then `batch` and `forward` for each step, then `summarise`.

    Only `forward` must be written: it turns a batch into named losses. The default batch has the crops as `source`,
    N×3×H×W RGB in [0, 1], and their `labels`. `self.lighting` augments them, and `self.label_loss` scores logits.
    """

    # It changes a finished model, whose parts and classes stay.
    adapts: ClassVar[bool] = False
    # What it cannot run without, and whether it accepts `--target` at all.
    needs_model: ClassVar[bool] = False
    needs_teacher: ClassVar[bool] = False
    takes_footage: ClassVar[bool] = False
    needs_footage: ClassVar[bool] = False
    # Its labels are corrections: they may mark little, and a marked pixel is of no class that their list lacks.
    labels_are_partial: ClassVar[bool] = False
    # Recipe keys and sections that only some methods read, and common ones that this method does not.
    own_keys: ClassVar[tuple[str, ...]] = ()
    ignored_keys: ClassVar[tuple[str, ...]] = ()
    # The share of a budget in minutes past which a run warns that getting ready left it little time.
    expected_setup_share: ClassVar[float] = 0.5

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.recipe)
        self.setup, self.network = setup, setup.network
        self.lighting = Lighting(setup.recipe.augment, setup.space.names)
        self.label_loss = LabelLoss(setup.recipe.loss, setup.space, setup.label_pixels())
        self.crops = setup.sampler(setup.sources, 0)
        self.chance_loss = math.log(len(setup.card.classes)) + setup.recipe.loss.dice
        # Why the starting model is kept, if it is.
        self.rejected: str | None = None
        # What `summarise` adds to the run's metrics.
        self.findings: dict[str, Any] = {}

    @classmethod
    def keys_read(cls) -> set[str]:
        """Its `own_keys`, and those of the harm check, which every method that needs footage gets."""
        return {*cls.own_keys, *(("footage.guard", "footage.judge", "cache.folder") if cls.needs_footage else ())}

    @classmethod
    def check(cls, recipe: Recipe, network: Network) -> None:
        """Refuse a network that the method cannot train, before any data is read."""

    @classmethod
    def starting_point(cls, recipe: Recipe, model: Parent, datasets: Sequence[Dataset]) -> tuple[Network, Card]:
        """What a method that `adapts` begins with."""
        return model.network, model.card

    @classmethod
    def footage_card(cls, recipe: Recipe, card: Card, teacher: Card | None, datasets: Sequence[Dataset]) -> Card:
        """The card whose working size the footage is stored at."""
        return card

    def prepare(self, earlier: Any) -> Any:
        """Do what comes before the first step. A resumed run passes back what this returned at first."""
        return None

    def batch(self, step: int) -> dict[str, Tensor]:
        return dict(zip(("source", "labels"), self.crops(step), strict=True))

    def summarise(self) -> None:
        """After the last step, fill `findings`."""

    @property
    def final_network(self) -> Network:
        """The network that the run delivers."""
        return self.network

    def optimisers(self) -> list[torch.optim.Optimizer]:
        return [make_optimiser(self.network, self.recipe.optimiser)]

    def after_step(self, share: float) -> None:
        for layer in self.network.scale_layers():
            layer.clamp_scale_()
