"""The report on the thesis's 3DMNIST experiments: which parts of a network make it sensitive to the light."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from nightseg.data.dataset import evenly_spaced
from nightseg.data.layouts import open_dataset
from nightseg.data.pictures import read_picture, to_float
from nightseg.locate import locate
from nightseg.model.store import read_model
from nightseg.nn.representations import representation
from nightseg.predict.invariant import draw
from nightseg.report import plots
from nightseg.report.page import Section, Table, picture
from nightseg.runtimes.pytorch import to_tensor
from nightseg.studies.digits import TEST_SETS, render_3dmnist
from nightseg.studies.grid import Grid
from nightseg.studies.publishing import beside_paper, over_seeds
from nightseg.studies.robustness_cells import LARGE_NETWORKS, TOY_NETWORKS, accuracies

# Accuracy on Baseline, Dark, Local and Color.
_PAPER = {
    "ResNet-18 rgb": (98.5, 10.4, 21.2, 10.1),
    "ResNet-18 comp": (98.6, 98.5, 98.6, 98.5),
    "ResNet-18 n-lambda": (98.2, 97.9, 95.1, 29.6),
    "VGG16 rgb": (98.6, 98.1, 97.4, 96.4),
    "VGG16 comp": (98.6, 98.6, 98.6, 98.5),
    "VGG16 n-lambda": (98.4, 98.5, 97.0, 89.9),
    "Base": (96.3, 95.8, 92.3, 93.3),
    "Res": (98.1, 97.8, 95.2, 97.1),
    "BN": (96.4, 32.0, 46.4, 63.0),
    "GAP": (94.4, 93.8, 71.0, 42.2),
    "Extended GAP": (97.1, 96.2, 83.0, 57.8),
    "IN": (93.8, 94.2, 64.6, 93.5),
    "IN+BN": (95.4, 96.1, 66.0, 93.3),
    "IS": (93.4, 93.4, 11.9, 93.2),
}
_PAPER_PARAMETERS = {"Base": [9898], "Res": [33034], "BN": [10090], "GAP": [7338], "Extended GAP": [47018]}
_PAPER_MEANS = {
    "baseline": ("0.25 0.48 0.34",),
    "dark": ("0.10 0.19 0.14",),
    "local": ("0.14 0.24 0.18",),
    "color": ("0.10 0.36 0.34",),
}
_SHORT_RUNS = " At this scale the runs are short, and use Adam in place of RMSProp."


def run(grid: Grid) -> tuple[str, list[Section]]:
    counts, mnist = grid.by_scale((600, 100), (11_000, 1000), (11_000, 1000)), grid.dataset("mnist")
    data = grid.prepared(f"3dmnist-{counts[0]}", lambda folder: render_3dmnist(mnist, folder, *counts))
    names = [*(LARGE_NETWORKS if grid.scale != "smoke" else ()), *TOY_NETWORKS]
    seeds = {name: range(grid.by_scale(1, 3 if name in ("BN", "IN") else 1, 3)) for name in names}
    grid.run_unclaimed([partial(accuracies, grid, data, name, seed) for name in names for seed in seeds[name]])
    cells = {name: [accuracies(grid, data, name, seed) for seed in seeds[name]] for name in names}

    def section(title: str, text: str, members: list[str]) -> Section:
        rows = {name: [over_seeds([cell[test] for cell in cells[name]]) for test in TEST_SETS] for name in members}
        means = {test: [float(np.mean([cell[test] for cell in cells[name]])) for name in members] for test in TEST_SETS}
        return Section(
            title, text, [beside_paper(TEST_SETS, rows, _PAPER)], [plots.bars(members, means, "accuracy (%)")]
        )

    toys = section(
        "Tables 5 and 4.2",
        "The toy networks. The thesis counts batch norm's 96 running statistics as parameters.",
        list(_PAPER_PARAMETERS),
    )
    toys.tables.append(
        beside_paper(
            ["parameters"], {name: [cells[name][0]["parameters"]] for name in _PAPER_PARAMETERS}, _PAPER_PARAMETERS
        )
    )
    sections = [_test_sets(data)]
    if grid.scale != "smoke":
        text = "Large networks, from scratch. VGG16 ends in one dense layer, not three."
        sections.append(section("Table 3", text, list(LARGE_NETWORKS)))
    sections += [
        toys,
        section(
            "Table 6",
            "The BN toy network with batch norm, instance norm, both, and input standardisation.",
            ["BN", "IN", "IN+BN", "IS"],
        ),
        _activations(grid.work / "Extended GAP-0", data),
    ]
    frames = len(open_dataset(data, "train"))
    return (
        f"Accuracy in percent on 3DMNIST, rendered with Mitsuba: {frames} training digits, "
        f"and {counts[1]} others under four lights. ± is the standard deviation over seeds."
        + ("" if grid.scale == "paper" else _SHORT_RUNS),
        sections,
    )


def _pictures(data: Path, test: str, most: int) -> list[np.ndarray]:
    dataset = open_dataset(f"{data}:test_{test}")
    return [read_picture(dataset.frames[index].picture) for index in evenly_spaced(len(dataset), most)]


def _test_sets(data: Path) -> Section:
    samples = {test: _pictures(data, test, 200) for test in TEST_SETS}
    rows = {}
    for test, pictures in samples.items():
        channels = to_float(np.stack(pictures)).reshape(-1, 3).T
        rows[test] = [f"{plane.mean():.2f} ± {plane.std():.2f}" for plane in channels]
    strips = [
        (
            name,
            [
                picture(draw(representation(name), pictures[len(pictures) // 3]), test)
                for test, pictures in samples.items()
            ],
        )
        for name in ("rgb", "comp", "n-lambda")
    ]
    return Section(
        "Figure 3 and Table 4.3",
        "The test sets, and their channels' statistics.",
        [beside_paper("RGB", rows, _PAPER_MEANS, ["means"])],
        strips=strips,
    )


@torch.inference_mode()
def _activations(run: Path, data: Path) -> Section:
    network = read_model(locate(run))[0]
    features = {
        test: network.encode(torch.cat([to_tensor(one, torch.device("cpu")) for one in _pictures(data, test, 50)]))[-1]
        for test in TEST_SETS
    }
    baseline = features.pop("baseline")
    active = baseline > 0.05 * baseline.max()
    ratios = {test: (feature / baseline)[active] for test, feature in features.items()}

    def histogram(values: torch.Tensor, top: float) -> tuple[list[float], list[float]]:
        counts, edges = np.histogram(values.numpy(), 40, (0, top))
        return ((edges[1:] + edges[:-1]) / 2).tolist(), (100 * counts / values.numel()).tolist()

    pooled = [feature.mean((2, 3)) for feature in (baseline, features["color"])]
    changes = {
        "single neurons": (features["color"] - baseline).abs() / baseline.mean(),
        "pooled maps": (pooled[1] - pooled[0]).abs() / baseline.mean(),
    }
    figures = [
        plots.lines(
            {test: histogram(values, 1.6) for test, values in ratios.items()},
            "activation ÷ its value on Baseline",
            "neurons (%)",
            "Figure 4.2",
        ),
        plots.lines(
            {name: histogram(values, 2) for name, values in changes.items()},
            "change on Color ÷ mean activation",
            "share (%)",
            "Figure 4",
        ),
    ]
    quartiles = [
        [test, *(f"{value:.2f}" for value in np.percentile(values.numpy(), [25, 50, 75]))]
        for test, values in ratios.items()
    ]
    text = "The extended GAP network's last feature. In the thesis, Dark's gain of 0.4 passes through unchanged."
    return Section(
        "Activations",
        text,
        [Table(["ratio to Baseline", "lower quartile", "median", "upper quartile"], quartiles)],
        figures,
    )
