"""Buildings: rows of windows over a ground floor of shops or doors. Their fronts face −z, at z = 0."""

import numpy as np

from nightseg.streets.assets.surfaces import masonry, wall_colour
from nightseg.streets.draws import Colour, Draws
from nightseg.streets.materials import GLOSSY, Finish, Material
from nightseg.streets.shapes import Light, Mesh, Thing, box, ellipsoid, panel

_ROOM_LIGHTS = ((1, 0.85, 0.6), (1, 0.92, 0.76), (0.95, 0.97, 0.9), (0.78, 0.92, 1))
_STOREY = 3.1


def building(draws: Draws, width: float, depth: float, storeys: int, shops: bool) -> Thing:
    colour, ground = wall_colour(draws), draws.uniform(3.6, 4.8) if shops else _STOREY
    bay = width / max(round(width / draws.uniform(2, 3.8)), 1)
    height, middle = ground + _STOREY * (storeys - 1), depth / 2
    trim = Material("building", draws.shade_of(0.8 * colour, 0.75, 0.25), grime=0.5)
    lower = _shop_fronts(draws, colour, width, ground) if shops else _facade(draws, colour, bay, 1)
    parts: Thing = [
        box(lower, (0, 0, middle), (width, ground, depth)),
        box(trim, (0, height, middle), (width + 0.5, draws.uniform(0.2, 0.7), depth + 0.5)),
    ]
    if storeys > 1:
        upper = _facade(draws, colour, bay, min(storeys - 1, 7))
        parts.append(box(upper, (0, ground, middle), (width, height - ground, depth)))
    parts += _relief(draws, trim, width, depth, bay, ground + _STOREY * np.arange(min(storeys - 1, 9)), height)
    if storeys <= 3 and not shops and draws.chance(0.7):
        parts += _pitched_roof(draws, trim, width + 0.8, depth + 0.8, (0, height + 0.2, middle))
    else:
        size = (draws.uniform(1, width / 2), draws.uniform(1, 3), 3)
        parts.append(box(trim, (draws.uniform(-0.25, 0.25) * width, height, 3), size))
    return parts + _fittings(draws, width, ground, shops)


def tower(draws: Draws, width: float, height: float) -> Thing:
    """A plain block for the skyline."""
    walls = _facade(draws, wall_colour(draws), draws.uniform(2.5, 4), 7, 4)
    return [
        box(walls, (0, 0, 0), (width, height, width)),
        box(walls, (0, height, 0), (width / 2, height / 9, width / 2)),
    ]


def _facade(draws: Draws, colour: Colour, bay: float, storeys: int, detail: float = 16) -> Material:
    bays = 7
    wall = masonry(draws, "building", colour, (bays * bay, storeys * _STOREY), detail)
    # Punched windows, ribbons, or a curtain of glass.
    shares = {(draws.uniform(0.35, 0.6), draws.uniform(1.3, 1.9)): 6, (0.96, 1.4): 1.5, (0.95, 2.7): 1.5}
    share, high = draws.weighted(shares)
    wide, frame = share * bay, draws.shade_of(0.85, 0.2, 0.7 * colour)
    lit_share, usual, panes = draws.log_uniform(0.04, 0.65), draws.pick(_ROOM_LIGHTS), draws.integer(1, 3)
    glass, brightness = draws.shade_of(0.12, (0.14, 0.19, 0.24), (0.22, 0.3, 0.34)), draws.log_uniform(0.08, 1)
    for y in _STOREY * np.arange(storeys) + 0.6 * (_STOREY - high):
        for x in bay * np.arange(bays) + (bay - wide) / 2:
            lit, glow = draws.chance(lit_share) and draws.night, brightness * draws.log_uniform(0.2, 2)
            room = draws.pick([usual, usual, *_ROOM_LIGHTS])
            pane, finish = (room, Finish(1, glow)) if lit else (glass, GLOSSY)
            wall.rectangle(x - 0.08, y - 0.14, wide + 0.16, high + 0.24, frame)
            wall.rectangle(x, y, wide, high, np.multiply(pane, draws.uniform(0.7, 1.2)), finish)
            blind, shade = high * draws.uniform(0, 0.7) ** 2, draws.uniform(0.1, 0.65)
            wall.rectangle(x, y + high - blind, wide, blind, shade, finish)
            wall.rectangle(x, y + 0.55 * high, wide, 0.05, frame)
            for bar in range(1, panes):
                wall.rectangle(x + wide * bar / panes, y, 0.05, high, frame)
    return wall


def _shop_fronts(draws: Draws, colour: Colour, width: float, height: float) -> Material:
    wall = masonry(draws, "building", colour, (width, height), 26)
    count = max(round(width / draws.uniform(4, 8)), 1)
    wide, high = width / count - 0.7, height - 1.25
    for x in np.arange(count) * width / count + 0.35:
        if draws.chance(0.2):  # a shutter
            grey = draws.uniform(0.3, 0.65)
            for slat, y in enumerate(np.arange(0, high, 0.08)):
                wall.rectangle(x, y, wide, 0.08, grey * (1 - 0.25 * (slat % 2)))
        else:
            _shop_window(draws, wall, x, wide, high)
        board, letters = draws.pick([(draws.hue(0.9, 0.6), 0.95), (0.12, draws.hue(0.7, 1)), (0.9, draws.hue(1, 0.5))])
        glow = draws.pick([0, 0.3, 1, 4]) * draws.night
        wall.rectangle(x, high + 0.15, wide, 0.8, board, Finish(glow=0.2 * glow))
        wall.text(draws.word(), (x + 0.2 * wide, high + 0.22, 0.6 * wide, 0.62), letters, Finish(glow=glow))
    return wall


