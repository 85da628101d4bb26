"""The report on the thesis's segmentation tables: inputs, normalisation, transfer and fusion."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import fmean

from nightseg.report import plots
from nightseg.report.page import Section, Table
from nightseg.studies.grid import Grid
from nightseg.studies.publishing import beside_paper, over_seeds
from nightseg.studies.segmentation_cells import FUSIONS, SegmentationCell
from nightseg.studies.streets import NIGHT_DATA, Task, street_seeds, street_tasks

_NORMS = ("batch", "instance")
# Day and night with batch norm, then with instance norm.
_PAPER: dict[str, tuple[float | None, ...]] = {
    "rgb": (43.0, 16.2, 49.8, 26.9),
    "comp": (42.8, 8.4, 44.3, 21.1),
    "n-lambda": (40.7, 21.7, 41.2, 22.2),
    "dlinv": (42.0, 9.9, 44.3, 21.2),
    "distil comp": (40.9, 9.5, 41.8, 23.6),
    "distil n-lambda": (39.4, 24.6, 40.4, 25.6),
    "fine-tune comp": (44.7, 13.0, 46.2, 25.5),
    "fine-tune n-lambda": (42.5, 25.5, 43.5, 27.5),
    "stack rgb comp": (48.1, 12.8, 50.0, 24.7),
    "stack rgb n-lambda": (45.9, 8.7, 48.9, 24.7),
    "stack comp n-lambda": (45.7, 12.3, 45.3, 22.3),
    "concat rgb comp": (43.3, 11.5, 51.1, 21.5),
    "concat rgb n-lambda": (43.5, 10.5, 50.2, 25.0),
    "concat comp n-lambda": (43.9, 14.4, 42.9, 21.4),
    "sum rgb comp": (42.1, 9.9, 48.5, 24.8),
    "sum rgb n-lambda": (44.9, 11.3, 49.2, 25.6),
    "sum comp n-lambda": (38.7, 13.1, 44.4, 21.0),
    "average rgb comp": (57.1, 16.9, 63.7, 30.4),
    "average rgb n-lambda": (55.9, 24.8, 63.4, 30.8),
    "average comp n-lambda": (55.6, 22.4, 58.8, 30.8),
    "cmode rgb comp": (45.3, 17.3, 49.4, 28.5),
    "cmode rgb n-lambda": (44.3, 19.8, 49.5, 28.4),
    "cmode comp n-lambda": (45.3, 17.2, 46.7, 27.9),
    "average rgb rgb": (54.6, 14.9, 64.3, 28.9),
    "noisy sum rgb n-lambda": (38.7, None, 49.1, None),
}
# The first table's lines, which have several seeds: each one's row and norm.
_HEADLINE = {row: (row, "batch") for row in ("rgb", "W", "average rgb W")}
_NIGHT_HEADLINE = _HEADLINE | {f"{row}, instance norm": (row, "instance") for row in ("rgb", "W")}


def run(grid: Grid) -> tuple[str, list[Section]]:
    tasks, tables = street_tasks(grid, "cityscapes"), _thesis_tables(grid)
    headline = _NIGHT_HEADLINE if grid.scale == "night" else _HEADLINE
    # At small, only the first of the thesis's tables has both norms.
    norms = {
        title: _NORMS[: grid.by_scale(smoke=1, small=1 if number else 2, night=1, paper=2)]
        for number, title in enumerate(tables)
    }
    cells = [cell for row, norm in headline.values() for task in tasks for cell in _each_seed(grid, task, row, norm)]
    cells += [
        SegmentationCell(grid, task, row, norm)
        for title, (_, rows) in tables.items()
        for row in rows
        for task in tasks
        for norm in norms[title]
    ]
    # Rows that join or reuse other rows' networks come last.
    cells.sort(key=lambda cell: cell.row.startswith(("average", "cmode", "noisy")))
    grid.run_unclaimed([cell.result for cell in cells])

    sections = [_headline(grid, tasks, headline)]
    sections += [_section(grid, tasks, title, text, rows, norms[title]) for title, (text, rows) in tables.items()]
    if grid.scale == "paper":
        sections.append(_best_system(grid, tasks[0]))
    protocol = grid.by_scale(
        smoke="a toy network, for 12 steps on 8 frames.",
        small="a pretrained ResNet-18 with the light head, for 200 steps at 320×240, since FC-DenseNet is too slow on "
        "a CPU.",
        night=f"the adaptation study's RefineNet: a pretrained ResNet-18, for 250 steps at 256×144. {NIGHT_DATA}",
        paper="FC-DenseNet.",
    )
    return (
        f"mIoU in percent, with {protocol} The thesis trains FC-DenseNet on Cityscapes "
        "and scores night on Nighttime Driving, so compare orderings, not values.",
        sections,
    )


def _thesis_tables(grid: Grid) -> dict[str, tuple[str, list[str]]]:
    """Each table's text and rows, by its title."""
    second_network = "Whether an average gains from the invariant, or from any second network."
    if grid.scale == "night":
        return {"Table 10: two RGB models": (second_network, ["rgb", "average rgb W", "average rgb rgb"])}
    pairs = (
        [" ".join(pair) for pair in combinations(("rgb", "comp", "n-lambda"), 2)]
        if grid.scale == "paper"
        else ["rgb n-lambda"]
    )
    return {
        "Tables 7 and 5.1: inputs": (
            "One network on each input, with batch norm (BN) or instance norm (IN).",
            ["rgb", "comp", "n-lambda", "dlinv", "W"],
        ),
        "Table 8: transfer from RGB": (
            "A network on an invariant, alone, taught by the RGB network, or started from it.",
            ["rgb", *(f"{how}{planes}" for planes in ("comp", "n-lambda") for how in ("", "distil ", "fine-tune "))],
        ),
        "Tables 9 and 4.4: fusion": (
            "stack joins the inputs, concat and sum the features. average and cmode join two trained networks.",
            ["rgb", *(f"{how} {pair}" for how in FUSIONS for pair in pairs)],
        ),
        "Table 10: two RGB models": (
            second_network,
            ["rgb", "average rgb n-lambda", "average rgb rgb"],
        ),
        "Noise on the invariant": (
            "The same trained networks, with Gaussian noise of variance 0.05 added to Nλ.",
            [f"{noisy}{how} rgb n-lambda" for how in ("sum", "concat") for noisy in ("", "noisy ")],
        ),
    }


