"""The thesis's Table 2: find each object again after its light has moved or changed colour."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nightseg.data.pictures import read_picture
from nightseg.nn.representations import REPRESENTATIONS, representation
from nightseg.predict.invariant import draw
from nightseg.report import plots
from nightseg.report.page import Section, Table, picture
from nightseg.runtimes.pytorch import to_tensor
from nightseg.studies.grid import Grid
from nightseg.studies.objects import EVEN, SIDE, WARM, real_objects, study_objects
from nightseg.studies.publishing import beside_paper

_NAMES = [name for name in REPRESENTATIONS if name not in ("grey", "log-rgb", "lifted-rgb", "W-mean-subtracted")]
# Percent of 1,000 queries at rank 1, after the light moved and after it changed colour.
_PAPER = {
    "rgb": (48.3, 99.7),
    "normalised-rgb": (81.9, 52.4),
    "dichromatic": (80.4, 31.0),
    "comp": (82.0, 90.9),
    "hue-ratio": (66.2, 21.5),
    "c-lambda": (73.8, 36.2),
    "n-lambda": (79.6, 97.3),
}


def run(grid: Grid) -> tuple[str, list[Section]]:
    objects, origin = study_objects(grid)

    def measure(name: str) -> dict[str, Any]:
        queries, moved, tinted = (features(name, [lights[tag] for lights in objects]) for tag in (EVEN, SIDE, WARM))
        return {"direction": ranks(queries, moved).tolist(), "colour": ranks(queries, tinted).tolist()}

    rows = {}
    for name in _NAMES:
        cell = grid.cell(f"{name}-{len(objects)}", partial(measure, name))
        found = [torch.tensor(cell[change]).double() for change in ("direction", "colour")]
        rows[name] = [
            *(100 * float((one == 1).double().mean()) for one in found),
            *(float(one.mean()) for one in found),
        ]
    changes = ["rank 1 (%), direction", "rank 1 (%), colour"]
    table = beside_paper([*changes, "mean rank, direction", "mean rank, colour"], rows, _PAPER, changes)
    plot = plots.bars(
        _NAMES,
        {change: [row[n] for row in rows.values()] for n, change in enumerate(("direction", "colour"))},
        "found first (%)",
    )
    strips = [
        (light, [picture(draw(representation(name), read_picture(objects[1][tag])), name) for name in (*_PAPER, "W")])
        for light, tag in (("Even light", EVEN), ("Light from one side", SIDE), ("Warm light", WARM))
    ]
    text = "Each evenly lit picture is matched to those under the other light, by the sum of absolute differences."
    return origin, [Section("Table 2", text, [table], [plot], strips), *_real_pairs(grid)]


@torch.inference_mode()
def features(name: str, paths: Sequence[Path]) -> Tensor:
    """One row for each picture: its planes in the representation `name`, flattened."""
    layer = representation(name)
    return torch.cat([layer.planes(to_tensor(read_picture(path), torch.device("cpu"))).flatten(1) for path in paths])


def ranks(queries: Tensor, targets: Tensor) -> Tensor:
    """Where target i comes among all targets, for query i. A tie counts against it."""
    distances = torch.cdist(queries, targets, p=1)
    return (distances <= distances.diagonal()[:, None]).sum(1)


def _real_pairs(grid: Grid) -> list[Section]:
    pairs = [list(lights.values()) for lights in real_objects(grid) if len(lights) == 2]
    if len(pairs) < 2:
        return []
    rows: list[list[Any]] = []
    for name in _NAMES:
        first, second = (features(name, side) for side in zip(*pairs, strict=True))
        distances = torch.cdist(first, second, p=1)
        others = (distances.sum() - distances.trace()) / (len(pairs) - 1)
        rows.append([name, int((ranks(first, second) == 1).sum()), f"{distances.trace() / others:.2f}"])
    text = f"{len(pairs)} real ALOI objects, each under two lights. A lower ratio is better."
    return [Section("Real pairs", text, [Table(["", "found first", "distance to itself ÷ to the others"], rows)])]
