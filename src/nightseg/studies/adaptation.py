"""Ju's comparison of CIConv with and without adaptation, and the controls that it lacks."""

import json
from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from nightseg.data.classes import CITYSCAPES
from nightseg.data.dataset import evenly_spaced
from nightseg.data.layouts import open_dataset
from nightseg.data.pictures import to_bytes
from nightseg.files import read_text
from nightseg.predict.load import load
from nightseg.report import plots
from nightseg.report.page import Cell, Figure, Section, Table, legend, picture
from nightseg.studies.grid import Grid, beside_paper, with_spread
from nightseg.studies.streets import Task, tasks

_UNADAPTED = "DeepLab, not adapted"
_ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "RefineNet": ("refinenet", {}),
    "W-RefineNet": ("w-refinenet", {}),
    "AdaptSegNet": ("adaptsegnet", {}),
    "W-AdaptSegNet": ("w-adaptsegnet", {}),
    _UNADAPTED: ("deeplab", {}),
    # AdaptSegNet's batch norms see the footage too, so this much of its gain needs no discriminator.
    "DeepLab, night statistics": ("deeplab", {"objective": "statistics"}),
    "W-AdaptSegNet, mean-subtracted": ("w-adaptsegnet", {"model.input": "W-mean-subtracted"}),
}
# Ju's mIoU as printed, then the IoU of the 17 classes that Nighttime Driving has.
_PAPER_CLASSES = [name for name in CITYSCAPES.names if name not in ("terrain", "motorcycle")]
_PAPER = {
    "RefineNet": (23.7, (83, 42, 77, 10, 0, 23, 0, 17, 29, 22, 42, 0, 57, 0, 0, 5, 19)),
    "W-RefineNet": (24.6, (87, 52, 78, 9, 0, 36, 0, 16, 37, 29, 35, 0, 63, 0, 0, 4, 23)),
    "AdaptSegNet": (30.3, (77, 44, 81, 5, 0, 35, 14, 47, 53, 73, 46, 2, 51, 0, 6, 1, 40)),
    "W-AdaptSegNet": (22.8, (81, 35, 70, 6, 0, 29, 4, 35, 35, 26, 40, 7, 46, 0, 0, 0, 21)),
}


def run(grid: Grid) -> tuple[str, list[Section]]:
    found = tasks(grid, "minicity")
    seeds = range(grid.pick(1, 3, 3))
    grid.share([partial(_cell, grid, task, row, seed) for seed in seeds for row in _ROWS for task in found])
    cells = {task.name: {row: [_cell(grid, task, row, seed) for seed in seeds] for row in _ROWS} for task in found}

    sections = [_summary(found, cells), *(_details(task, cells[task.name]) for task in found)]
    by_class = Table(["", *_PAPER_CLASSES], [[row, *ious] for row, (_, ious) in _PAPER.items()])
    sections.append(Section("The paper, by class", "IoU on Nighttime Driving.", [by_class]))
    network = grid.pick(
        "ResNet-18 for 8 steps",
        "a pretrained ResNet-18 in place of ResNet-101, RefineNet narrowed to match, AdamW in place of SGD, "
        "and 250 steps at 224×168",
        "the published recipes",
    )
    return (
        f"mIoU in percent, with {network}. Ju trains on Minicity and scores on Nighttime Driving, "
        "so compare orderings, not values.",
        sections,
    )


def _name(task: Task, row: str, seed: int) -> str:
    return f"{task.name}/{row.replace(', ', '_').replace(' ', '-')}.{seed}"


def _settings(grid: Grid, recipe: str) -> dict[str, Any]:
    refinenet = "refinenet" in recipe
    if grid.scale == "paper":
        # Ju's own departures from the two code bases. Its rate of 0.1 is not followed; see docs/papers.md.
        return {"epochs": 175} | ({"batch": 3, "optimiser.period": 30 / 175} if refinenet else {})
    size, crop = ([64, 96], [64, 64]) if grid.scale == "smoke" else ([168, 224], [96, 128])
    # The papers' SGD schedules have barely begun after so few steps. These rates scored best on day frames.
    shared = {
        "model.encoder": "resnet18.a1_in1k",
        "size": size,
        "target_size": None,
        "steps": 8 if grid.scale == "smoke" else 250,
        "optimiser": {"rate": 4e-4, "encoder_factor": 4} if refinenet else {"rate": 1.2e-3, "encoder_factor": 1},
        "loss": {"class_balance": 0.25, "dice": 0, "points": None},
        "augment.rare": 0.75,
    }
    # As in Ju's runs, RefineNet's three crops have about the pixels of DeepLab's one whole frame.
    return shared | ({"model.head": "refinenet-narrow", "crop": crop, "batch": 3} if refinenet else {})


