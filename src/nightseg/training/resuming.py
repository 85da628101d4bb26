"""Checks that a resumed run is the run that was stopped."""

import hashlib
import logging
from typing import Any

import numpy as np
import torch

from nightseg.card import Card, read_card
from nightseg.errors import NightsegError
from nightseg.training.folder import RunFolder
from nightseg.training.methods import Setup
from nightseg.training.recipe import Recipe
from nightseg.training.recipes import recipes
from nightseg.training.settings import BUDGETS, dotted

log = logging.getLogger(__name__)

_MAY_CHANGE = ("name", "about", *BUDGETS, "checkpoint_seconds", "cache.folder")
# Two versions of a decoder may differ by this many levels.
_TOLERANCE = 2


def is_finished(folder: RunFolder, stored: Recipe, recipe: Recipe) -> bool:
    """Whether the run has ended, and has no state to go on from. Its model is then never trained over."""
    if not folder.lost_its_state:
        return False
    before, named = dotted(stored), ("name", "about", "init", "teacher", "experts")
    changed = any(value not in (before[key], "auto") for key, value in dotted(recipe).items() if key not in named)
    if changed or folder.read_metrics() is None:
        raise NightsegError(
            f"{folder.path} has a model but no resume.pt, so it cannot go on. Start a new run from it with --init."
        )
    log.info("%s has already finished.", folder.path)
    return True


def refuse_changed_recipe(stored: Recipe, recipe: Recipe, folder: RunFolder) -> None:
    before, now = dotted(stored), dotted(recipe)
    changed = [key for key in before if key not in _MAY_CHANGE and before[key] != now[key]]
    if stored.name != recipe.name and {stored.name, recipe.name} <= recipes().keys():
        changed = ["recipe"]
    if changed:
        raise NightsegError(
            f"{folder.path} was started with another {' and '.join(changed)}. Resume it as it was, or start a new run "
            "from its model with --init."
        )


def fingerprint(setup: Setup) -> dict[str, Any]:
    """What a run stores of its data, which may then move or be renamed."""
    footage = setup.footage
    return {
        "classes": [list(dataset.classes.names) for dataset in setup.datasets],
        "labels": [hashlib.sha256(source.pixels.tobytes()).hexdigest() for source in setup.sources],
        "pictures": torch.from_numpy(np.concatenate([np.asarray(source.thumbnails) for source in setup.sources])),
        "footage": torch.from_numpy(np.asarray(footage.thumbnails)) if footage else torch.zeros(0),
    }


def refuse_changed_data(state: dict[str, Any], now: dict[str, Any], card: Card, folder: RunFolder) -> None:
    before = state["data"]
    if state["format"] == 1:  # it noted the labels alone, but its model names the classes
        before = now | {"labels": [before]}
        if folder.model.exists() and read_card(folder.model).classes != card.classes:
            before["classes"] = None
    differences = {
        "other data": before["labels"] != now["labels"],
        "other classes, or the same in another order": before["classes"] != now["classes"],
        "other pictures": _differ(before["pictures"], now["pictures"]),
        "another --target": _differ(before["footage"], now["footage"]),
    }
    if found := [name for name, differs in differences.items() if differs]:
        raise NightsegError(f"{folder.path} was trained with {found[0]}. Give the same, or start anew with --init.")


def _differ(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape != second.shape or bool(((first.int() - second.int()).abs() > _TOLERANCE).any())