def _shop_window(draws: Draws, wall: Material, x: float, wide: float, high: float) -> None:
    lit, glow = draws.chance(0.65) and draws.night, draws.log_uniform(0.1, 1.6)
    level, finish = (1, Finish(1, glow)) if lit else (0.35, GLOSSY)
    room, frame = draws.shade_of(*_ROOM_LIGHTS), draws.shade_of(0.1, 0.2, 0.7)
    wall.rectangle(x, 0.4, wide, high - 0.4, 0.7 * level * room, finish)
    for _ in range(int(7 * wide)):  # shelves, goods and posters
        across, up = draws.log_uniform(0.1, 1), draws.log_uniform(0.08, 0.9)
        goods = draws.hue(draws.uniform(0, 0.7), draws.uniform(0.15, 1)) * room * level
        wall.rectangle(x + draws.uniform(0, wide - across), draws.uniform(0.4, high - up), across, up, goods, finish)
    for post in np.linspace(x, x + wide, max(round(wide / 1.3), 1) + 1):
        wall.rectangle(post - 0.04, 0, 0.09, high, frame)
    wall.rectangle(x, 2.1, wide, 0.08, frame)


def _relief(
    draws: Draws, trim: Material, width: float, depth: float, bay: float, floors: np.ndarray, height: float
) -> Thing:
    """Ledges, pilasters and balconies, which cast shadows and break the outline."""
    parts: Thing = []
    ledge = draws.pick([0.2, 0.3, 1.2])
    for y in floors if draws.chance(0.45) else floors[:1]:
        parts.append(box(trim, (0, y - 0.1, depth / 2), (width + ledge, 0.25, depth + ledge)))
    posts = np.arange(-width / 2, width / 2 + 0.1, bay * draws.integer(1, 2))
    if draws.chance(0.35):
        parts += [box(trim, (x, 0, 0), (0.45, height, 0.5)) for x in posts]
    elif draws.chance(0.35):
        parts += [box(trim, (x + bay / 2, y, -0.5), (0.85 * bay, 1, 1)) for x in posts[:-1:2] for y in floors]
    return parts


def _pitched_roof(draws: Draws, gable: Material, width: float, depth: float, base: tuple[float, ...]) -> Thing:
    tiles = masonry(draws, "building", draws.shade_of(0.25, 0.35, (0.5, 0.28, 0.2)), (3, 3), 20)
    rise, corner = depth * draws.uniform(0.2, 0.4), np.add(base, (-width / 2, 0, 0))
    parts: Thing = [box(gable, np.add(base, (width / 4, 0, 0)), (0.6, rise + 0.9, 0.6))]
    for side in (-1, 1):
        parts.append(panel(tiles, corner + (0, 0, side * depth / 2), (width, 0, 0), (0, rise, -side * depth / 2)))
        end = np.array([(0, 0, -depth / 2), (0, 0, depth / 2), (0, rise, 0)]) + base + (side * (width / 2 - 0.3), 0, 0)
        parts.append(Mesh(gable, end, np.array([(0, 1, 2)]), end[:, 1:]))
    return parts


def _fittings(draws: Draws, width: float, ground: float, shops: bool) -> Thing:
    """An awning, a hanging sign and a lamp on the wall."""
    parts: Thing = []
    if shops and draws.chance(0.45):
        canvas, wide = Material("building", draws.hue(0.8, 0.4)), draws.uniform(0.3, 0.9) * width
        parts.append(panel(canvas, (-wide / 2, ground - 1.9, -1.3), (wide, 0, 0), (0, 0.8, 1.3)))
        parts.append(panel(canvas, (-wide / 2, ground - 2.15, -1.3), (wide, 0, 0), (0, 0.25, 0)))
    if shops and draws.chance(0.4):
        glow, high = draws.log_uniform(0.3, 4) * draws.night, draws.uniform(0.6, 2.5)
        board = Material("building", draws.hue(), Finish(glow=0.4 * glow), (1, 0.62), 30)
        board.text(draws.word(2, 4), (0.1, 0.1, 0.8, 0.45), 1, Finish(glow=glow))
        parts.append(box(board, (draws.uniform(-0.4, 0.4) * width, ground, -0.6), (0.15, high, 1)))
    if draws.chance(0.6):
        colour, x = draws.shade_of(*_ROOM_LIGHTS), draws.uniform(-0.4, 0.4) * width
        parts.append(ellipsoid(Material("building", colour, Finish(glow=40 * draws.night)), (x, ground, -0.2), 0.09))
        parts.append(Light((x, ground - 0.3, -0.9), colour**2.2 * draws.log_uniform(1, 12), spread=1.8))
    return parts
