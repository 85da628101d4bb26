"""From a recipe, its data and the models that it names, to the network that a run starts with."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from safetensors import SafetensorError

from nightseg.data.dataset import Dataset, Size, evenly_spaced
from nightseg.data.pictures import upright_size
from nightseg.errors import NightsegError
from nightseg.model.build import build, combine, resolve
from nightseg.model.spec import SHORTEST_SIDE, Card, Spec
from nightseg.model.transfer import transfer
from nightseg.nn.fusion import Average
from nightseg.nn.network import Network
from nightseg.nn.representations import Reflectance
from nightseg.training.recipe import Recipe

log = logging.getLogger(__name__)

ADAPTING = ("adversarial", "self-train", "statistics")


@dataclass(frozen=True)
class Parent:
    network: Network
    card: Card
    name: str


@dataclass(frozen=True)
class Parents:
    """The models that a recipe's `init`, `teacher` and `experts` name."""

    init: Parent | None = None
    teacher: Parent | None = None
    experts: Sequence[Parent] = ()


def assemble(recipe: Recipe, dataset: Dataset, parents: Parents) -> tuple[Network, Card]:
    torch.manual_seed(recipe.seed)
    cards = [model.card for model in (parents.init, parents.teacher, *parents.experts) if model]
    # A model carries the terms of everything that it learnt from.
    terms = " ".join(dict.fromkeys(filter(None, (*(card.terms for card in cards), recipe.terms))))
    trained_on = Path(dataset.name).absolute().parts[-2:]
    if parents.experts:
        network, card = _of_experts(recipe, parents.experts)
    elif parents.init and recipe.objective in ADAPTING:
        network, card = parents.init.network, parents.init.card
    else:
        network, card = _fresh(recipe, dataset, parents)
    if network.classifies != dataset.classifies:
        raise NightsegError(f"Only one of the model and {dataset.name} has one class for each whole picture.")
    if network.classifies and recipe.objective in ("adversarial", "self-train"):
        raise NightsegError(f"The {recipe.objective} method is for segmenters. A classifier takes --method statistics.")
    if isinstance(network, Average) and recipe.objective == "self-train":
        raise NightsegError("An average has no head of its own to adapt. Adapt its experts, then average them.")
    return network, replace(card, recipe=recipe.name, trained_on="/".join(trained_on), terms=terms, scores={})


def fitted_size(size: Size, dataset: Dataset, stretch: bool) -> Size:
    """The recipe's size, shrunk to the frames' own area if they are smaller: enlarging adds only work."""
    sizes = []
    for index in evenly_spaced(len(dataset), 15):
        try:
            sizes.append(upright_size(dataset.frames[index].picture))
        except NightsegError:
            continue  # the survey names it
    typical = sorted(sizes, key=lambda one: one[0] * one[1])[len(sizes) // 2] if sizes else size
    shape = size if stretch else typical
    zoom = np.sqrt(min(np.prod(size), np.prod(typical)) / np.prod(shape))
    return max(round(shape[0] * zoom), SHORTEST_SIDE), max(round(shape[1] * zoom), SHORTEST_SIDE)


def _of_experts(recipe: Recipe, experts: Sequence[Parent]) -> tuple[Network, Card]:
    first = experts[0]
    for other in experts[1:]:
        if other.card.classes != first.card.classes:
            raise NightsegError(
                f"Experts must have the same classes, but {first.name} has {', '.join(first.card.classes)} and "
                f"{other.name} has {', '.join(other.card.classes)}."
            )
        if other.card.size != first.card.size:
            log.warning("The experts were trained at different sizes. All will work at %s's.", first.name)
    fusion = "average" if recipe.model.fusion == "concat" else recipe.model.fusion
    spec = Spec(experts=tuple(expert.card.spec for expert in experts), fusion=fusion)
    return combine(fusion, [expert.network for expert in experts], len(first.card.classes)), replace(
        first.card, spec=spec
    )


def _fresh(recipe: Recipe, dataset: Dataset, parents: Parents) -> tuple[Network, Card]:
    classes = parents.teacher.card.class_list if parents.teacher else dataset.classes
    spec, stretch = recipe.model, recipe.stretch or dataset.classifies
    if dataset.classifies and not spec.head.startswith("classifier"):
        spec = replace(spec, head="classifier", detail=None)
    elif not dataset.classifies and spec.head.startswith("classifier") and parents.init:
        spec = replace(spec, head="light", detail="auto")
    spec = resolve(spec)
    network = build(spec, len(classes), fetch=parents.init is None or bool(spec.frozen))
    if parents.init:
        transfer(
            parents.init.network, network, parents.init.card.classes == classes.names, recipe.stem, parents.init.name
        )
    for layer in network.modules():
        if recipe.reflectance and isinstance(layer, Reflectance):
            try:
                layer.load(Path(recipe.reflectance))
            except (OSError, SafetensorError, RuntimeError):
                raise NightsegError(f"{recipe.reflectance} is not a reflectance file from `study dlinv`.") from None
    return network, Card(spec, classes.names, classes.colours, fitted_size(recipe.size, dataset, stretch), stretch)
