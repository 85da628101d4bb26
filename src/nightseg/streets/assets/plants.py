"""Trees, bushes and grass, made of many small triangles. `distance` from the camera sets how small."""

import math

import numpy as np

from nightseg.streets.draws import Draws
from nightseg.streets.materials import Material
from nightseg.streets.shapes import Mesh, Thing, tube, unit

_GREENS = ((0.25, 0.36, 0.14), (0.3, 0.42, 0.16), (0.2, 0.3, 0.15), (0.38, 0.45, 0.2), (0.3, 0.36, 0.2))
_AUTUMN = (0.52, 0.42, 0.18)
_MOST_LEAVES = 7000


def tree(draws: Draws, distance: float, winter: bool = False) -> Thing:
    bark = Material("vegetation", draws.shade_of((0.3, 0.25, 0.2), 0.25, (0.45, 0.42, 0.36)), grime=0.9, bumps=0.6)
    height, random = draws.uniform(5.5, 14), draws.generator
    if draws.chance(0.1):
        return _conifer(draws, bark, height, distance)
    fork = np.array([draws.uniform(-0.3, 0.3), height * draws.uniform(0.22, 0.36), draws.uniform(-0.3, 0.3)])
    girth, spread = height * draws.uniform(0.012, 0.026), height * draws.uniform(0.24, 0.45)
    parts: Thing = [tube(bark, [(0, 0, 0), fork * (0.2, 0.3, 0.7), fork], girth * np.array([1.3, 1, 0.9]))]
    reach = np.array([spread, 0.42 * (height - fork[1]), spread])
    tips = fork + (0, 0.55 * (height - fork[1]), 0) + unit(random.normal(size=(6, 3))) * 0.7 * reach
    for tip in tips:
        elbow = (fork + tip) / 2 + random.normal(0, 0.05 * height, 3)
        parts.append(tube(bark, [fork, elbow, tip], girth * np.array([0.65, 0.4, 0.15]), 4))
    clumps = np.repeat(tips, 7, 0) + random.normal(0, 0.3, (42, 3)) * reach
    starts = np.repeat(0.75 * tips + 0.25 * fork, 7, 0)
    parts.append(_blades(bark, starts, clumps - starts, random.normal(0, 0.05, (42, 3))))
    if winter:
        along = np.repeat(starts, 30, 0) + random.random((1260, 1)) * np.repeat(clumps - starts, 30, 0)
        twigs = random.normal((0, 0.5, 0), 0.6, (1260, 3))
        return [*parts, _blades(bark, along, twigs, random.normal(0, 0.014 + 0.0004 * distance, (1260, 3)))]
    return [*parts, _foliage(draws, clumps, 0.13 * spread + 0.15, 22 * spread**2, distance)]


def bush(draws: Draws, size: tuple[float, float, float], distance: float) -> Thing:
    """A shrub, or a hedge if it is long."""
    width, height, length = size
    clumps = draws.generator.uniform((-0.4, 0.1, -0.5), (0.4, 0.85, 0.5), (int(14 + 7 * length), 3)) * size
    return [_foliage(draws, clumps, 0.1 + 0.08 * height, 7 * (length + width) * height, distance, 0.6)]


def tufts(draws: Draws, lawn: Material, width: float, length: float) -> Thing:
    """Blades of grass on a patch."""
    random, count = draws.generator, min(int(60 * width * length), 1500)
    roots = random.uniform(-0.5, 0.5, (count, 3)) * (width, 0, length)
    blades = random.normal((0, 1, 0), 0.4, (count, 3)) * draws.log_uniform(0.05, 0.25)
    return [_blades(lawn, roots, blades, random.normal(0, 0.025, (count, 3)))]


def _conifer(draws: Draws, bark: Material, height: float, distance: float) -> Thing:
    up, angle = draws.generator.uniform(0.12, 1, 120), draws.generator.uniform(0, 2 * math.pi, 120)
    radius = 0.26 * height * (1 - up) * draws.generator.uniform(0.4, 1, 120)
    clumps = np.column_stack([radius * np.cos(angle), up * height, radius * np.sin(angle)])
    return [
        tube(bark, [(0, 0, 0), (0, height, 0)], (0.2, 0.03)),
        _foliage(draws, clumps, 0.25, 1.8 * height**2, distance),
    ]


def _foliage(draws: Draws, clumps: np.ndarray, radius: float, area: float, distance: float, leaf: float = 1) -> Mesh:
    """Leaves of about `area` square metres in all, around the clumps' centres."""
    leaves = Material("vegetation", draws.shade_of(*_GREENS, *_GREENS, _AUTUMN), texels_per_metre=8, grime=0.5)
    leaves.tint(draws.generator.normal(1, 0.16, (8, 8, 1)) + draws.generator.normal(0, 0.04, (8, 8, 3)))
    size = max(leaf * 0.09 + 0.0035 * distance, math.sqrt(area / _MOST_LEAVES / 1.5))
    count, random = int(area / size**2 / 1.5) + 1, draws.generator
    centres = clumps[random.integers(len(clumps), size=count)] + random.normal(0, radius, (count, 3)).clip(
        -1.8 * radius, 1.8 * radius
    ) * (1, 0.7, 1)
    return _blades(leaves, centres, *random.normal(0, size, (2, count, 3)))


def _blades(material: Material, roots: np.ndarray, lengths: np.ndarray, widths: np.ndarray) -> Mesh:
    points = np.stack([roots - widths / 2, roots + widths / 2, roots + lengths], 1).reshape(-1, 3)
    return Mesh(material, points, np.arange(len(points)).reshape(-1, 3), np.repeat(roots[:, ::2] + roots[:, 1:2], 3, 0))
