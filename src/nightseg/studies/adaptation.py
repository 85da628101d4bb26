"""The report on Ju's comparison of CIConv with and without adaptation, and on the controls that it lacks."""

from statistics import fmean
from typing import Any

from nightseg.data.classes import CITYSCAPES
from nightseg.data.layouts import open_dataset
from nightseg.data.pictures import to_bytes
from nightseg.report import plots
from nightseg.report.page import Cell, Figure, Section, Table, legend, picture
from nightseg.studies.adaptation_cells import JUS_ROWS, ROWS, AdaptationCell, examples
from nightseg.studies.grid import Grid
from nightseg.studies.publishing import beside_paper, over_seeds
from nightseg.studies.streets import NIGHT_DATA, Task, street_seeds, street_tasks

# Each row's results on one task, one for each seed.
_Results = dict[str, list[dict[str, Any]]]

# Ju's mIoU as printed, then the IoU of the 17 classes that Nighttime Driving has.
_PAPER_CLASSES = [name for name in CITYSCAPES.names if name not in ("terrain", "motorcycle")]
_PAPER = {
    "RefineNet": (23.7, (83, 42, 77, 10, 0, 23, 0, 17, 29, 22, 42, 0, 57, 0, 0, 5, 19)),
    "W-RefineNet": (24.6, (87, 52, 78, 9, 0, 36, 0, 16, 37, 29, 35, 0, 63, 0, 0, 4, 23)),
    "AdaptSegNet": (30.3, (77, 44, 81, 5, 0, 35, 14, 47, 53, 73, 46, 2, 51, 0, 6, 1, 40)),
    "W-AdaptSegNet": (22.8, (81, 35, 70, 6, 0, 29, 4, 35, 35, 26, 40, 7, 46, 0, 0, 0, 21)),
}


def run(grid: Grid) -> tuple[str, list[Section]]:
    tasks = street_tasks(grid, "minicity")
    cells = [
        AdaptationCell(grid, task, name, seed)
        for name, row in ROWS.items()
        for task in tasks
        for seed in street_seeds(grid, row.secondary)
    ]
    # A whole table's worth of one seed comes before the next seed.
    grid.run_unclaimed([cell.result for cell in sorted(cells, key=lambda cell: cell.seed)])
    results: dict[str, _Results] = {task.name: {row: [] for row in ROWS} for task in tasks}
    for cell in cells:
        results[cell.task.name][cell.row].append(cell.result())
    sections = [_summary(tasks, results), *(_by_class(task, results[task.name]) for task in tasks)]
    by_class = Table(["", *_PAPER_CLASSES], [[row, *ious] for row, (_, ious) in _PAPER.items()])
    sections.append(Section("The paper, by class", "IoU on Nighttime Driving.", [by_class]))
    reduced = "a pretrained ResNet-18 in place of ResNet-101, RefineNet narrowed to match, AdamW in place of SGD"
    protocol = grid.by_scale(
        smoke="ResNet-18 for 8 steps.",
        small=f"{reduced}, and 250 steps at 224×168.",
        night=f"{reduced}, and 250 steps at 256×144. {NIGHT_DATA}",
        paper="the published recipes.",
    )
    return (
        f"mIoU in percent, with {protocol} Ju trains on Minicity and scores on Nighttime Driving, "
        "so compare orderings, not values.",
        sections,
    )


def _summary(tasks: list[Task], results: dict[str, _Results]) -> Section:
    columns = {
        task.title(test): {row: [result[test] for result in own] for row, own in results[task.name].items()}
        for task in tasks
        for test in task.tests
    }
    rows = {row: [over_seeds(column[row]) for column in columns.values()] for row in ROWS}
    paper = {row: (printed, fmean(ious)) for row, (printed, ious) in _PAPER.items()}
    means = {name: [fmean(column[row]) for row in ROWS] for name, column in columns.items()}
    return Section(
        "Table 1",
        "Every row is the mean over the classes that have labelled pixels. ± is the deviation over seeds; a row "
        "without it has one seed. The last three rows are controls: AdaptSegNet's network without the target frames; "
        "that network with its batch norms' statistics taken from them; and W on the input that AdaptSegNet's own code "
        "would give it.",
        [beside_paper(list(columns), rows, paper, ["night, as printed", "night, one divisor"])],
        [plots.bars(list(ROWS), means, "mIoU (%)")],
    )


def _by_class(task: Task, results: _Results) -> Section:
    classes = [name for name, value in results["RefineNet"][0]["iou"].items() if value is not None]
    rows: list[list[Cell]] = [
        [row, *(fmean(result["iou"][name] for result in own) for name in classes)] for row, own in results.items()
    ]
    points = {row: results[row][0]["curve"] for row in JUS_ROWS}
    curves = {row: ([one["step"] for one in own], [one["miou"] for one in own]) for row, own in points.items()}
    labelled = open_dataset(task.tests[task.dark]).classes
    section = Section(
        task.title(task.dark),
        "IoU by class, then Figures 3 and 2.",
        [Table(["", *classes], rows)],
        [plots.lines(curves, "step", "mIoU (%)", "Figure 3. All but the last point use a few frames.")],
        legend=legend(labelled.names, labelled.colours),
    )
    for index, (name, pixels, truth) in enumerate(examples(task)):
        predictions = [Figure(results[row][0]["masks"][index], row) for row in JUS_ROWS]
        section.strips.append(
            (name, [picture(to_bytes(pixels), "picture"), picture(truth, "labels", flat=True), *predictions])
        )
    return section
