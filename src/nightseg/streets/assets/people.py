"""People who walk, stand or ride."""

import math

import numpy as np

from nightseg.streets.draws import Draws
from nightseg.streets.materials import GLOSSY, Material
from nightseg.streets.shapes import Points, Thing, box, ellipsoid, loft, moved, tube

_SKINS = ((0.85, 0.68, 0.58), (0.76, 0.58, 0.45), (0.58, 0.41, 0.3), (0.38, 0.26, 0.2))
_HAIRS = (0.08, 0.1, (0.22, 0.15, 0.1), (0.55, 0.44, 0.28), 0.55)
_TROUSERS = (0.1, 0.14, 0.25, (0.18, 0.23, 0.35), (0.3, 0.38, 0.5), (0.58, 0.52, 0.4))
_SHIN = _THIGH = 0.44

# For each side, the middle and last joints of a limb.
Limbs = list[tuple[Points, Points]]


def pedestrian(draws: Draws) -> Thing:
    stride = draws.uniform(-0.45, 0.45) if draws.chance(0.75) else 0.03
    hips = np.array([0, 0.07 + 2 * _THIGH * math.cos(0.9 * stride), 0])
    legs: Limbs = []
    arms: Limbs = []
    for side in (-1, 1):
        swing = side * stride
        knee = hips + (side * 0.1, 0, 0) + _THIGH * _hanging(swing + 0.08)
        legs.append((knee, knee + (side * 0.01, 0, 0) + _SHIN * _hanging(swing - draws.uniform(0.05, 0.45))))
        elbow = hips + (side * 0.25, 0.48, 0) + 0.29 * _hanging(-0.8 * swing)
        arms.append((elbow, elbow + 0.27 * _hanging(-0.8 * swing + draws.pick([0.2, 0.3, 0.5, 1.7]))))
    body = figure(draws, "person", hips, draws.uniform(0, 0.07), legs, arms)
    if draws.chance(0.3):
        bag = Material("person", draws.shade_of(0.1, 0.85, draws.hue(0.6, 0.5)), bumps=0.4)
        body.append(box(bag, np.subtract(arms[0][1], (0.03, 0.42, 0)), (0.12, 0.34, 0.32)))
    return moved(body, scale=draws.uniform(0.88, 1.06))


def rider(draws: Draws, saddle: Points, feet: list[Points], grip: Points, helmet: bool) -> Thing:
    """`grip` is where the right hand goes."""
    hips, lean = np.add(saddle, (0, 0.08, 0)), draws.uniform(0.1, 0.32)
    legs: Limbs = []
    arms: Limbs = []
    for side, foot in zip((-1, 1), feet, strict=True):
        bend = math.sqrt(max(_THIGH**2 - math.dist(hips, foot) ** 2 / 4, 0.002))
        legs.append(((hips + foot) / 2 + (side * 0.1, 0.3 * bend, bend), foot))
        hand = np.multiply(grip, (side, 1, 1))
        arms.append(((hips + (side * 0.3, 0.4, lean) + hand) / 2, hand))
    return figure(draws, "rider", hips, lean, legs, arms, helmet)


def figure(
    draws: Draws, label: str, hips: np.ndarray, lean: float, legs: Limbs, arms: Limbs, helmet: bool = False
) -> Thing:
    """A clothed body. `lean` is how far the shoulders are ahead of the hips."""
    skin = Material(label, draws.shade_of(*_SKINS), grime=0.05)
    top = _cloth(draws, label, draws.shade_of(0.1, 0.14, 0.25, 0.5, 0.85, draws.hue(0.5, 0.4), draws.hue(0.7, 0.7)))
    trousers = _cloth(draws, label, draws.shade_of(*_TROUSERS))
    shoes = Material(label, draws.pick([0.08, 0.15, 0.8]))
    girth, hem = draws.uniform(0.92, 1.25), draws.pick([-0.04, -0.06, -0.12, -0.36])
    # Height over the hips, half width and half depth.
    outline = [(hem, 0.18 - 0.1 * hem, 0.125), (0.15, 0.16, 0.115), (0.36, 0.18, 0.125), (0.48, 0.2, 0.095)]
    outline += [(0.54, 0.11, 0.07), (0.57, 0.05, 0.05)]
    x, y, z = hips
    body: Thing = [
        loft(top, [(x, y + up, z + 2 * lean * max(up, 0), wide * girth, deep * girth) for up, wide, deep in outline]),
        ellipsoid(trousers, hips - (0, 0.03, 0), (0.17 * girth, 0.14, 0.11 * girth)),
        *_head(draws, label, skin, hips + (0, 0.69, 1.25 * lean + 0.02), helmet),
    ]
    shins, forearms = (skin if draws.chance(0.2) else cloth for cloth in (trousers, top))
    for side, (knee, ankle), (elbow, hand) in zip((-1, 1), legs, arms, strict=True):
        calf = 0.65 * np.asarray(knee) + 0.35 * np.asarray(ankle)
        body += [
            tube(trousers, [hips + (side * 0.085, 0, 0), knee], (0.095 * girth, 0.066), closed=True),
            tube(shins, [knee, calf, ankle], (0.063, 0.064, 0.043)),
            ellipsoid(shoes, np.add(ankle, (0, -0.03, 0.05)), (0.05, 0.048, 0.135)),
            tube(top, [hips + (side * 0.185 * girth, 0.46, lean), elbow], (0.06 * girth, 0.05), closed=True),
            tube(forearms, [elbow, hand], (0.047, 0.034)),
            ellipsoid(skin, hand, (0.032, 0.06, 0.042)),
        ]
    if draws.chance(0.25):
        backpack = _cloth(draws, label, draws.hue(0.5, draws.uniform(0.1, 0.6)))
        body.append(ellipsoid(backpack, hips + (0, 0.28, 0.55 * lean - 0.17), (0.16, 0.23, 0.11)))
    return body


def _head(draws: Draws, label: str, skin: Material, centre: np.ndarray, helmet: bool) -> Thing:
    hair = Material(label, draws.shade_of(*_HAIRS), grime=0.6, bumps=0.4)
    head: Thing = [
        tube(skin, [centre - (0, 0.17, 0.03), centre], 0.048),
        ellipsoid(skin, centre, (0.077, 0.112, 0.094)),
        ellipsoid(hair, centre + (0, 0.034, -0.022), (0.088, 0.095, 0.102)),
        *(ellipsoid(hair, centre + (side * 0.033, 0.012, 0.08), (0.017, 0.009, 0.01)) for side in (-1, 1)),
    ]
    if helmet:
        shell = Material(label, draws.shade_of(0.1, 0.9, draws.hue()), GLOSSY)
        head.append(ellipsoid(shell, centre + (0, 0.055, -0.02), (0.115, 0.105, 0.135)))
    elif draws.chance(0.35):  # long hair
        head.append(ellipsoid(hair, centre + (0, -0.07, -0.055), (0.1, 0.18, 0.075)))
    return head


def _cloth(draws: Draws, label: str, colour: np.ndarray) -> Material:
    cloth = Material(label, colour, size=(0.5, 0.5), texels_per_metre=40, grime=0.4, bumps=0.55)
    cloth.tint(draws.generator.normal(1, draws.log_uniform(0.02, 0.16), draws.pick([(12, 1), (7, 7), (3, 10)])))
    return cloth


def _hanging(angle: float) -> np.ndarray:
    """Straight down, swung forwards by an angle."""
    return np.array([0, -math.cos(angle), math.sin(angle)])
