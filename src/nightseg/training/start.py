"""Setting up the run that `train`, `adapt`, `teach` and `distil` share."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import torch
from msgspec.structs import replace

from nightseg import ranks
from nightseg.data.layouts import open_dataset, own_validation
from nightseg.data.layouts.pairing import as_corrections
from nightseg.data.matching import ClassMap, read_class_map
from nightseg.errors import UsageError, unknown
from nightseg.files import PathLike
from nightseg.predict.load import load
from nightseg.predict.segmenter import Segmenter
from nightseg.training.cluster import launch
from nightseg.training.folder import RunFolder
from nightseg.training.methods import METHODS
from nightseg.training.recipe import Recipe
from nightseg.training.resuming import is_finished
from nightseg.training.run import Run
from nightseg.training.settings import Request, Settings, joined_settings, parse_settings
from nightseg.training.sources import RENDERED_DAY
from nightseg.training.stages import Stages
from nightseg.training.suitability import refuse_unused_keys, suited_to_target

log = logging.getLogger(__name__)

Data = PathLike | Sequence[PathLike]


class Options(TypedDict, total=False):
    """The keyword arguments that `train`, `adapt`, `teach` and `distil` share, named after their flags.

    `settings` is `{"optimiser.rate": 1e-3}` or `["optimiser.rate=1e-3"]`, as with `--set`. `weights` has one number for
    each data set, and `class_map` is the file or mapping of `--map`. `report=False` skips the run's report.
    """

    val: PathLike | None
    weights: Sequence[float] | None
    class_map: PathLike | ClassMap | None
    recipe: PathLike | None
    settings: Settings | None
    minutes: float | None
    steps: int | None
    seed: int | None
    resume: bool
    device: str | None
    devices: int
    report: bool


def start(
    data: Data,
    out: PathLike,
    target: PathLike | None,
    base: str,
    implied: Mapping[str, Any],
    given: Mapping[str, Any],
    options: Options,
) -> Segmenter:
    """`base` is the command's own recipe, `implied` what the command sets in any recipe, and `given` its arguments."""
    started = time.monotonic()
    if strange := sorted(options.keys() - Options.__annotations__.keys()):
        raise unknown("argument", strange[0], Options.__annotations__)
    flags = {key: value for key in ("minutes", "steps", "seed") if (value := options.get(key)) is not None}
    if options.get("class_map"):
        flags["class_map"] = dict(read_class_map(options["class_map"]))
    settings = joined_settings(parse_settings(options.get("settings")), flags)
    folder, resume = RunFolder(Path(out)), options.get("resume", False)
    stored = folder.stored_recipe() if resume else None
    request = Request(
        base, options.get("recipe"), implied, joined_settings(given, settings), options.get("weights") or (), stored
    )
    recipe = suited_to_target(request.recipe(), target, warn=True)
    paths = [data] if isinstance(data, str | os.PathLike) else list(data)
    method = METHODS[recipe.objective]
    if not paths and (method.labels_are_partial or not (target and (recipe.init or recipe.teacher))):
        raise UsageError("Give at least one labelled data set.")
    datasets = [open_dataset(path, "train") for path in paths or [RENDERED_DAY]]
    if method.labels_are_partial:
        datasets = list(map(as_corrections, datasets))
    val = open_dataset(named) if (named := options.get("val")) else own_validation(paths[0]) if paths else None

    fabric = launch(options.get("device"), options.get("devices", 1))
    ranks.on_first(lambda: folder.refuse_if_used(resume))
    if fabric.global_rank:
        logging.getLogger("nightseg").setLevel(logging.ERROR)
    with folder.occupied(), torch.random.fork_rng([fabric.device] if fabric.device.type == "cuda" else []):
        if not (stored and is_finished(folder, stored, recipe)):
            stages = Stages(folder, fabric, datasets, settings, recipe)
            if not recipe.init:  # otherwise its parts are not known yet
                refuse_unused_keys(recipe, request, bool(target), None, stages.any)
            parents = stages.parents(recipe, stored)
            if parents.init:
                recipe = suited_to_target(request.recipe(parents.init.card.spec), target)
                refuse_unused_keys(recipe, request, bool(target), parents.init.card.spec, stages.any)
            footage = Path(target) if target else None
            recipe = _with_stored_names(recipe, stored)
            Run(recipe, folder, fabric, datasets, val, footage, parents, options.get("report", True)).execute(started)
    return load(folder.path, device=str(fabric.device))


def _with_stored_names(recipe: Recipe, stored: Recipe | None) -> Recipe:
    """The models have been compared by their contents, so it does not matter what they are called from here."""
    if stored is None:
        return recipe
    return replace(recipe, init=stored.init, teacher=stored.teacher, experts=stored.experts)
