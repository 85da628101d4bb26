"""Opening the models that a recipe names. One that is itself a recipe is trained first, in `stages/` of the run."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.fabric import Fabric
from msgspec.structs import replace

from nightseg import ranks
from nightseg.data.dataset import Dataset
from nightseg.locate import find, locate
from nightseg.training.folder import RunFolder
from nightseg.training.parents import Parent, Parents, names_by_role, resumed_file
from nightseg.training.recipe import Recipe
from nightseg.training.recipes import recipes
from nightseg.training.run import Run
from nightseg.training.settings import make_recipe, recipe_content
from nightseg.training.suitability import suited_to_target

log = logging.getLogger(__name__)

# Settings that describe only the last stage.
_LAST_STAGE_ONLY = ("init", "teacher", "experts", "objective", "model.input", "model.fusion", "model.beside")


def is_stage(name: str) -> bool:
    return find(name) is None and name in recipes()


class Stages:
    """The stages share `settings`, and the minutes, with the `last` recipe."""

    def __init__(
        self, folder: RunFolder, fabric: Fabric, datasets: Sequence[Dataset], settings: Mapping[str, Any], last: Recipe
    ) -> None:
        self._folder, self._fabric, self._datasets = folder, fabric, datasets
        self._settings = {key: value for key, value in settings.items() if key not in _LAST_STAGE_ONLY}
        self._settings |= {"sources": last.sources, "class_map": last.class_map}
        found, queue = set(), list(names_by_role(last).values())
        while queue:
            if (name := queue.pop()) not in found and is_stage(name):
                found.add(name)
                queue += names_by_role(make_recipe(recipe_content(name))).values()
        self.any = bool(found)
        self._count = len(found) + (not last.experts or last.model.fusion == "cmode")

    def parents(self, recipe: Recipe, stored: Recipe | None = None) -> Parents:
        opened = {}
        for role, name in names_by_role(recipe).items():
            if is_stage(name):
                path = self._trained(name)
            else:
                path = resumed_file(role, name, stored, self._folder.parents) if stored else locate(name)
            opened[role] = Parent.read(path, name)
        return Parents(opened.pop("init", None), opened.pop("teacher", None), list(opened.values()))

    def _trained(self, name: str) -> Path:
        folder = RunFolder(self._folder.stages / name)
        if ranks.on_first(folder.read_metrics) is None:
            log.info("Training %s first.", name)
            recipe = make_recipe(recipe_content(name), self._settings)
            recipe = replace(recipe, minutes=recipe.minutes and recipe.minutes / self._count)
            recipe = folder.stored_recipe() or suited_to_target(recipe, None)
            parents = self.parents(recipe)
            with folder.occupied():
                Run(recipe, folder, self._fabric, self._datasets, parents=parents, report=False).execute(
                    time.monotonic()
                )
        return folder.model