def _cell(grid: Grid, task: Task, row: str, seed: int) -> dict[str, Any]:
    def compute() -> dict[str, Any]:
        recipe, own = _ROWS[row]
        settings, statistics = _settings(grid, recipe) | own, own.get("objective") == "statistics"
        pictured = seed == 0 and row in _PAPER
        if statistics:
            _cell(grid, task, _UNADAPTED, seed)
            settings = {key: settings[key] for key in ("objective", "steps", "epochs") if key in settings}
            settings["init"] = str(grid.work / _name(task, _UNADAPTED, seed))
        run = grid.train(
            _name(task, row, seed),
            task.train,
            settings,
            recipe=recipe,
            seed=seed,
            target=task.footage if statistics or "adaptsegnet" in recipe else None,
            # For Figure 3 only: the last weights are always kept.
            val=task.tests[task.dark] if pictured else None,
        )
        model = load(run, device=grid.device)
        if not pictured:
            return task.scores(model)
        curve = json.loads(read_text(run / "metrics.json"))["curve"]
        palette = model.card.class_list.palette()
        masks = [picture(palette[model.segment(pixels).mask], flat=True).source for _, pixels, _ in _examples(task)]
        return task.scores(model) | {"curve": curve, "masks": masks}

    return grid.cell(_name(task, row, seed), compute)


def _summary(found: list[Task], cells: dict[str, dict[str, list[dict[str, Any]]]]) -> Section:
    columns = {
        f"{task.name} {test}": {row: [cell[test] for cell in own] for row, own in cells[task.name].items()}
        for task in found
        for test in task.tests
    }
    rows = {row: [with_spread(column[row]) for column in columns.values()] for row in _ROWS}
    paper = {row: (printed, fmean(ious)) for row, (printed, ious) in _PAPER.items()}
    means = {name: [fmean(column[row]) for row in _ROWS] for name, column in columns.items()}
    return Section(
        "Table 1",
        "Every row is the mean over the classes that have labelled pixels. ± is the deviation over seeds. The last "
        "three rows are controls: AdaptSegNet's network without the footage; that network with its batch norms' "
        "statistics taken from the footage; and W on the input that AdaptSegNet's own code would give it.",
        [beside_paper(list(columns), rows, paper, ["night, as printed", "night, one divisor"])],
        [plots.bars(list(_ROWS), means, "mIoU (%)")],
    )


def _details(task: Task, cells: dict[str, list[dict[str, Any]]]) -> Section:
    classes = [name for name, value in cells["RefineNet"][0]["iou"].items() if value is not None]
    rows: list[list[Cell]] = [
        [row, *(fmean(cell["iou"][name] for cell in own) for name in classes)] for row, own in cells.items()
    ]
    curves = {
        row: ([point["step"] for point in own[0]["curve"]], [point["miou"] for point in own[0]["curve"]])
        for row, own in cells.items()
        if row in _PAPER
    }
    labelled = open_dataset(task.tests[task.dark]).classes
    caption = "Figure 3. All but the last point use a few frames."
    section = Section(
        f"{task.name} {task.dark}",
        "IoU by class, then Figures 3 and 2.",
        [Table(["", *classes], rows)],
        [plots.lines(curves, "step", "mIoU (%)", caption)],
        legend=legend(labelled.names, labelled.colours),
    )
    for index, (name, pixels, truth) in enumerate(_examples(task)):
        predictions = [Figure(cells[row][0]["masks"][index], row) for row in _PAPER]
        section.strips.append(
            (name, [picture(to_bytes(pixels), "picture"), picture(truth, "truth", flat=True), *predictions])
        )
    return section


def _examples(task: Task) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Three dark frames: the name, the picture and its labels in colour."""
    dataset = open_dataset(task.tests[task.dark])
    for index in evenly_spaced(len(dataset), 3):
        pixels, truth = dataset.load(index)
        yield dataset.frames[index].picture.name, pixels, dataset.classes.palette()[truth]
