"""Trucks, buses and trams."""

from dataclasses import replace

import numpy as np

from nightseg.streets.assets.bodywork import AMBER, GLASS, TAIL_LIGHT, TRIM, Body
from nightseg.streets.draws import Draws
from nightseg.streets.materials import GLOSSY, Finish, Material
from nightseg.streets.shapes import Mesh, Thing, box, panel, tube


def truck(draws: Draws, driven: bool) -> Thing:
    length, width, roof = draws.uniform(6, 11), draws.uniform(2.15, 2.5), draws.uniform(2.3, 3)
    body = Body(draws, "truck", draws.shade_of(0.88, 0.88, draws.hue(0.8, 0.6)), (width, roof, length), driven)
    nose, half, waist = draws.pick([0.08, 0.08, 1]), width / 2, roof - 0.95
    back, screen = length - nose - 1.8, length - nose
    slices = [(0.4, back, length - 0.04, half - 0.03), (0.6, back, length, half)]
    slices += [(waist - 0.2, back, length - 0.05, half), (waist, back, screen, half - 0.02)]
    body.shell(
        [*slices, (roof - 0.15, back, screen - 0.28, half - 0.1), (roof - 0.03, back, screen - 0.5, half - 0.2)], 0.2
    )
    window = [(back + 0.6, waist), (screen - 0.3, waist - 0.1), (screen - 0.55, roof - 0.22), (back + 0.6, roof - 0.22)]
    body.side.polygon(window, GLASS, GLOSSY)
    body.side.line([(back + 0.5, roof - 0.15), (back + 0.5, 0.7), (screen - 0.25, 0.7)], 0.02, 0.25)
    body.front.rectangle(0.16, waist + 0.03, width - 0.32, 0.74, GLASS, GLOSSY)
    body.front.rectangle(0, 0, width, 0.68, draws.pick([TRIM, 0.5]))
    body.grille(0.75, width - 1.1, waist - 1)
    body.lamps(0.72, 0.6)
    body.number_plates(0.46, 0.6)
    body.wheels((length - 1.1, 0.22 * length, *([0.22 * length + 1.1] if length > 8.5 else [])), 0.47)
    body.add(_load(body, back - 0.1), _mirrors(body, waist + 0.1, screen - 0.3))
    return body.finished()


def _load(body: Body, length: float) -> Thing:
    """A box, a tipper or a tank, on its chassis."""
    draws, width, floor = body.draws, body.width, 1.02
    kind, colour = (
        draws.weighted({"box": 7, "tipper": 2, "tank": 1}),
        draws.shade_of(0.88, 0.85, 0.6, draws.hue(0.7, 0.5)),
    )
    height = draws.uniform(0.6, 1.4) if kind == "tipper" else draws.uniform(2, 2.8)
    sides, doors = (
        Material("truck", colour, Finish(draws.uniform(0.1, 0.8)), (across, height), 28, 0.3)
        for across in (length, width)
    )
    for x in np.arange(0, length, draws.pick([0.3, 0.6, 1.2, 20])):
        sides.rectangle(x, 0, 0.04, height, 0.75 * colour)
    if draws.chance(0.5):
        logo = draws.hue(0.9, 0.55)
        sides.text(draws.word(), (0.15 * length, 0.4 * height, 0.7 * length, 0.35 * height), logo)
        doors.text(draws.word(), (0.2 * width, 0.6 * height, 0.6 * width, 0.17 * height), logo)
    for share in (0.25, 0.49, 0.73):
        doors.rectangle(share * width, 0, 0.04, height, 0.55 * colour)
    for face in (sides, doors):
        face.line(np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * face.size, 0.14, 0.6 * colour)
        for x in np.arange(0.1, face.size[0], 0.7):
            face.rectangle(x, 0.04, 0.3, 0.05, TAIL_LIGHT, Finish(retroreflection=0.5))
    for x in (0.1, width / 2, width - 0.16):
        doors.rectangle(x, height - 0.12, 0.07, 0.05, TAIL_LIGHT, Finish(glow=8 * body.lit))
    body.rear.rectangle(0, 0, width, 0.55, TRIM)
    chassis: Thing = [
        box(body.trim, (0, 0.42, length / 2 + 0.2), (width - 0.5, 0.6, length)),
        box(Material("truck", 0.4, GLOSSY), (0, 0.35, 0.7 * length), (width - 0.1, 0.5, 1.1)),
        _lamp_bar(body, 0.45, 0.95),
    ]
    if kind == "tank":
        return [*chassis, tube(sides, [(0, floor + 1, 1), (0, floor + 1, length - 0.8)], width / 2, 14, closed=True)]
    ends = [panel(doors, (-width / 2, floor, z), (width, 0, 0), (0, height, 0)) for z in (-0.01, length + 0.01)]
    return [*chassis, box(sides, (0, floor, length / 2), (width, height, length)), *ends]


