"""What stands at the kerb: posts with lamps, signs and signals, and clutter. Arms reach along x, by `reach`."""

import math

import numpy as np

from nightseg.streets.assets.signs import direction_sign, sign, traffic_light
from nightseg.streets.draws import Draws
from nightseg.streets.materials import Finish, Material
from nightseg.streets.shapes import Light, Thing, box, ellipsoid, moved, tube

# In sRGB: sodium, warm white, white, cold LED and mercury.
_LAMP_COLOURS = {(1, 0.66, 0.26): 3, (1, 0.82, 0.52): 2.5, (1, 0.95, 0.82): 2, (0.88, 0.95, 1): 2, (0.84, 1, 0.82): 0.7}


def lamp_colour(draws: Draws) -> np.ndarray:
    return np.array(draws.weighted(_LAMP_COLOURS))


def metal(draws: Draws, label: str = "pole") -> Material:
    return Material(label, draws.shade_of(0.14, 0.3, 0.5, 0.6, 0.7, (0.2, 0.28, 0.22)), Finish(0.3), grime=0.45)


def street_lamp(draws: Draws, colour: np.ndarray, height: float, reach: float, power: float) -> Thing:
    """`power` is about the light that it gives the ground below."""
    post, radius = metal(draws), draws.uniform(0.08, 0.13)
    head = np.array([reach, height + 0.25 * abs(reach), 0])
    glass = Material("pole", colour if draws.night else 0.8, Finish(glow=min(250 * power, 400) * draws.night))
    parts: Thing = [
        tube(post, [(0, 0, 0), (0, 0.9, 0), (0, 1.05, 0), (0, height, 0)], radius * np.array([1.5, 1.4, 1, 0.6]), 8),
        tube(post, [(0, height - 0.3, 0), head * (0.3, 0.98, 0), head + (0, 0.1, 0)], 0.5 * radius),
        ellipsoid(post, head + (0, 0.1, 0), (0.42, 0.09, 0.18)),
        ellipsoid(glass, head, (0.24, 0.12, 0.15)),
        Light(head - (0, 0.4, 0), colour**2.2 * power * height**2, spread=draws.uniform(1.1, 1.9)),
    ]
    return parts + (sign(draws, (0, draws.uniform(2.6, 3.6), -0.16), 0.33) if draws.chance(0.2) else [])


def sign_post(draws: Draws) -> Thing:
    post, height, radius = metal(draws), draws.uniform(2.1, 3.4), draws.uniform(0.3, 0.5)
    if draws.chance(0.15):
        width, high = draws.uniform(1.4, 3), draws.uniform(0.9, 2)
        legs = [tube(post, [(x * width, 0, 0.08), (x * width, height, 0.08)], 0.05) for x in (-0.35, 0.35)]
        return [*legs, *direction_sign(draws, (0, height + 0.3, 0), width, high)]
    parts: Thing = [tube(post, [(0, 0, 0.07), (0, height + radius, 0.07)], draws.uniform(0.03, 0.055))]
    for index in range(draws.pick([1, 1, 2])):
        parts += sign(draws, (0, height - 2 * radius * index, 0), radius * (1 - 0.2 * index))
    return parts


def signal_post(draws: Draws, reach: float) -> Thing:
    """Traffic lights on a post, and over the road unless `reach` is 0."""
    post, height = metal(draws), draws.uniform(5.2, 6.4) if reach else draws.uniform(3.2, 4)
    housing, aspect = draws.shade_of(0.1, 0.12, 0.2, (0.75, 0.6, 0.12)), draws.pick([0, 0, 1, 2, 2])
    parts: Thing = [tube(post, [(0, 0, 0), (0, height, 0)], draws.uniform(0.06, 0.09) * (1.6 if reach else 1), 8)]
    parts += traffic_light(draws, (0, 3, -0.38), housing, aspect)
    if draws.chance(0.5):
        parts += moved(traffic_light(draws, (0, 3, -0.42), housing, 2 - aspect), heading=draws.pick([-1.6, 1.6]))
    if reach:
        parts.append(
            tube(post, [(0, height - 1, 0), (0.4 * reach, height, 0), (reach, height + 0.2, 0)], (0.09, 0.07, 0.05))
        )
        for share in (1, 0.55)[: draws.integer(1, 2)]:
            parts += traffic_light(draws, (share * reach, height - 0.1, -0.32), housing, aspect)
        parts += sign(draws, (0.28 * reach, height - 0.2, -0.14), 0.45) if draws.chance(0.5) else []
    return parts


def gantry(draws: Draws, reach: float) -> Thing:
    post = metal(draws)
    parts: Thing = [tube(post, [(x, 0, 0), (x, 7.4, 0)], 0.18) for x in (0, reach)]
    parts += [tube(post, [(0, y, 0), (reach, y, 0)], 0.09) for y in (6.2, 7.2)]
    for share in (0.25, 0.7)[: draws.integer(1, 2)]:
        parts += direction_sign(draws, (share * reach, 6.8, -0.25), min(0.38 * abs(reach), 5), draws.uniform(1.8, 3))
    return parts


def utility_pole(draws: Draws) -> Thing:
    wood, height = Material("pole", draws.shade_of((0.36, 0.29, 0.22), 0.5), grime=0.7), draws.uniform(7.5, 10.5)
    parts: Thing = [tube(wood, [(0, 0, 0), (draws.uniform(-0.25, 0.25), height, 0)], (0.17, 0.11), 8)]
    return parts + [box(wood, (0, height - 0.5 - 0.8 * n, 0), (2, 0.1, 0.1)) for n in range(draws.integer(0, 2))]


def bollard(draws: Draws) -> Thing:
    return [tube(metal(draws), [(0, 0, 0), (0, draws.uniform(0.8, 1.2), 0)], draws.uniform(0.04, 0.08), closed=True)]


def clutter(draws: Draws) -> Thing:
    """A bin, a cabinet or a cone. No class covers them."""
    paint = Material(None, draws.hue(0.5, draws.uniform(0.15, 0.5)), Finish(0.3), grime=0.6)
    kind = draws.pick(["bin", "cabinet", "cone"])
    if kind == "bin":
        return [tube(paint, [(0, 0, 0), (0, 0.75, 0)], (0.24, 0.3), 8, closed=True)]
    if kind == "cabinet":
        return moved([box(paint, (0, 0, 0), (0.5, draws.uniform(0.8, 1.4), 0.8))], heading=draws.uniform(0, math.pi))
    stripes = Material(None, (0.95, 0.35, 0.1), texels_per_metre=20)
    stripes.rectangle(0, 0.35, 1, 0.15, 0.9, Finish(retroreflection=0.6))
    return [tube(stripes, [(0, 0, 0), (0, 0.7, 0)], (0.17, 0.03), 8)]
