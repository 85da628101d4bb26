"""The thesis's chapter 5: learn a colour invariant from pairs of pictures under two lights."""

import colorsys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save
from torch import Tensor

from nightseg.data.pictures import read_picture, to_bytes
from nightseg.files import atomic
from nightseg.nn.dlinv import Decomposer
from nightseg.physics import invariants
from nightseg.report import plots
from nightseg.report.page import Figure, Section, Table, picture
from nightseg.runtimes.pytorch import to_tensor
from nightseg.studies.grid import Grid
from nightseg.studies.objects import FRONT, SIDE, Objects, real_objects, study_objects
from nightseg.training.cluster import launch
from nightseg.training.loop import Loop
from nightseg.training.objective import Batch, Losses, Objective
from nightseg.training.recipe import Optimiser, Recipe

_LEVELS = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)


class Decompose(Objective):
    """DLInv (the thesis's equation 5.1), on "first" and "second": the same scenes under two lights."""

    def __init__(self, recipe: Recipe, decomposer: Decomposer) -> None:
        super().__init__(recipe)
        self.decomposer = decomposer

    def forward(self, batch: Batch) -> Losses:
        pictures = torch.cat([batch["first"], batch["second"]])
        reflectance, shading = self.decomposer(pictures)
        return {
            "reconstruction": 2 * F.l1_loss(reflectance * shading, pictures),
            "invariance": F.l1_loss(*reflectance.chunk(2)),
            "activity": 2e-4 * (reflectance.square().mean() + shading.square().mean()),
        }


def run(grid: Grid) -> tuple[str, list[Section]]:
    objects, origin = study_objects(grid)
    seen, unseen = objects[: len(objects) * 4 // 5], objects[len(objects) * 4 // 5 :]
    weights, decomposer = grid.work / "decomposer.safetensors", Decomposer()
    grid.cell("training", lambda: _train(seen, grid.pick(600, 4000, 50_000), weights))
    decomposer.load_state_dict(load_file(weights))
    _write(grid.out / "reflectance.safetensors", decomposer.reflectance)
    views = {
        "rgb": lambda rgb: rgb,
        "normalised-rgb": invariants.normalised_rgb,
        "comp": invariants.comprehensive,
        "dlinv": decomposer.reflectance,
    }
    with torch.inference_mode():
        sections = [_decomposition(decomposer, views, unseen, real_objects(grid)[:2]), _hue(views), _noise(views)]
    return (
        f"{origin} Trained on {len(seen)} of them. To use this encoder, "
        "set model.input=dlinv, and reflectance to the file reflectance.safetensors beside this page.",
        sections,
    )


def _read(path: Path) -> Tensor:
    return to_tensor(read_picture(path), torch.device("cpu"))


def _pixel_pairs(objects: Objects) -> Tensor:
    """2×3×P: the pixels that either light reaches, thinned to at most 2,000 an object."""
    pairs = [torch.cat([_read(lights[FRONT]), _read(lights[SIDE])]).flatten(2) for lights in objects]
    pairs = [pair[..., pair.amax((0, 1)) > 0.08] for pair in pairs]
    return torch.cat([pair[..., :: pair.shape[2] // 2000 + 1] for pair in pairs], 2)


def _train(objects: Objects, steps: int, weights: Path) -> dict[str, Any]:
    pixels = _pixel_pairs(objects)

    def batch_at(step: int) -> dict[str, Tensor]:
        # The encoders see one pixel at a time, so random pixels serve as well as whole pictures.
        first, second = pixels[..., np.random.default_rng(step).integers(pixels.shape[2], size=(32, 32))].split(1)
        return {"first": first, "second": second}

    torch.manual_seed(0)
    decomposer = Decomposer()
    recipe = Recipe(steps=steps, optimiser=Optimiser("adam", 1e-3, weight_decay=0, warmup=0, clip=None))
    Loop(launch("cpu"), Decompose(recipe, decomposer), len(objects)).run(batch_at)
    decomposer.balance_(batch_at(0)["first"])
    _write(weights, decomposer)
    return {}


def _write(path: Path, module: torch.nn.Module) -> None:
    with atomic(path) as partial:
        partial.write_bytes(save(module.state_dict()))


def _show(planes: Tensor, caption: str) -> Figure:
    return picture(to_bytes(planes[0].permute(1, 2, 0).squeeze(2).numpy()), caption)


def _decomposition(decomposer: Decomposer, views: dict[str, Any], unseen: Objects, real: Objects) -> Section:
    pixels = _pixel_pairs(unseen)[..., None]
    reflectance, shading = decomposer(pixels)
    rows: list[list[Any]] = []
    for name, view in views.items():
        first, second = view(pixels)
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
        rgb = _read(path)
        own, shade = decomposer(rgb)
        parts = {"picture": rgb, "reflectance": own, "shading": shade, "product": own * shade}
        parts |= {name: views[name](rgb) for name in ("normalised-rgb", "comp")}
        section.strips.append((path.name, [_show(planes, name) for name, planes in parts.items()]))
    return section


def _hue(views: dict[str, Any]) -> Section:
    hues = torch.tensor([colorsys.hsv_to_rgb(step / 180, 0.8, 1) for step in range(180)]).T
    chart = (hues[:, None] * torch.linspace(1, 0.05, 90)[:, None])[None]
    figures = [
        _show(views[name](chart) / views[name](chart).max(), name) for name in ("rgb", "normalised-rgb", "dlinv")
    ]
    return Section(
        "Hue", "Hue runs across and brightness down. An invariant has no change downwards.", strips=[("", figures)]
    )


def _noise(views: dict[str, Any]) -> Section:
    generator = torch.Generator().manual_seed(0)
    paints = torch.rand(1, 3, 64, 64, generator=generator) * 0.8 + 0.2
    noise = torch.randn(paints.shape, generator=generator) * 2 / 255
    curves = {
        name: [
            100
            * float(
                (view((paints * level + noise).clamp_min(0)) - view(paints * level)).std() / view(paints * 0.8).std()
            )
            for level in _LEVELS
        ]
        for name, view in views.items()
    }
    text = "What sensor noise of two levels adds to each output, in percent of its spread over bright random colours."
    table = Table(["brightness", *map(str, _LEVELS)], [[name, *values] for name, values in curves.items()])
    return Section(
        "Noise",
        text,
        [table],
        [plots.lines({name: (_LEVELS, values) for name, values in curves.items()}, "brightness", "noise (%)")],
    )
