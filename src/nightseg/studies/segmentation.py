"""The thesis's segmentation tables: inputs, normalisation, transfer and fusion."""

from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nightseg.nn.representations import Fixed
from nightseg.physics.invariants import n_lambda
from nightseg.predict.load import load
from nightseg.report import plots
from nightseg.report.page import Section, Table
from nightseg.studies.grid import Grid, beside_paper, with_spread
from nightseg.studies.streets import Task, tasks

_NORMS = ("batch", "instance")
_FUSIONS = ("stack", "concat", "sum", "average", "cmode")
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
_HEADLINE = ("rgb", "W", "average rgb W")
_REDUCED = {"augment.night": 0, "loss.points": None, "model.head": "light"}
_SMOKE = _REDUCED | {"model.encoder": "toy-norm", "size": [96, 128], "crop": [64, 64], "optimiser.rate": 0.01}
_SMALL = _REDUCED | {"model.encoder": "resnet18.a1_in1k", "size": [240, 320], "crop": [128, 128], "batch": 6}
_SMALL |= {"optimiser.encoder_factor": 0.3}


@dataclass(frozen=True)
class Cell:
    """A row of the thesis's tables, such as "fine-tune comp" or "sum rgb n-lambda", with one norm and seed."""

    grid: Grid = field(repr=False)
    task: Task
    row: str
    norm: str
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.task.name}/{self.row.replace(' ', '_')}.{self.norm}.{self.seed}"

    def result(self) -> dict[str, Any]:
        return self.grid.cell(self.name, lambda: self.task.scores(self._model()))

    def _run_of(self, row: str, seed_shift: int = 0) -> str:
        other = Cell(self.grid, self.task, row, self.norm, self.seed + seed_shift)
        other.result()
        return str(self.grid.work / other.name)

    def _model(self) -> Any:
        if not self.row.startswith("noisy "):
            return load(self._train(), device=self.grid.device)
        model = load(self._run_of(self.row.removeprefix("noisy ")), device=self.grid.device)
        for layer in model.network.modules():
            if isinstance(layer, Fixed) and layer.function is n_lambda:
                layer.function = _noisy_n_lambda
        return model

    def _train(self) -> Path:
        grid = self.grid
        if self.row.startswith("refinenet"):
            return grid.train(self.name, self.task.train, {}, recipe=self.row)
        settings = grid.pick(_SMOKE, _SMALL, {}) | {"model.norm": self.norm} | self._differences()
        kind = self.row.split()[0]
        published = f"fc-densenet-{kind}" if kind in _FUSIONS else "fc-densenet"
        recipe, steps = grid.pick(("default", 12), ("default", 200), (published, None))
        return grid.train(self.name, self.task.train, settings, recipe=recipe, steps=steps, seed=self.seed)

    def _differences(self) -> dict[str, Any]:
        kind, *inputs = self.row.split()
        if not inputs:
            return {"model.input": kind}
        if kind == "fine-tune":
            return {"model.input": inputs[0], "init": self._run_of("rgb"), "stem": "reset"}
        if kind == "distil":
            distil = {"temperature": 5, "soft": 1, "hard": 0.03}
            return {"model.input": inputs[0], "objective": "distil", "teacher": self._run_of("rgb"), "distil": distil}
        if kind == "stack":
            return {"model.input": inputs}
        if kind in ("concat", "sum"):
            return {"model.input": inputs[0], "model.beside": [{"input": inputs[1]}], "model.fusion": kind}
        # The thesis's invariant experts are the fine-tuned ones. A second RGB expert takes the next seed.
        rows = [planes if planes in ("rgb", "W") else f"fine-tune {planes}" for planes in inputs]
        return {
            "experts": [self._run_of(rows[0]), self._run_of(rows[1], int(rows[0] == rows[1]))],
            "model.fusion": kind,
        }


def _noisy_n_lambda(rgb: Tensor) -> Tensor:
    planes = n_lambda(rgb)
    noise = torch.randn(planes.shape, generator=torch.Generator().manual_seed(0))
    return planes + noise.to(planes) * 0.05**0.5