def _lamp_bar(body: Body, low: float, high: float) -> Mesh:
    bar = panel(body.rear, (-body.width / 2, low, 0), (body.width, 0, 0), (0, high - low, 0))
    return replace(bar, uv=bar.uv + np.array([0, low]))


def bus(draws: Draws, driven: bool) -> Thing:
    decks = 2 if draws.chance(0.15) else 1
    body = _carriage(draws, "bus", (2.5, 1.9 + 1.2 * decks, draws.uniform(9, 12.5)), driven, decks, 0.2)
    body.rear.rectangle(0.5, 0.8, 1.5, 0.8, draws.shade_of(0.2, draws.hue()))
    body.number_plates(0.42, 0.55)
    body.wheels((0.27 * body.length, 0.79 * body.length), 0.49)
    body.add(_mirrors(body, 2.1, body.length - 0.1))
    return body.finished()


def tram(draws: Draws, driven: bool) -> Thing:
    body = _carriage(draws, "train", (2.4, 3.3, draws.uniform(20, 28)), driven, 1, 0.7)
    for joint in np.linspace(0, body.length, 4)[1:-1]:
        body.side.rectangle(joint - 0.35, 0, 0.7, 3.4, 0.18)
    z = body.length - 4
    body.add([tube(body.trim, [(x, 3.3, z), (x / 2, 4.2, z - 1.2), (x, 5.2, z)], 0.03) for x in (-0.4, 0.4)])
    body.add([box(body.trim, (0, 0.03, body.length / 2), (2.1, 0.4, body.length - 1.5))])
    return body.finished()


def _carriage(draws: Draws, label: str, size: tuple[float, ...], driven: bool, decks: int, rounding: float) -> Body:
    """A long body with rows of windows, doors and a destination sign."""
    (width, height, length), livery = size, draws.hue(0.85, 0.6)
    body = Body(draws, label, draws.shade_of(0.88, 0.8, livery, (0.9, 0.7, 0.1)), size, driven)
    insets = [(0.3, 0.06), (0.5, 0), (1.3, 0), (height - 0.3, 0.1), (height - 0.08, 0.2), (height - 0.03, 0.4)]
    body.shell([(y, inset, length - inset * (1 + 3 * rounding), (width - inset) / 2) for y, inset in insets], rounding)
    glow, stripe = draws.log_uniform(0.03, 0.5) * body.lit, draws.uniform(0.2, 0.8)
    pane, finish = ((0.7, 0.78, 0.8), Finish(1, glow)) if body.lit else ((0.16, 0.19, 0.2), GLOSSY)
    for face in (body.side, body.front, body.rear):
        face.rectangle(0, 1.15 - stripe, face.size[0], stripe, livery, GLOSSY)
        face.rectangle(0, 0, face.size[0], 0.42, TRIM)
    for sill in 1.35 + 1.55 * np.arange(decks):
        body.side.rectangle(0.3, sill - 0.05, length - 0.5, 1.22, GLASS, GLOSSY)
        for x in np.arange(0.6, length - 1.6, 1.45):
            body.side.rectangle(x, sill + 0.05, 1.3, 1, pane, finish)
            for seat in (x + 0.2, x + 0.9):
                body.side.ellipse(seat, sill + 0.15, (0.18, draws.uniform(0.2, 0.6)), draws.hue(0.4, 0.2), GLOSSY)
        body.front.rectangle(0.1, sill - 0.2, width - 0.2, 1.4, GLASS, GLOSSY)
        body.rear.rectangle(0.3, sill + 0.45, width - 0.6, 0.7, GLASS, GLOSSY)
    for door in (length - 2.1, 0.42 * length):
        body.side.rectangle(door, 0.4, 1.25, 2.1, GLASS, GLOSSY)
        for leaf in (door + 0.08, door + 0.68):
            body.side.rectangle(leaf, 0.6, 0.48, 1.75, pane, finish)
    body.side.text(draws.word(), (0.1 * length, 0.6, 2.4, 0.5), 0.9, GLOSSY)
    for end in (body.front, body.rear):
        end.rectangle(0.4, 2.55, width - 0.8, 0.32, 0.05)
        end.text(f"{draws.integer(1, 99)} {draws.word()}", (0.5, 2.57, width - 1, 0.28), AMBER, Finish(glow=1.5))
    body.lamps(0.62, 0.95)
    body.add([box(body.paint, (0, height - 0.05, length / 2), (1.7, 0.28, 2.8))])
    return body


def _mirrors(body: Body, y: float, z: float) -> Thing:
    return [box(body.trim, (side * (body.width / 2 + 0.15), y, z), (0.2, 0.42, 0.1)) for side in (-1, 1)]