def _each_seed(grid: Grid, task: Task, row: str, norm: str) -> list[SegmentationCell]:
    seeds = street_seeds(grid, secondary=(row, norm) == ("W", "instance"))
    return [SegmentationCell(grid, task, row, norm, seed) for seed in seeds]


def _headline(grid: Grid, tasks: Sequence[Task], lines: Mapping[str, tuple[str, str]]) -> Section:
    mious = {
        task.title(test): {
            line: [cell.result()[test] for cell in _each_seed(grid, task, row, norm)]
            for line, (row, norm) in lines.items()
        }
        for task in tasks
        for test in task.tests
    }
    table = Table(["", *mious], [[line, *(over_seeds(column[line]) for column in mious.values())] for line in lines])
    means = {title: [fmean(column[line]) for line in lines] for title, column in mious.items()}
    return Section(
        "RGB against W",
        "With batch norm, unless a row says otherwise. ± is the standard deviation over seeds. A row without it, "
        "here or below, has seed 0 alone.",
        [table],
        [plots.bars(list(lines), means, "mIoU (%)")],
    )


def _section(
    grid: Grid, tasks: Sequence[Task], title: str, text: str, rows: list[str], norms: Sequence[str]
) -> Section:
    columns, dark_columns = {}, {}
    for norm in norms:
        for task in tasks:
            for test in task.tests:
                name = f"{task.title(test)}, {norm[0].upper()}N"
                columns[name] = [SegmentationCell(grid, task, row, norm).result()[test] for row in rows]
                if test != "day":
                    dark_columns[name] = columns[name]
    ours = {row: [column[index] for column in columns.values()] for index, row in enumerate(rows)}
    table = beside_paper(list(columns), ours, _PAPER, ["day, BN", "night, BN", "day, IN", "night, IN"])
    return Section(title, text, [table], [plots.bars(rows, dark_columns, "mIoU (%)")])


def _best_system(grid: Grid, task: Task) -> Section:
    paper = {"refinenet": [34.0], "refinenet-average": [37.5]}
    ours = {row: [SegmentationCell(grid, task, row, "batch").result()["night"]] for row in paper}
    return Section("Table 11", "RefineNet.", [beside_paper(["night"], ours, paper)])