def run(grid: Grid) -> tuple[str, list[Section]]:
    pairs = (
        [" ".join(pair) for pair in combinations(("rgb", "comp", "n-lambda"), 2)]
        if grid.scale == "paper"
        else ["rgb n-lambda"]
    )
    # Each table's title, text and rows.
    tables = {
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
            ["rgb", *(f"{how} {pair}" for how in _FUSIONS for pair in pairs)],
        ),
        "Table 10: two RGB models": (
            "Whether an average gains from the invariant, or from any second network.",
            ["rgb", "average rgb n-lambda", "average rgb rgb"],
        ),
        "Noise on the invariant": (
            "The same trained networks, with Gaussian noise of variance 0.05 added to Nλ.",
            [f"{noisy}{how} rgb n-lambda" for how in ("sum", "concat") for noisy in ("", "noisy ")],
        ),
    }
    # At small, only the first table has both norms.
    norms = {title: _NORMS[: grid.pick(1, 1 if number else 2, 2)] for number, title in enumerate(tables)}
    seeds, found = range(grid.pick(1, 3, 3)), tasks(grid, "cityscapes")
    cells = [Cell(grid, task, row, "batch", seed) for row in _HEADLINE for task in found for seed in seeds]
    cells += [
        Cell(grid, task, row, norm)
        for title, (_, rows) in tables.items()
        for row in rows
        for task in found
        for norm in norms[title]
    ]
    grid.share(
        [cell.result for cell in sorted(cells, key=lambda cell: cell.row.startswith(("average", "cmode", "noisy")))]
    )

    tests = [(task, test) for task in found for test in task.tests]
    headline = {
        row: [
            with_spread([Cell(grid, task, row, "batch", seed).result()[test] for seed in seeds]) for task, test in tests
        ]
        for row in _HEADLINE
    }
    table = Table(
        ["", *(f"{task.name} {test}" for task, test in tests)], [[row, *values] for row, values in headline.items()]
    )
    sections = [
        Section(
            "RGB against W",
            "Batch norm. ± is the standard deviation over seeds; the tables after this one have seed 0 alone.",
            [table],
        )
    ]
    sections += [_section(grid, title, text, rows, tests, norms[title]) for title, (text, rows) in tables.items()]
    if grid.scale == "paper":
        best = {
            row: [Cell(grid, found[0], row, "batch").result()["night"]] for row in ("refinenet", "refinenet-average")
        }
        sections.append(
            Section(
                "Table 11",
                "RefineNet.",
                [beside_paper(["night"], best, {"refinenet": [34.0], "refinenet-average": [37.5]})],
            )
        )
    network = grid.pick(
        "a toy network, for 12 steps on 8 frames",
        "a pretrained ResNet-18 with the light head, for 200 steps at 320×240, since FC-DenseNet is too slow on a CPU",
        "FC-DenseNet",
    )
    return (
        f"mIoU in percent, with {network}. The thesis trains FC-DenseNet on Cityscapes "
        "and scores night on Nighttime Driving, so compare orderings, not values.",
        sections,
    )


def _section(
    grid: Grid, title: str, text: str, rows: list[str], tests: list[tuple[Task, str]], norms: tuple[str, ...]
) -> Section:
    columns = {
        f"{task.name} {test}, {norm[0].upper()}N": partial(Cell, grid, task, norm=norm)
        for norm in norms
        for task, test in tests
    }
    names = [test for _ in norms for _, test in tests]
    ours = {row: [cell(row).result()[test] for cell, test in zip(columns.values(), names, strict=True)] for row in rows}
    dark = {column: [ours[row][index] for row in rows] for index, column in enumerate(columns) if names[index] != "day"}
    table = beside_paper(list(columns), ours, _PAPER, ["day, BN", "night, BN", "day, IN", "night, IN"])
    return Section(title, text, [table], [plots.bars(rows, dark, "mIoU (%)")])
