"""From a recipe, its data and the models that it names, to the network that a run starts with."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from msgspec.structs import replace
from safetensors import SafetensorError

from nightseg.card import Card, Spec
from nightseg.data.dataset import Dataset
from nightseg.data.label_space import join_classes
from nightseg.errors import NightsegError
from nightseg.model.build import build, combine, encoder_terms, refuse_unsupported, resolve
from nightseg.model.transfer import transfer
from nightseg.nn.network import Network
from nightseg.nn.representations import Reflectance
from nightseg.training.frames import fitted_size
from nightseg.training.methods import METHODS
from nightseg.training.parents import Parent, Parents
from nightseg.training.recipe import Recipe
from nightseg.training.sources import RENDERED_DAY

log = logging.getLogger(__name__)


def assemble(recipe: Recipe, datasets: Sequence[Dataset], parents: Parents) -> tuple[Network, Card]:
    torch.manual_seed(recipe.seed)
    method = METHODS[recipe.objective]
    if parents.experts:
        network, card = _of_experts(recipe, parents.experts)
    elif parents.init and method.adapts:
        network, card = method.starting_point(recipe, parents.init, datasets)
    else:
        network, card = _fresh(recipe, datasets, parents)
    for dataset in datasets:
        if network.classifies != dataset.classifies:
            raise NightsegError(f"Only one of the model and {dataset.name} has one class for each whole picture.")
    method.check(recipe, network)
    names = [card.trained_on] if parents.init and method.adapts and card.trained_on else []
    names += [short_name(one) for one in datasets if one.name != str(RENDERED_DAY)]
    trained_on = ", ".join(dict.fromkeys(name for joined in names for name in joined.split(", ")))
    return network, replace(
        card, recipe=recipe.name, trained_on=trained_on, terms=_terms(recipe, card.spec, parents), scores={}
    )


def short_name(dataset: Dataset) -> str:
    """The last two parts of its path, as text even if the folder's name is not UTF-8."""
    return os.fsencode("/".join(Path(dataset.name).absolute().parts[-2:])).decode(errors="replace")


def _terms(recipe: Recipe, spec: Spec, parents: Parents) -> str:
    """A model carries the terms of everything that it learnt from. Each line stands once."""
    texts = [*(parent.card.terms for parent in parents.all().values()), recipe.terms]
    texts += [] if spec.experts else encoder_terms(spec)
    return "\n".join(dict.fromkeys(line for text in texts for line in text.splitlines() if line))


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


def _fresh(recipe: Recipe, datasets: Sequence[Dataset], parents: Parents) -> tuple[Network, Card]:
    classes = parents.teacher.card.class_list if parents.teacher else join_classes(datasets, recipe.class_map)
    dataset = datasets[0]
    spec, stretch = recipe.model, recipe.stretch or dataset.classifies
    if dataset.classifies and not spec.head.startswith("classifier"):
        spec = replace(spec, head="classifier", detail=None)
    elif not dataset.classifies and spec.head.startswith("classifier") and parents.init:
        spec = replace(spec, head="light", detail="auto")
    spec = resolve(spec)
    if recipe.format > 1 and not (parents.init and parents.init.card.spec.encoder == spec.encoder):
        refuse_unsupported(spec)
    network = build(spec, len(classes), fetch=parents.init is None or bool(spec.frozen))
    if parents.init:
        transfer(
            parents.init.network, network, parents.init.card.classes, classes.names, recipe.stem, parents.init.name
        )
    for layer in network.modules():
        if recipe.reflectance and isinstance(layer, Reflectance):
            try:
                layer.load(Path(recipe.reflectance))
            except (OSError, SafetensorError, RuntimeError):
                raise NightsegError(f"{recipe.reflectance} is not a reflectance file from `study dlinv`.") from None
    return network, Card(spec, classes.names, classes.colours, fitted_size(recipe.size, datasets, stretch), stretch)
