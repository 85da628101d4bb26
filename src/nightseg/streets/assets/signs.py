"""Traffic signs and traffic lights. They face −z, towards a driver who heads for them."""

import math

import numpy as np

from nightseg.streets.draws import Colour, Draws
from nightseg.streets.materials import REFLECTIVE, Finish, Material, circle
from nightseg.streets.shapes import Light, Points, Thing, box, ellipsoid, plate, tube

_RED, _BLUE, _GREEN = (0.75, 0.1, 0.1), (0.08, 0.27, 0.65), (0.04, 0.42, 0.27)
_YELLOW, _ORANGE, _WHITE, _BLACK = (0.92, 0.75, 0.1), (0.92, 0.45, 0.1), 0.9, 0.08
_SQUARE = np.array([(-1.0, -1), (1, -1), (1, 1), (-1, 1)])
# Outline, border, ground and ink.
_SIGNS: list[tuple[np.ndarray, Colour, Colour, Colour]] = [
    (circle(20), _RED, _WHITE, _BLACK),
    (circle(20), _WHITE, _BLUE, _WHITE),
    (circle(20), _RED, _RED, _WHITE),
    (circle(8, math.pi / 8), _WHITE, _RED, _WHITE),
    (1.3 * circle(3, math.pi / 2), _RED, _WHITE, _BLACK),
    (1.3 * circle(3, -math.pi / 2), _RED, _WHITE, _WHITE),
    (1.3 * circle(4), _YELLOW, _YELLOW, _BLACK),
    (1.3 * circle(4), _ORANGE, _ORANGE, _BLACK),
    (0.9 * _SQUARE, _WHITE, _BLUE, _WHITE),
    (_SQUARE * (0.8, 1.1), _WHITE, _WHITE, _BLACK),
    (_SQUARE * (0.6, 0.9), _WHITE, _WHITE, _RED),
    (_SQUARE * (0.75, 0.95), _YELLOW, _YELLOW, _BLACK),
    (_SQUARE * (1.3, 0.42), _WHITE, _GREEN, _WHITE),
    (_SQUARE * (1.3, 0.45), _WHITE, _BLACK, _WHITE),
]
_ARROW = np.array([(-0.2, -1), (0.2, -1), (0.2, 0.1), (0.7, 0.1), (0, 1), (-0.7, 0.1), (-0.2, 0.1)])
_ASPECTS = ((1, 0.13, 0.1), (1, 0.65, 0.1), (0.1, 1, 0.72))


def sign(draws: Draws, centre: Points, radius: float) -> Thing:
    outline, border, ground, ink = draws.pick(_SIGNS)
    middle = 1.4 * radius
    face = Material("traffic sign", border, REFLECTIVE, (2 * middle, 2 * middle), 24 / radius, 0.1)
    face.polygon(middle + 0.78 * radius * outline, ground, REFLECTIVE)
    wide, high = radius * np.abs(outline).max(0) * (0.33 if len(outline) == 3 else 0.7 if outline[0, 1] < 0 else 0.48)
    symbol = draws.pick(["arrow", "number", "words"])
    if symbol == "arrow":
        arrow = draws.pick([_ARROW, _ARROW[:, ::-1], -_ARROW[:, ::-1]])
        face.polygon(middle + arrow * (wide, high), ink, REFLECTIVE)
    else:
        lines = (
            [f"{draws.integer(2, 8)}0"]
            if symbol == "number"
            else [draws.word(3, 6) for _ in range(draws.integer(1, 3))]
        )
        _write(face, lines, (middle - wide, middle - high, 2 * wide, 2 * high), ink)
    return _backed(face, radius * outline, centre)


def direction_sign(draws: Draws, centre: Points, width: float, height: float) -> Thing:
    ground, ink = draws.pick([(_GREEN, _WHITE), (_GREEN, _WHITE), (_BLUE, _WHITE), (_WHITE, _BLACK), (_YELLOW, _BLACK)])
    face = Material("traffic sign", ink, REFLECTIVE, (width, height), 90 / width, 0.1)
    face.rectangle(0.05, 0.05, width - 0.1, height - 0.1, ground, REFLECTIVE)
    _write(
        face,
        [draws.word() for _ in range(draws.integer(2, 4))],
        np.array([0.08, 0.1, 0.62, 0.8]) * np.tile(face.size, 2),
        ink,
    )
    face.polygon((_ARROW * (0.1, 0.22) + (0.84, 0.45)) * face.size, ink, REFLECTIVE)
    return _backed(face, _SQUARE * face.size / 2, centre)


def traffic_light(draws: Draws, centre: Points, housing: Colour, aspect: int) -> Thing:
    """`aspect` is the lamp that is lit: 0 for red, 1 for amber or 2 for green."""
    case, pitch = Material("traffic light", housing, Finish(0.3)), draws.uniform(0.28, 0.37)
    x, y, z = centre
    parts: Thing = [box(case, (x, y - 1.55 * pitch, z + 0.12), (1.1 * pitch, 3.1 * pitch, 0.24))]
    if draws.chance(0.35):
        parts.append(plate(Material("traffic light", _BLACK), _SQUARE * (0.95, 1.95) * pitch, (x, y, z + 0.1)))
    glow = draws.log_uniform(8, 90) if draws.night else draws.uniform(1.5, 2)
    for index, colour in enumerate(_ASPECTS):
        lens = np.array([x, y + (1 - index) * pitch, z])
        glass = Material(
            "traffic light", *((colour, Finish(glow=glow)) if index == aspect else (0.15 * np.array(colour),))
        )
        parts.append(ellipsoid(glass, lens, (0.36 * pitch, 0.36 * pitch, 0.04)))
        parts.append(tube(case, [lens, lens - (0, 0, 0.1)], 0.43 * pitch, 8))
    return [*parts, Light((x, y, z - 0.7), 0.03 * glow * np.square(_ASPECTS[aspect]), (0, -0.3, -1), 1)]


def _write(face: Material, lines: list[str], area: Points, ink: Colour) -> None:
    x, y, width, height = area
    for index, line in enumerate(lines):
        face.text(line, (x, y + height * index / len(lines), width, height / len(lines)), ink, REFLECTIVE)


def _backed(face: Material, outline: np.ndarray, centre: Points) -> Thing:
    return [plate(face, outline, centre), plate(Material("traffic sign", 0.5), outline, np.add(centre, (0, 0, 0.02)))]
