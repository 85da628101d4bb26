"""Scoring models on day frames as the light gets worse."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from nightseg.data.dataset import evenly_spaced
from nightseg.data.matching import ClassMap, check_class_map, read_class_map
from nightseg.evaluation.bad_light import TESTS, within_limit
from nightseg.evaluation.evaluate import listed, open_without_faults
from nightseg.evaluation.results import Destinations
from nightseg.evaluation.scoring import score
from nightseg.evaluation.stress_report import write_stress_report
from nightseg.files import PathLike
from nightseg.predict.load import ModelLike, load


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
    destinations = Destinations.checked(json, report)
    whole, renames = open_without_faults(data), read_class_map(class_map)
    loaded = [load(model, device=device) for model in listed(models) or ["default"]]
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
