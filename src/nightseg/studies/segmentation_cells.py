"""Training and scoring one row of the segmentation study."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nightseg.nn.representations import Fixed
from nightseg.physics.invariants import n_lambda
from nightseg.predict.load import load
from nightseg.predict.segmenter import Segmenter
from nightseg.studies.adaptation_cells import AdaptationCell, scale_settings
from nightseg.studies.grid import Grid
from nightseg.studies.streets import Task

FUSIONS = ("stack", "concat", "sum", "average", "cmode")
_REDUCED = {"augment.night": 0, "loss.points": None, "model.head": "light"}
_SMOKE = _REDUCED | {"model.encoder": "toy-norm", "size": [96, 128], "crop": [64, 64], "optimiser.rate": 0.01}
_SMALL = _REDUCED | {"model.encoder": "resnet18.a1_in1k", "size": [240, 320], "crop": [128, 128], "batch": 6}
_SMALL |= {"optimiser.encoder_factor": 0.3}
# At night scale the network is RefineNet, so with batch norm these rows are the adaptation study's.
_ADAPTATION_ROWS = {"rgb": "RefineNet", "W": "W-RefineNet"}


@dataclass(frozen=True)
class SegmentationCell:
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
        if same := self._same_in_adaptation():
            return same.result()
        return self.grid.cell(self.name, lambda: self.task.scores(self._model()))

    def _same_in_adaptation(self) -> AdaptationCell | None:
        if self.grid.scale != "night" or self.norm != "batch" or self.row not in _ADAPTATION_ROWS:
            return None
        return AdaptationCell(replace(self.grid, name="adaptation"), self.task, _ADAPTATION_ROWS[self.row], self.seed)

    def _finished_run(self, row: str, seed_shift: int = 0) -> str:
        """The run folder of another row with the same norm, trained first if need be."""
        other = replace(self, row=row, seed=self.seed + seed_shift)
        if same := other._same_in_adaptation():
            return str(same.finished_run())
        other.result()
        return str(self.grid.work / other.name)

    def _model(self) -> Segmenter:
        if not self.row.startswith("noisy "):
            return load(self._train(), device=self.grid.device)
        model = load(self._finished_run(self.row.removeprefix("noisy ")), device=self.grid.device)
        for layer in model.network.modules():
            if isinstance(layer, Fixed) and layer.function is n_lambda:
                layer.function = _noisy_n_lambda
        return model

    def _train(self) -> Path:
        grid, kind = self.grid, self.row.split()[0]
        if kind.startswith("refinenet"):
            return grid.train(self.name, self.task.train, {}, recipe=self.row)
        thesis_recipe = f"fc-densenet-{kind}" if kind in FUSIONS else "fc-densenet"
        recipe, settings = grid.by_scale(
            smoke=("default", _SMOKE | {"steps": 12}),
            small=("default", _SMALL | {"steps": 200}),
            night=("refinenet", scale_settings(grid, "refinenet")),
            paper=(thesis_recipe, {}),
        )
        settings = settings | {"model.norm": self.norm} | self._row_settings()
        return grid.train(self.name, self.task.train, settings, recipe=recipe, seed=self.seed)

    def _row_settings(self) -> dict[str, Any]:
        kind, *inputs = self.row.split()
        if not inputs:
            return {"model.input": kind}
        if kind == "fine-tune":
            return {"model.input": inputs[0], "init": self._finished_run("rgb"), "stem": "reset"}
        if kind == "distil":
            return {
                "model.input": inputs[0],
                "objective": "distil",
                "teacher": self._finished_run("rgb"),
                "distil": {"temperature": 5, "soft": 1, "hard": 0.03},
            }
        if kind == "stack":
            return {"model.input": inputs}
        if kind in ("concat", "sum"):
            return {"model.input": inputs[0], "model.beside": [{"input": inputs[1]}], "model.fusion": kind}
        # The thesis's invariant experts are the fine-tuned ones. A second RGB expert takes the next seed.
        first, second = (planes if planes in ("rgb", "W") else f"fine-tune {planes}" for planes in inputs)
        experts = [self._finished_run(first), self._finished_run(second, int(first == second))]
        return {"experts": experts, "model.fusion": kind}


def _noisy_n_lambda(rgb: Tensor) -> Tensor:
    planes = n_lambda(rgb)
    noise = torch.randn(planes.shape, generator=torch.Generator().manual_seed(0))
    return planes + noise.to(planes) * 0.05**0.5
