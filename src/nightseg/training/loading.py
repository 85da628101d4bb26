"""From a run's data sets and footage to the checked and stored frames that its method trains on."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nightseg import ranks
from nightseg.card import Card
from nightseg.data.dataset import Dataset
from nightseg.data.label_space import LabelSpace
from nightseg.data.matching import ClassMap, check_class_map, match_classes
from nightseg.errors import NightsegError, UsageError
from nightseg.nn.network import Network
from nightseg.training.folder import RunFolder
from nightseg.training.frames import FrameStore
from nightseg.training.methods import METHODS, Setup
from nightseg.training.parents import Parent
from nightseg.training.recipe import Recipe, SourceSettings
from nightseg.training.sources import RENDERED_DAY, checked_pixels, footage_source, labelled_source

log = logging.getLogger(__name__)


def load_data(
    recipe: Recipe,
    network: Network,
    card: Card,
    folder: RunFolder,
    datasets: Sequence[Dataset],
    val: Dataset | None,
    target: Path | None,
    teacher: Parent | None,
    started: float,
) -> Setup:
    """Match the class lists, which is quick, and only then read the frames."""
    settings = recipe.sources or [SourceSettings()] * len(datasets)
    if len(settings) != len(datasets):
        raise UsageError(f"There are {len(datasets)} data sets, but weights or `sources` for {len(settings)}.")
    named = [*datasets, *([val] if val else [])]
    check_class_map(recipe.class_map, [*card.classes, *(name for one in named for name in one.classes.names)])
    space = LabelSpace(card.classes)
    tables = [_label_table(space, one, recipe.class_map, own) for one, own in zip(datasets, settings, strict=True)]
    if val:
        match_classes(card.classes, val.classes.names, recipe.class_map)
    if len(datasets) > 1:
        log.info("The model learns %d classes: %s.", len(card.classes), ", ".join(card.classes))

    sources = []
    for number, (dataset, table, own) in enumerate(zip(datasets, tables, settings, strict=True)):
        store = FrameStore(folder.scratch / f"source-{number}", card.working_size, dataset.load)
        weight = own.weight or math.sqrt(len(dataset))
        sources.append(labelled_source(dataset, table, weight, store, network.needs_colour))
    if val:
        ranks.on_first(lambda: checked_pixels(val, network.needs_colour))
    footage = None
    if target:
        seen_by = METHODS[recipe.objective].footage_card(recipe, card, teacher.card if teacher else None, datasets)
        footage = footage_source(target, folder.scratch / "target", seen_by.working_size)
    cache = Path(recipe.cache.folder or folder.cache)
    return Setup(recipe, network, card, space, folder.scratch, cache, datasets, sources, footage, teacher, started)


def _label_table(space: LabelSpace, dataset: Dataset, renames: ClassMap, settings: SourceSettings) -> np.ndarray:
    if dataset.name == str(RENDERED_DAY):  # it only stands in, so its classes that the model lacks are ignored
        try:
            renames = {**renames, **dict.fromkeys(match_classes(space.classes, dataset.classes.names).unscored)}
        except NightsegError:
            raise UsageError("This model has classes of its own, so give its labelled day DATA too.") from None
    return space.add(dataset, renames, settings.complete or dataset.partial)
