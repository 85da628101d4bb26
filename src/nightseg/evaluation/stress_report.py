"""The page of `stress`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nightseg.data.dataset import Dataset
from nightseg.evaluation.bad_light import TESTS
from nightseg.evaluation.report import short_names
from nightseg.report import plots
from nightseg.report.page import Section, Table, picture, write_page


def write_stress_report(path: Path, records: list[dict[str, Any]], dataset: Dataset, indices: Sequence[int]) -> None:
    pixels, truth = dataset.load(indices[0])
    names, sections = short_names([record["model"] for record in records]), []
    for name, test in TESTS.items():
        own = {names[record["model"]]: record["miou"] for record in records if record["test"] == name}
        table = Table([test.unit, *map(str, test.levels)], [[model, *mious] for model, mious in own.items()])
        plot = plots.lines({model: (test.levels, mious) for model, mious in own.items()}, test.unit, "mIoU (%)")
        examples = [picture(test.at(level)(0, pixels, truth), str(level)) for level in test.levels]
        sections.append(Section(name.capitalize(), test.about, [table], [plot], [("What the model sees", examples)]))
    lead = f"{len(indices)} frames of {dataset.name}. The changes are simulated: "
    lead += "they show what a model is sensitive to, not its score on real night."
    write_page(path, "nightseg stress test", lead, sections)
