"""Fences and walls, as one section that is repeated. A section runs along z, centred on the origin."""

from dataclasses import replace

import numpy as np

from nightseg.streets.assets.furniture import metal
from nightseg.streets.assets.surfaces import masonry, wall_colour
from nightseg.streets.draws import Draws
from nightseg.streets.materials import Material
from nightseg.streets.shapes import Mesh, Points, Thing, box, panel

SECTION = 3.0


def fence(draws: Draws, tallest: float = 2.6) -> Thing:
    kind = draws.weighted({"railing": 4, "boards": 2, "mesh": 2.5, "rails": 2})
    height, half = draws.uniform(0.95, min(tallest, 1.3) if kind == "rails" else tallest), SECTION / 2
    paint = metal(draws, "fence")
    if kind == "boards":
        paint = Material("fence", draws.shade_of((0.45, 0.34, 0.24), (0.55, 0.48, 0.4), 0.85, 0.3), grime=0.7)
    levels = np.linspace(0.15, height - 0.1, draws.integer(3, 4) if kind == "rails" else 2)
    parts: Thing = [box(paint, (0, y, 0), (0.05, draws.uniform(0.04, 0.07), SECTION)) for y in levels]
    parts += [box(paint, (0, 0, z), (0.08, height + 0.05, 0.08)) for z in (-half, 0)[: draws.integer(1, 2)]]
    uprights = np.arange(-half, half, draws.uniform(0.11, 0.18))
    if kind == "railing":
        parts.append(_joined([box(paint, (0, 0.1, z), (0.022, height - 0.1, 0.025)) for z in uprights]))
    elif kind == "boards":
        board = (uprights[1] + half) * draws.uniform(0.55, 0.92)
        parts.append(_joined([box(paint, (0.03, 0.05, z), (0.025, height, board)) for z in uprights]))
    elif kind == "mesh":
        wires = [_wire(paint, (0, 0, z), (0, height, slant * height)) for z in uprights for slant in (-0.6, 0.6)]
        parts.append(_joined(wires))
    return [*parts, replace(panel(paint, (0, 0.1, -half), (0, 0, SECTION), (0, height - 0.15, 0)), mask_only=True)]


def low_fence(draws: Draws) -> Thing:
    return fence(draws, 1.3)


def guard_rail(draws: Draws) -> Thing:
    steel = Material("fence", draws.shade_of(0.6, 0.7), grime=0.5)
    beams = [
        box(steel, (0, y, 0), (wide, 0.11, SECTION + 0.05)) for y, wide in ((0.44, 0.16), (0.55, 0.06), (0.66, 0.16))
    ]
    return [*beams, box(steel, (0, 0, 0), (0.12, 0.72, 0.12))]


def wall(draws: Draws) -> Thing:
    colour, height = wall_colour(draws), draws.log_uniform(0.7, 5.5)
    stone, coping = masonry(draws, "wall", colour, (SECTION, height), 40), Material("wall", 0.9 * colour, grime=0.6)
    if draws.chance(0.2):  # graffiti
        stone.text(draws.word(2, 4), (0.4, 0.2 * height, 2, 0.5 * height), draws.hue(0.6, 0.5))
    parts: Thing = [
        box(stone, (0, 0, 0), (0.3, height, SECTION + 0.04)),
        box(coping, (0, height, 0), (0.4, 0.08, SECTION + 0.04)),
    ]
    return parts + ([box(stone, (0, 0, SECTION / 2), (0.5, height + 0.2, 0.45))] if draws.chance(0.4) else [])


def concrete_barrier(draws: Draws) -> Thing:
    concrete, height = (
        Material("wall", draws.shade_of(0.55, 0.68, (0.66, 0.63, 0.55), 0.45, (0.75, 0.3, 0.15)), grime=0.6),
        draws.uniform(0.8, 1.2),
    )
    slopes = [panel(concrete, (x * 0.34, 0, -1.48), (0, 0, 2.96), (-x * 0.24, 0.35, 0)) for x in (-1, 1)]
    return [box(concrete, (0, 0, 0), (0.24, height, SECTION - 0.04)), *slopes]


def _wire(material: Material, start: Points, along: Points) -> Mesh:
    return panel(material, start, (0.008, 0, 0.014), along)


def _joined(meshes: list[Mesh]) -> Mesh:
    """Flat meshes of one material and one shape as one, which is quicker to place."""
    first = meshes[0]
    faces = np.vstack([first.faces + index * len(first.points) for index in range(len(meshes))])
    points = np.vstack([mesh.points for mesh in meshes])
    return Mesh(first.material, points, faces, points[:, :0:-1] * (5, 0.3))
