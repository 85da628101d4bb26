"""Bicycles and motorcycles, with or without a rider."""

import math

import numpy as np

from nightseg.streets.assets.people import rider
from nightseg.streets.draws import Draws
from nightseg.streets.materials import GLOSSY, Finish, Material, circle
from nightseg.streets.shapes import Mesh, Thing, box, ellipsoid, moved, plate, tube


def bicycle(draws: Draws, ridden: bool) -> Thing:
    frame = Material("bicycle", draws.shade_of(0.1, 0.15, 0.7, 0.85, draws.hue()), GLOSSY)
    rubber, steel = Material("bicycle", 0.1), Material("bicycle", draws.uniform(0.3, 0.8), GLOSSY)
    radius, thickness = draws.uniform(0.31, 0.36), draws.uniform(0.018, 0.03)
    rear, front, crank = (0, radius, -0.52), (0, radius, 0.55), (0, 0.29, -0.08)
    seat, head = (0, 0.8, -0.23), (0, 0.86, 0.36)
    saddle, grip = (0, 0.93, -0.28), (0.29, draws.uniform(0.95, 1.12), 0.3)
    bars = [(rear, crank), (rear, seat), (crank, saddle), (crank, head), (head, front)]
    bars.append((head, draws.pick([seat, seat, (0, 0.5, -0.14)])))
    cycle: Thing = [tube(frame, ends, thickness) for ends in bars]
    cycle += [
        tube(steel, [head, (0, grip[1], 0.34)], 0.016),
        tube(rubber, [grip, (0, grip[1], 0.36), np.multiply(grip, (-1, 1, 1))], 0.017),
        ellipsoid(rubber, saddle, (0.08, 0.04, 0.14)),
        ellipsoid(steel, crank, (0.02, 0.1, 0.1)),
    ]
    for hub in (rear, front):
        cycle += _spoked_wheel(rubber, steel, hub, radius, thickness + 0.004)
    if draws.chance(0.4):  # a carrier and a mudguard
        arch = [(0, radius + 1.1 * radius * y, -0.52 + 1.1 * radius * z) for z, y in circle(12)[1:7]]
        cycle += [tube(frame, arch, 0.024), box(rubber, (0, 0.76, -0.6), (0.14, draws.pick([0.03, 0.2]), 0.36))]
    if draws.chance(0.3):
        cycle.append(box(rubber, (0, 0.76, 0.58), (0.32, 0.22, 0.25)))
    if ridden:
        turn = draws.uniform(0, 2 * math.pi)
        pedal = 0.17 * np.array([0, math.cos(turn), math.sin(turn)])
        feet = [side * pedal + (side * 0.13, 0.36, -0.1) for side in (-1, 1)]
        lamp = Material("bicycle", (1, 0.1, 0.08), Finish(glow=draws.pick([0, 20]) * draws.night))
        cycle += [*rider(draws, saddle, feet, grip, draws.chance(0.4)), ellipsoid(lamp, (0, 0.78, -0.4), 0.03)]
    return moved(cycle, roll=draws.uniform(-0.08, 0.08))


def motorcycle(draws: Draws, ridden: bool) -> Thing:
    paint = Material("motorcycle", draws.shade_of(0.1, 0.15, 0.85, draws.hue(), (0.7, 0.1, 0.1)), GLOSSY)
    rubber, steel = Material("motorcycle", 0.1), Material("motorcycle", 0.5, GLOSSY, grime=1, bumps=0.8)
    scooter, lit = draws.chance(0.45), ridden and draws.night
    radius, grip = 0.24 if scooter else 0.31, (0.34, 1.05, 0.36)
    cycle: Thing = [
        ellipsoid(rubber, (0, 0.77, -0.33), (0.17, 0.08, 0.42)),
        ellipsoid(paint, (0, 0.62, -0.52), (0.2, 0.2 if scooter else 0.12, 0.45)),
        ellipsoid(paint, (0, 2 * radius, 0.7), (0.09, 0.07, 0.24)),
        ellipsoid(paint, (0, 0.92, 0.52), (0.17, 0.16, 0.16)),
        tube(steel, [(0.18, 0.28, -0.1), (0.21, 0.4, -0.9)], (0.04, 0.065), closed=True),
        tube(rubber, [grip, (0, 1, 0.45), np.multiply(grip, (-1, 1, 1))], 0.022),
        ellipsoid(Material("motorcycle", 0.95, Finish(1, 120 * lit)), (0, 0.88, 0.66), (0.085, 0.075, 0.04)),
        box(Material("motorcycle", (0.9, 0.1, 0.08), Finish(1, 12 * lit)), (0, 0.68, -0.95), (0.16, 0.07, 0.05)),
        box(Material("motorcycle", 0.8), (0, 0.48, -0.98), (0.19, 0.14, 0.02)),
    ]
    if scooter:
        cycle += [box(rubber, (0, 0.2, 0), (0.38, 0.1, 0.8)), ellipsoid(paint, (0, 0.6, 0.44), (0.23, 0.4, 0.11))]
    else:
        cycle += [box(steel, (0, 0.22, 0), (0.34, 0.42, 0.55)), ellipsoid(paint, (0, 0.8, 0.16), (0.19, 0.16, 0.3))]
    if draws.chance(0.35):
        cycle.append(ellipsoid(paint, (0, 0.98, -0.8), (0.22, 0.17, 0.2)))
    for side in (-1, 1):
        mirror = (side * 0.33, 1.26, 0.42)
        cycle += [
            tube(steel, [(side * 0.09, radius, 0.7), (side * 0.1, 1, 0.44)], 0.027),
            tube(rubber, [(side * 0.22, 1.04, 0.4), mirror], 0.01),
            ellipsoid(rubber, mirror, (0.065, 0.04, 0.02)),
            *_spoked_wheel(rubber, steel, (0, radius, side * 0.68), radius, 0.07),
            ellipsoid(steel, (0, radius, side * 0.68), (0.05, 0.12, 0.12)),
        ]
    if ridden:
        cycle += rider(draws, (0, 0.8, -0.28), [(side * 0.23, 0.34, 0.02) for side in (-1, 1)], grip, True)
    return moved(cycle, roll=draws.uniform(-0.1, 0.1))


def _spoked_wheel(rubber: Material, steel: Material, hub: tuple[float, ...], radius: float, tyre: float) -> Thing:
    rim = np.column_stack([circle(18) * (radius - tyre), np.zeros(18)])
    disc = plate(rubber, rim[:, :2], (0, 0, 0))
    spokes = np.stack([0 * rim, rim, rim + 0.025 * np.roll(rim, 4, 0)], 1).reshape(-1, 3)
    wheel: Thing = [
        tube(rubber, [*rim, rim[0]], tyre),
        tube(steel, np.array([*rim, rim[0]]) * (1 - tyre / radius), 0.6 * tyre, 4),
        Mesh(steel, spokes, np.arange(len(spokes)).reshape(-1, 3), spokes[:, :2]),
        Mesh(rubber, disc.points, disc.faces, disc.uv, mask_only=True),
    ]
    return moved(wheel, hub, math.pi / 2)
