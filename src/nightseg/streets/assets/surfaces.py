"""Materials for large surfaces: asphalt, paving, grass and masonry."""

import numpy as np

from nightseg.streets.draws import Colour, Draws
from nightseg.streets.materials import Finish, Material

_BRICKS = ((0.52, 0.3, 0.23), (0.42, 0.26, 0.2), (0.62, 0.46, 0.34), (0.66, 0.58, 0.44), (0.35, 0.3, 0.28))
_RENDERS = (0.8, 0.65, 0.5, 0.36, (0.8, 0.76, 0.64), (0.72, 0.66, 0.56), (0.75, 0.62, 0.5), (0.55, 0.6, 0.64))


def asphalt(draws: Draws, wetness: float) -> Material:
    colour = draws.shade_of(0.3, 0.36, 0.42, 0.5, (0.5, 0.48, 0.44)) * (1 - 0.3 * wetness)
    finish = Finish(gloss=draws.uniform(0.05, 0.3) + 0.7 * wetness)
    road = Material("road", colour, finish, (14, 40), 18, draws.uniform(0.08, 0.4), draws.uniform(0.02, 0.07))
    for _ in range(draws.integer(0, 12)):  # repairs
        area = draws.uniform(0, 14), draws.uniform(0, 40), draws.log_uniform(0.5, 4), draws.log_uniform(0.8, 15)
        road.rectangle(*area, colour * draws.uniform(0.75, 1.15), finish)
    for _ in range(draws.integer(0, 16)):  # cracks
        steps = draws.generator.normal(draws.pick([(0, 0.5), (0.4, 0)]), 0.15, (draws.integer(4, 25), 2))
        road.line(steps.cumsum(0) + np.array([draws.uniform(0, 14), draws.uniform(0, 40)]), 0.04, colour * 0.6)
    for _ in range(3):  # manholes
        road.ellipse(draws.uniform(0, 14), draws.uniform(0, 40), 0.38, colour * 0.62, finish)
    tyre_tracks = np.convolve(draws.generator.normal(0, draws.uniform(0.01, 0.06), 268), np.hanning(17), "valid")
    road.tint(1 + 0.4 * tyre_tracks[None])
    return road


def paving(draws: Draws, wetness: float) -> Material:
    colour = draws.shade_of(0.3, 0.36, 0.42, 0.46, 0.52, 0.62, (0.64, 0.61, 0.54), (0.58, 0.55, 0.5), (0.54, 0.4, 0.35))
    slabs = Material(
        "sidewalk",
        colour,
        Finish(gloss=draws.uniform(0, 0.25) + 0.6 * wetness),
        (6, 6),
        32,
        draws.uniform(0.1, 0.4),
        0.05,
    )
    count = draws.pick([1, 1, 1, 3, 4, 4, 6, 12, 24])
    _courses(draws, slabs, colour * draws.uniform(0.65, 1), count, count, draws.uniform(0.02, 0.07))
    return slabs


def kerbstones(draws: Draws) -> Material:
    stones = Material(
        "sidewalk", draws.shade_of(0.33, 0.42, 0.5, 0.6, 0.7), size=(0.1, 2), texels_per_metre=20, grime=0.35
    )
    stones.rectangle(0, 0, 1, 0.04, 0.35)
    if draws.chance(0.15):
        stones.rectangle(0, 0, 1, 1, draws.pick([0.15, 0.15, (0.7, 0.2, 0.15), (0.8, 0.7, 0.2)]))
    return stones


def grass(draws: Draws) -> Material:
    colour = draws.shade_of((0.3, 0.4, 0.16), (0.36, 0.44, 0.2), (0.46, 0.44, 0.26), (0.4, 0.34, 0.25))
    lawn = Material("terrain", colour, size=(6, 6), texels_per_metre=24, grime=0.6, bumps=0.5)
    lawn.tint(draws.generator.normal(1, 0.16, (144, 144)))
    lawn.tint(draws.generator.normal(1, 0.04, (31, 31, 3)))
    return lawn


def wall_colour(draws: Draws) -> np.ndarray:
    return draws.shade_of(*_BRICKS, *_RENDERS)


def masonry(draws: Draws, label: str, colour: Colour, size: tuple[float, float], texels_per_metre: float) -> Material:
    """Bricks, blocks, concrete panels or plain render."""
    wall = Material(label, colour, size=size, texels_per_metre=texels_per_metre, grime=draws.uniform(0.1, 0.5))
    height, length = draws.pick([(0.12, 0.3), (0.12, 0.3), (0.3, 0.6), (0.22, 30), (1.5, 3), (30, 0.3), (30, 30)])
    rows, columns = max(round(size[1] / height), 1), max(round(size[0] / length), 1)
    _courses(draws, wall, colour * draws.uniform(0.6, 1.15), rows, columns, draws.uniform(0.02, 0.1))
    return wall


def _courses(draws: Draws, material: Material, joint: Colour, rows: int, columns: int, variety: float) -> None:
    """Divide a material into stones, with joints where its texels are fine enough to show them."""
    texel_rows, texel_columns = material.colours.shape[:2]
    levels = (np.clip(joint, 0, 1) * 255).astype(np.uint8)
    if texel_rows >= 3 * rows:
        material.colours[np.arange(rows) * texel_rows // rows] = levels
    if texel_columns >= 5 * columns and texel_rows >= 5 * rows:
        material.colours[:, np.arange(columns) * texel_columns // columns] = levels
    material.tint(draws.generator.normal(1, variety, (rows, columns)))
