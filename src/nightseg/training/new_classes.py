"""Giving a trained model the classes that its corrections have and it lacks."""

import logging
from collections.abc import Sequence

import torch
from msgspec.structs import replace
from torch import nn

from nightseg.card import Card
from nightseg.data.classes import Classes
from nightseg.data.dataset import Dataset
from nightseg.data.label_space import lacking_classes
from nightseg.data.matching import ClassMap
from nightseg.errors import NightsegError
from nightseg.nn.network import Network, Plain
from nightseg.training.parents import Parent

log = logging.getLogger(__name__)

_MOST_CLASSES = 255


def with_new_classes(model: Parent, datasets: Sequence[Dataset], renames: ClassMap) -> tuple[Network, Card]:
    """They come after the model's own, and start as classes that it never answers."""
    network, card = model.network, model.card
    if not (new := lacking_classes(card.class_list, datasets, renames)):
        return network, card
    if not isinstance(network, Plain):
        raise NightsegError(f"{model.name} is made of experts, so it cannot gain classes. Teach each expert instead.")
    if len(card.classes) + len(new) > _MOST_CLASSES:
        raise NightsegError(f"A mask holds at most {_MOST_CLASSES} classes, and these labels would add {len(new)}.")
    for name, layer in network.head.named_modules():
        if isinstance(layer, nn.Conv2d) and "classify" in name.split("."):
            _widen(layer, len(new))
    log.info("The model gains the classes %s.", ", ".join(new))
    names = (*card.classes, *new)
    taken = set(card.colours)
    offered = (*filter(None, new.values()), *Classes.named([str(n) for n in range(_MOST_CLASSES)]).colours)
    free = [colour for colour in dict.fromkeys(offered) if colour not in taken]
    colours = (*card.colours, *free[: len(new)])
    return network, replace(card, classes=names, colours=colours)


@torch.no_grad()
def _widen(layer: nn.Conv2d, count: int) -> None:
    """Each new class gets the mean of the others' weights, so its logit is their mean, which never wins."""
    for name, old in list(layer.named_parameters()):
        setattr(layer, name, nn.Parameter(torch.cat([old, old.mean(0, keepdim=True).expand(count, *old.shape[1:])])))
    layer.out_channels += count
