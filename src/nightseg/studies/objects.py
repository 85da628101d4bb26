"""Objects under several lights: ALOI if it is there, else rendered stand-ins under ALOI's file names."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nightseg.data.layouts import open_dataset
from nightseg.data.pictures import write_picture
from nightseg.errors import NightsegError
from nightseg.physics.colour import black_body
from nightseg.progress import track
from nightseg.studies.grid import Grid
from nightseg.studies.rendering import encode, mitsuba, render, rgb

# ALOI's tags: all five lamps, the middle lamp, one side lamp, and all lamps turned down to 2175 K.
EVEN, FRONT, SIDE, WARM = "l8c1", "l3c1", "l1c1", "i110"
Objects = list[dict[str, Path]]


def by_object(folder: Path) -> Objects:
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    for frame in open_dataset(folder).frames:
        number, _, tag = frame.picture.stem.partition("_")
        found[number][tag] = frame.picture
    return list(found.values())


def real_objects(grid: Grid) -> Objects:
    folder = grid.optional_dataset("aloi")
    return by_object(folder) if folder.is_dir() else []


def study_objects(grid: Grid) -> tuple[Objects, str]:
    """The objects that have all four lights, and a sentence on where they came from."""
    complete = [lights for lights in real_objects(grid) if {EVEN, FRONT, SIDE, WARM} <= lights.keys()]
    if len(complete) >= 20:
        complete = complete[: grid.by_scale(30, 300, 1000)]
        return complete, f"{len(complete)} objects from ALOI (Geusebroek, Burghouts and Smeulders)."
    if grid.scale == "paper":
        grid.dataset("aloi", "png4")
        raise NightsegError(
            f"{grid.data / 'aloi'} lacks the lights {EVEN}, {FRONT}, {SIDE} or {WARM}. Unpack both archives."
        )
    count = grid.by_scale(30, 300, 0)
    folder = grid.prepared(f"objects-{count}", lambda folder: _render_objects(folder, count))
    return by_object(folder), (
        f"The full ALOI was not found, so this uses {count} objects rendered with Mitsuba, half matte and half glossy. "
        "Rendered objects obey the reflection model more closely than real ones."
    )


def _render_objects(folder: Path, count: int) -> None:
    place = mitsuba().ScalarTransform4f
    camera = {"type": "perspective", "fov": 32, "to_world": place().look_at([0, 0.8, 7], [0, 0, 0], [0, 1, 0])}
    warm = (black_body(torch.tensor(2175.0)) / black_body(torch.tensor(3075.0))).numpy()
    for number in track(range(1, count + 1), "Rendering objects", count):
        random = np.random.default_rng(number)
        shapes = _shapes(random, glossy=number % 2 == 0)
        lit = [render([*shapes, _lamp(degrees)], camera, (72, 96), 4)[..., :3] for degrees in (-60, -30, 0, 30, 60)]
        even = np.mean(lit, 0)
        for tag, light in ((EVEN, even), (FRONT, lit[2] * 0.85), (SIDE, lit[0]), (WARM, even * warm)):
            noisy = light + random.normal(size=light.shape) * np.sqrt(light / 8000 + 4e-4**2)
            write_picture(folder / f"{number}_{tag}.png", encode(noisy + 0.002))


def _lamp(degrees: float) -> dict[str, Any]:
    angle = np.radians(degrees)
    return {"type": "directional", "direction": [-np.sin(angle), -0.35, -np.cos(angle)], "irradiance": rgb(3.0)}


def _shapes(random: np.random.Generator, glossy: bool) -> list[Any]:
    mi, shapes = mitsuba(), []
    # Like household things, many are alike: a few shapes, and paints that are often dull.
    paints = random.uniform(0.15, 0.8, (3, 1)) * random.uniform(0.05, 1, (3, 3)) ** random.uniform(0, 1.5, (3, 1))
    for part in range(random.integers(1, 4)):
        pattern = mi.Bitmap(paints[random.choice(3, random.integers(2, 7, 2), p=(0.6, 0.3, 0.1))].astype(np.float32))
        paint = {"type": "bitmap", "bitmap": pattern, "filter_type": "nearest"}
        bsdf = (
            {"type": "roughplastic", "diffuse_reflectance": paint, "alpha": 0.15}
            if glossy
            else {"type": "diffuse", "reflectance": paint}
        )
        centre, size = random.uniform(-0.55, 0.55, 3) * (part > 0), random.uniform(0.7, 1) * (0.6 if part else 1)
        pose = mi.ScalarTransform4f().translate(centre.tolist()).rotate([0, 1, 0], random.uniform(0, 90))
        kind, stretch = (
            ("sphere", [size] * 3) if random.random() < 0.5 else ("cube", (size * random.uniform(0.5, 0.9, 3)).tolist())
        )
        shapes.append(mi.load_dict({"type": kind, "to_world": pose.scale(stretch), "bsdf": bsdf}))
    return shapes
