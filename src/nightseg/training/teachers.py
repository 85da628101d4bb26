"""Larger models that label footage in another model's classes, to teach it or to judge it."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from nightseg.card import read_card
from nightseg.data.label_space import is_catch_all
from nightseg.data.matching import ClassMap, match_classes
from nightseg.errors import NightsegError
from nightseg.locate import locate
from nightseg.nn.encoders import ViTEncoder
from nightseg.runtimes.pytorch import TorchRuntime, to_tensor
from nightseg.terms import is_open
from nightseg.training.parents import Parent
from nightseg.training.tensor_cache import TensorCache

BUNDLED_TEACHER = "accurate"
# Recipes that give a frozen encoder a head from the user's day data, by that encoder's width.
_OWN_TEACHERS = {768: "teacher-base", 1024: "teacher-large"}
# The share of a model's classes that the bundled teacher must know.
_LEAST_KNOWN = 0.75
_KEPT = -1


def choose_teacher(model: Parent, renames: ClassMap, has_day_data: bool) -> str | None:
    """A bundled model's name, or a recipe's. None if nothing larger than the model is at hand."""
    if _bundled_teacher_knows(model, renames) >= _LEAST_KNOWN * len(model.card.classes):
        return BUNDLED_TEACHER
    larger = [recipe for width, recipe in _OWN_TEACHERS.items() if width > _transformer_width(model)]
    return larger[0] if larger and has_day_data else None


def choose_judge(model: Parent, renames: ClassMap) -> str | None:
    return BUNDLED_TEACHER if _bundled_teacher_knows(model, renames) >= 2 else None


def _bundled_teacher_knows(model: Parent, renames: ClassMap) -> int:
    """How many of the model's classes. None count if it is no larger, or if its terms would spoil an open model's."""
    if is_open(model.card) or _transformer_width(model) >= max(_OWN_TEACHERS):
        return 0
    try:
        match = match_classes(read_card(locate(BUNDLED_TEACHER)).classes, model.card.classes, renames)
    except NightsegError:
        return 0
    return int(((match.truth >= 0) & (match.truth < len(match.names))).sum())


def _transformer_width(model: Parent) -> int:
    return max((part.widths[-1] for part in model.network.modules() if isinstance(part, ViTEncoder)), default=0)


class Labeller:
    """`teacher` at work on pictures as they are given, for a model with `classes`. Its answers are kept in `cache`.

    The two class lists meet in the groups of `match`, whose last is whatever only one of them has.
    """

    def __init__(
        self, teacher: Parent, classes: Sequence[str], renames: ClassMap, device: torch.device, cache: Path
    ) -> None:
        self.teacher, self._device, self._folder = teacher, device, cache
        self.match = match = match_classes(teacher.card.classes, classes, renames)
        known = (match.truth < len(match.names)) | np.array(list(map(is_catch_all, classes)))
        self._groups = torch.from_numpy(np.where(known, match.truth, _KEPT))

    def file_for(self, picture: np.ndarray) -> Path:
        """The file of the teacher's `logits`, C×h×w, and its deepest `features`, h×w×C."""
        return self._cache.file_for(picture, partial(self._answer, picture))

    def probabilities(self, picture: np.ndarray) -> Tensor:
        """Of each group, at the resolution of the teacher's logits."""
        own = load_file(self.file_for(picture))["logits"].float().softmax(0)
        merged = own.new_zeros(len(self.match.names) + 1, *own.shape[1:])
        return merged.index_add_(0, torch.from_numpy(self.match.predicted), own)

    def in_classes(self, groups: Tensor, logits: Tensor) -> Tensor:
        """From the teacher's probabilities to those of the model's classes. Its own `logits` decide the rest.

        So a class that the teacher lacks keeps its probability, and a group's classes keep their proportions.
        """
        own, known = logits.softmax(0) + 1e-12, self._groups != _KEPT
        members, own_known = self._groups[known], own[known]
        wanted = groups[members] * own_known / torch.zeros_like(groups).index_add_(0, members, own_known)[members]
        homeless = (1 - wanted.sum(0)).clamp_min(0)
        own[known] = wanted * own_known.sum(0) + homeless * own_known
        return own

    @cached_property
    def _cache(self) -> TensorCache:
        return TensorCache(self._folder, self.teacher.network, self.teacher.card.spec, "logits and features")

    @cached_property
    def _runtime(self) -> TorchRuntime:
        return TorchRuntime(deepcopy(self.teacher.network).to(self._device), self.teacher.card)

    @torch.inference_mode()
    def _answer(self, picture: np.ndarray) -> dict[str, Tensor]:
        network = self._runtime.network
        with self._runtime.autocast():
            features = network.encode(to_tensor(picture, self._device))
            logits = network.decode(features)[0][0]
        return {"logits": logits.half(), "features": features[-1][0].permute(1, 2, 0).bfloat16()}
