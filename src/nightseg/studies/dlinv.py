"""The report on the thesis's chapter 5: how invariant the learnt reflectance is, and how noisy in the dark."""

import colorsys
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from nightseg.data.pictures import to_bytes
from nightseg.nn.dlinv import Decomposer
from nightseg.physics import invariants
from nightseg.report import plots
from nightseg.report.page import Figure, Section, Table, picture
from nightseg.studies.dlinv_training import pixel_pairs, read_tensor, train_decomposer, write_weights
from nightseg.studies.grid import Grid
from nightseg.studies.objects import FRONT, SIDE, Objects, real_objects, study_objects

_LEVELS = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)


def run(grid: Grid) -> tuple[str, list[Section]]:
    objects, origin = study_objects(grid)
    seen, unseen = objects[: len(objects) * 4 // 5], objects[len(objects) * 4 // 5 :]
    weights, decomposer = grid.work / "decomposer.safetensors", Decomposer()
    grid.cell("training", lambda: train_decomposer(seen, grid.by_scale(600, 4000, 50_000), weights))
    decomposer.load_state_dict(load_file(weights))
    write_weights(grid.out / "reflectance.safetensors", decomposer.reflectance)
    representations = {
        "rgb": lambda rgb: rgb,
        "normalised-rgb": invariants.normalised_rgb,
        "comp": invariants.comprehensive,
        "dlinv": decomposer.reflectance,
    }
    with torch.inference_mode():
        sections = [
            _decomposition(decomposer, representations, unseen, real_objects(grid)[:2]),
            _hue(representations),
            _noise(representations),
        ]
    return (
        f"{origin} Trained on {len(seen)} of them. To use this encoder, "
        "set model.input=dlinv, and reflectance to the file reflectance.safetensors beside this page.",
        sections,
    )


def _show(planes: Tensor, caption: str) -> Figure:
    return picture(to_bytes(planes[0].permute(1, 2, 0).squeeze(2).numpy()), caption)


def _decomposition(decomposer: Decomposer, representations: dict[str, Any], unseen: Objects, real: Objects) -> Section:
    pixels = pixel_pairs(unseen)[..., None]
    reflectance, shading = decomposer(pixels)
    rows: list[list[Any]] = []
    for name, represent in representations.items():
        first, second = represent(pixels)
        rows.append(
            [name, f"{(first - second).abs().mean() / (first - first.mean((1, 2), keepdim=True)).abs().mean():.2f}"]
        )
    error = 255 * (reflectance * shading - pixels).abs().mean()
    text = (
        f"On unseen objects the product of reflectance and shading is off by {error:.1f} "
        "of 255 levels. The table divides the change that moving the light causes by the variation among pixels."
    )
    section = Section("Decomposition", text, [Table(["", "change under moved light"], rows)])
    paths = [lights[tag] for lights in unseen[:2] for tag in (FRONT, SIDE)] + [
        path for lights in real for path in list(lights.values())[:2]
    ]
    for path in paths:
        rgb = read_tensor(path)
        own, shade = decomposer(rgb)
        parts = {"picture": rgb, "reflectance": own, "shading": shade, "product": own * shade}
        parts |= {name: representations[name](rgb) for name in ("normalised-rgb", "comp")}
        section.strips.append((path.name, [_show(planes, name) for name, planes in parts.items()]))
    return section


def _hue(representations: dict[str, Any]) -> Section:
    hues = torch.tensor([colorsys.hsv_to_rgb(step / 180, 0.8, 1) for step in range(180)]).T
    chart = (hues[:, None] * torch.linspace(1, 0.05, 90)[:, None])[None]
    figures = [
        _show(representations[name](chart) / representations[name](chart).max(), name)
        for name in ("rgb", "normalised-rgb", "dlinv")
    ]
    return Section(
        "Hue", "Hue runs across and brightness down. An invariant has no change downwards.", strips=[("", figures)]
    )


def _noise(representations: dict[str, Any]) -> Section:
    generator = torch.Generator().manual_seed(0)
    paints = torch.rand(1, 3, 64, 64, generator=generator) * 0.8 + 0.2
    noise = torch.randn(paints.shape, generator=generator) * 2 / 255
    curves = {
        name: [
            100
            * float(
                (represent((paints * level + noise).clamp_min(0)) - represent(paints * level)).std()
                / represent(paints * 0.8).std()
            )
            for level in _LEVELS
        ]
        for name, represent in representations.items()
    }
    text = (
        "What sensor noise of two levels adds to each output, in percent of its deviation over bright random colours."
    )
    table = Table(["brightness", *map(str, _LEVELS)], [[name, *values] for name, values in curves.items()])
    return Section(
        "Noise",
        text,
        [table],
        [plots.lines({name: (_LEVELS, values) for name, values in curves.items()}, "brightness", "noise (%)")],
    )
