"""Training and scoring one row of the adaptation study."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nightseg.data.dataset import evenly_spaced
from nightseg.data.layouts import open_dataset
from nightseg.files import read_text
from nightseg.predict.load import load
from nightseg.report.page import picture
from nightseg.studies.grid import Grid
from nightseg.studies.streets import NIGHT_SIZE, Task


@dataclass(frozen=True)
class Row:
    """A recipe, the method that adapts it to the target if any, and another input if it has one."""

    recipe: str
    method: str | None = None
    input: str | None = None
    secondary: bool = False


JUS_ROWS = {
    "RefineNet": Row("refinenet"),
    "W-RefineNet": Row("w-refinenet"),
    "AdaptSegNet": Row("adaptsegnet", "adversarial"),
    "W-AdaptSegNet": Row("w-adaptsegnet", "adversarial"),
}
_SOURCE_ONLY = "DeepLab, not adapted"
ROWS = JUS_ROWS | {
    _SOURCE_ONLY: Row("deeplab"),
    # AdaptSegNet's batch norms see the target too, so this much of its gain needs no discriminator.
    "DeepLab, night statistics": Row("deeplab", "statistics"),
    "W-AdaptSegNet, mean-subtracted": Row("w-adaptsegnet", "adversarial", "W-mean-subtracted", secondary=True),
}


@dataclass(frozen=True)
class AdaptationCell:
    """One of `ROWS` with one seed."""

    grid: Grid = field(repr=False)
    task: Task
    row: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.task.name}/{self.row.replace(', ', '_').replace(' ', '-')}.{self.seed}"

    def result(self) -> dict[str, Any]:
        """The task's scores. The first seed of each of Ju's rows also has a "curve" and "masks", for the figures."""
        return self.grid.cell(self.name, self._compute)

    def finished_run(self) -> Path:
        self.result()
        return self.grid.work / self.name

    def _compute(self) -> dict[str, Any]:
        task, row, in_figures = self.task, ROWS[self.row], self.seed == 0 and self.row in JUS_ROWS
        run = self.grid.train(
            self.name,
            task.train,
            self._settings(row),
            recipe=row.recipe,
            seed=self.seed,
            target=task.target if row.method else None,
            # For Figure 3 only: the last weights are always kept.
            val=task.tests[task.dark] if in_figures else None,
        )
        model = load(run, device=self.grid.device)
        if not in_figures:
            return task.scores(model)
        curve = json.loads(read_text(run / "metrics.json"))["curve"]
        palette = model.card.class_list.palette()
        masks = [picture(palette[model.segment(pixels).mask], flat=True).source for _, pixels, _ in examples(task)]
        return task.scores(model) | {"curve": curve, "masks": masks}

    def _settings(self, row: Row) -> dict[str, Any]:
        settings = scale_settings(self.grid, row.recipe) | ({"model.input": row.input} if row.input else {})
        if row.method == "statistics":
            settings = {key: settings[key] for key in ("steps", "epochs") if key in settings}
            settings["init"] = str(replace(self, row=_SOURCE_ONLY).finished_run())
        # The harm check could put the unadapted model back, and the row would no longer measure its method.
        return settings | ({"objective": row.method, "footage.guard": False} if row.method else {})


def scale_settings(grid: Grid, recipe: str) -> dict[str, Any]:
    """What the grid's scale changes in a RefineNet or DeepLab recipe."""
    refinenet = "refinenet" in recipe
    if grid.scale == "paper":
        # Ju's own departures from the two code bases. Its rate of 0.1 is not followed; see docs/papers.md.
        return {"epochs": 175} | ({"batch": 3, "optimiser.period": 30 / 175} if refinenet else {})
    smoke = grid.scale == "smoke"
    # The papers' SGD schedules have barely begun after so few steps. These rates scored best on CamVid's day frames.
    shared = {
        "model.encoder": "resnet18.a1_in1k",
        "size": [64, 96] if smoke else list(NIGHT_SIZE) if grid.scale == "night" else [168, 224],
        "target_size": None,
        "steps": 8 if smoke else 250,
        "optimiser": {"rate": 4e-4, "encoder_factor": 4} if refinenet else {"rate": 1.2e-3, "encoder_factor": 1},
        "loss": {"class_balance": 0.25, "dice": 0, "points": None},
        "augment.rare": 0.75,
    }
    # As in Ju's runs, RefineNet's three crops have about the pixels of DeepLab's one whole frame.
    crops = {"model.head": "refinenet-narrow", "crop": [64, 64] if smoke else [96, 128], "batch": 3}
    return shared | (crops if refinenet else {})


def examples(task: Task) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Three dark frames: the name, the picture and its labels in colour."""
    dataset = open_dataset(task.tests[task.dark])
    for index in evenly_spaced(len(dataset), 3):
        pixels, truth = dataset.load(index)
        yield dataset.frames[index].picture.name, pixels, dataset.classes.palette()[truth]
