"""`evaluate` and `stress`: scores, and the files that present them."""

import json as json_module
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nightseg.data.class_groups import ClassesLike, read_class_groups
from nightseg.data.dataset import Dataset, evenly_spaced
from nightseg.data.layouts import open_dataset
from nightseg.data.matching import ClassMap, check_class_map, read_class_map
from nightseg.errors import NightsegError
from nightseg.files import PathLike, write_text
from nightseg.inference import ranks
from nightseg.inference.loading import ModelLike, load
from nightseg.inference.metrics import Score
from nightseg.inference.predictions import Predictions
from nightseg.inference.scoring import match_for, score
from nightseg.report import plots
from nightseg.report.evaluation import short_names, write_report
from nightseg.report.page import Section, Table, picture, write_page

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
    _check_outputs(json, report)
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
    if json:
        ranks.on_first(lambda: _write_json(json, [result.score.summary() for result in results]))
    if report:
        ranks.on_first(lambda: write_report(Path(report), results))
    return [result.score for result in results]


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
    from nightseg.inference.stress import TESTS

    _check_outputs(json, report)
    dataset, renames = _opened(data), read_class_map(class_map)
    indices = evenly_spaced(len(dataset), frames)
    records: list[dict[str, Any]] = []
    for model in [load(model, device=device) for model in _listed(models) or ["default"]]:
        clean = score(model, dataset, renames, indices).score.miou
        for name, test in TESTS.items():
            worse = [score(model, dataset, renames, indices, test.at(level)).score.miou for level in test.levels[1:]]
            records.append({"model": model.name, "test": name, "levels": list(test.levels), "miou": [clean, *worse]})
    if json:
        _write_json(json, records)
    if report:
        pixels, truth = dataset.load(indices[0])
        names, sections = short_names([record["model"] for record in records]), []
        for name, test in TESTS.items():
            own = {names[record["model"]]: record["miou"] for record in records if record["test"] == name}
            table = Table([test.unit, *map(str, test.levels)], [[model, *mious] for model, mious in own.items()])
            plot = plots.lines({model: (test.levels, mious) for model, mious in own.items()}, test.unit, "mIoU (%)")
            examples = [picture(test.at(level)(0, pixels, truth), str(level)) for level in test.levels]
            sections.append(
                Section(name.capitalize(), test.about, [table], [plot], [("What the model sees", examples)])
            )
        lead = f"{len(indices)} frames of {dataset.name}. The changes are simulated: "
        lead += "they show what a model is sensitive to, not its score on real night."
        write_page(Path(report), "nightseg stress test", lead, sections)
    return records


def _listed(one_or_more: Any) -> list[Any]:
    return list(one_or_more) if isinstance(one_or_more, list | tuple) else [one_or_more]


def _opened(data: PathLike) -> Dataset:
    dataset = open_dataset(data)
    dataset.raise_faults()
    for note in dataset.notes:
        log.warning("%s", note)
    return dataset


def _check_outputs(json: PathLike | None, report: PathLike | None) -> None:
    """Refuse now what would fail after the scoring, or destroy a file of another kind, such as a model or labels."""
    for path, start in ((json, b'[\n {\n  "model"'), (report, b"<!doctype html>")):
        if path and Path(path).is_dir():
            raise NightsegError(f"{path} is a folder. Name a file to write.")
        if path and Path(path).is_file():
            with Path(path).open("rb") as file:
                if file.read(len(start)) not in (start, b""):
                    raise NightsegError(
                        f"{path} exists and is not an earlier result, so it is kept. Name another file."
                    )


def _write_json(path: PathLike, records: list[dict[str, Any]]) -> None:
    write_text(Path(path), json_module.dumps(records, indent=1) + "\n")
