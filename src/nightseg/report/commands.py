"""`evaluate` and `stress`: scores, and the files that present them."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nightseg.data.class_groups import ClassesLike, read_class_groups
from nightseg.data.dataset import Dataset, evenly_spaced
from nightseg.data.layouts import open_dataset
from nightseg.data.matching import ClassMap, check_class_map, read_class_map
from nightseg.files import PathLike
from nightseg.inference import ranks
from nightseg.inference.loading import ModelLike, load
from nightseg.inference.metrics import Score
from nightseg.inference.predictions import Predictions
from nightseg.inference.scoring import match_for, score
from nightseg.report.evaluation import write_report
from nightseg.report.results import Destinations

log = logging.getLogger(__name__)


def evaluate(
    data: PathLike | Sequence[PathLike],
    models: ModelLike | Sequence[ModelLike] = (),
    *,
    predictions: PathLike | None = None,
    classes: ClassesLike | None = None,
    class_map: PathLike | ClassMap | None = None,
    json: PathLike | None = None,
    report: PathLike | None = None,
    device: str | None = None,
) -> list[Score]:
    """Score each model, and any folder of predicted masks, on each data set. With neither, score `default`.

    `classes` merges the classes of both sides first; see `Segmenter.with_classes`.
    """
    groups = None if classes is None else read_class_groups(classes)
    destinations = Destinations.checked(json, report)
    datasets, renames = [_opened(one) for one in _listed(data)], read_class_map(class_map)
    ranks.join_launched_job()
    loaded = [load(model, device=device) for model in _listed(models) or ([] if predictions else ["default"])]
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


def stress(
    data: PathLike,
    models: ModelLike | Sequence[ModelLike] = (),
    *,
    frames: int = 12,
    class_map: PathLike | ClassMap | None = None,
    json: PathLike | None = None,
    report: PathLike | None = None,
    device: str | None = None,
) -> list[dict[str, Any]]:
    """Each model's mIoU on some day frames as exposure, the light's colour, local light and noise get worse.

    There is one record for each model and test, with `model`, `test`, `levels` and `miou`.
    """
    from nightseg.inference.stress import TESTS, within_limit
    from nightseg.report.stress import write_stress_report

    destinations = Destinations.checked(json, report)
    whole, renames = _opened(data), read_class_map(class_map)
    loaded = [load(model, device=device) for model in _listed(models) or ["default"]]
    check_class_map(renames, [*whole.classes.names, *(name for model in loaded for name in model.classes)])
    records: list[dict[str, Any]] = []
    indices = evenly_spaced(len(whole), frames)
    with within_limit(whole, indices, loaded) as dataset:
        for model in loaded:
            measure = partial(score, model, dataset, renames, indices)
            clean = measure().score.miou
            for name, test in TESTS.items():
                mious = [clean, *(measure(test.at(level)).score.miou for level in test.levels[1:])]
                records.append({"model": model.name, "test": name, "levels": list(test.levels), "miou": mious})
        destinations.save(records, lambda: records, lambda path: write_stress_report(path, records, dataset, indices))
    return records


def _listed(one_or_more: Any) -> list[Any]:
    return list(one_or_more) if isinstance(one_or_more, list | tuple) else [one_or_more]


def _opened(data: PathLike) -> Dataset:
    dataset = open_dataset(data)
    dataset.raise_faults()
    for note in dataset.notes:
        log.warning("%s", note)
    return dataset
