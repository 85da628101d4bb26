"""Scoring models and masks on data sets, with the files that present the scores."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nightseg import ranks
from nightseg.data.class_groups import ClassesLike, read_class_groups
from nightseg.data.dataset import Dataset
from nightseg.data.layouts import open_dataset
from nightseg.data.matching import ClassMap, check_class_map, read_class_map
from nightseg.evaluation.metrics import Score
from nightseg.evaluation.predictions import Predictions
from nightseg.evaluation.report import write_report
from nightseg.evaluation.results import Destinations
from nightseg.evaluation.scoring import match_for, score
from nightseg.files import PathLike
from nightseg.predict.load import ModelLike, load
from nightseg.predict.sizing import SizeLike, parse_size

log = logging.getLogger(__name__)


def evaluate(
    data: PathLike | Sequence[PathLike],
    models: ModelLike | Sequence[ModelLike] = (),
    *,
    predictions: PathLike | None = None,
    classes: ClassesLike | None = None,
    size: SizeLike | None = None,
    class_map: PathLike | ClassMap | None = None,
    json: PathLike | None = None,
    report: PathLike | None = None,
    device: str | None = None,
) -> list[Score]:
    """Score each model, and any folder of predicted masks, on each data set. With neither, score `default`.

    `classes` merges the classes of both sides first; see `Segmenter.with_classes`. `size` is as in `load`.
    """
    groups = None if classes is None else read_class_groups(classes)
    size = None if size is None else parse_size(size)
    destinations = Destinations.checked(json, report)
    datasets, renames = [open_without_faults(one) for one in listed(data)], read_class_map(class_map)
    ranks.join_launched_job()
    loaded = [load(model, size=size, device=device) for model in listed(models) or ([] if predictions else ["default"])]
    merged = [load(model, classes=groups) for model in loaded]
    pairs: list[tuple[Any, Dataset]] = [(model, dataset) for model in merged for dataset in datasets]
    pairs += [(Predictions(Path(predictions), dataset), dataset) for dataset in datasets if predictions]
    names = [name for source, dataset in pairs for name in (*source.classes, *dataset.classes.names)]
    check_class_map(renames, [*names, *(name for model in loaded for name in model.classes)])
    for source, dataset in pairs:
        match = match_for(source, dataset, renames, groups)
        if match.unscored:
            log.warning(
                "%s shares only %s with %s, so the other classes are not scored. --map can match more.",
                source.name,
                ", ".join(match.names),
                dataset.name,
            )
    results = [score(source, dataset, renames, groups=groups) for source, dataset in pairs]
    scores = [result.score for result in results]
    destinations.save(scores, lambda: [one.summary() for one in scores], lambda path: write_report(path, results))
    return scores


def listed(one_or_more: Any) -> list[Any]:
    return list(one_or_more) if isinstance(one_or_more, list | tuple) else [one_or_more]


def open_without_faults(data: PathLike) -> Dataset:
    dataset = open_dataset(data)
    dataset.raise_faults()
    for note in dataset.notes:
        log.warning("%s", note)
    return dataset
