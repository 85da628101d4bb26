"""Cars, from saloons to vans."""

from typing import NamedTuple

from nightseg.streets.assets.bodywork import GLASS, TAIL_LIGHT, TRIM, Body
from nightseg.streets.draws import Draws
from nightseg.streets.materials import GLOSSY, Finish
from nightseg.streets.shapes import Thing, box, ellipsoid

_PAINTS = (0.08, 0.1, 0.14, 0.3, 0.5, 0.66, 0.85, 0.88, (0.5, 0.08, 0.08), (0.1, 0.17, 0.36), (0.6, 0.56, 0.46))


class _Style(NamedTuple):
    """In metres. The cabin starts after the boot, and each screen leans in by its rake."""

    length: float
    height: float
    waist: float
    boot: float
    rear_rake: float
    front_rake: float
    bonnet: float


_SALOON = _Style(4.65, 1.43, 0.96, 0.6, 0.75, 0.85, 1.1)
_HATCHBACK = _Style(4.05, 1.48, 0.97, 0.1, 0.45, 0.8, 0.9)
_SUV = _Style(4.65, 1.72, 1.12, 0.08, 0.35, 0.7, 1.15)
_VAN = _Style(5.0, 1.98, 1.18, 0.04, 0.14, 0.7, 0.7)


def car(draws: Draws, driven: bool) -> Thing:
    style = draws.weighted({_SALOON: 4, _HATCHBACK: 2.5, _SUV: 3, _VAN: 1.2})
    style = _Style(*(measure * draws.uniform(0.95, 1.05) for measure in style))
    length, height, waist, boot, rear_rake, front_rake, bonnet = style
    paint, half = draws.shade_of(*_PAINTS, draws.hue(), (0.9, 0.7, 0.1)), draws.uniform(0.86, 0.96)
    body = Body(draws, "car", paint, (2 * half, height, length), driven)
    scuttle, roof = length - bonnet, half * draws.uniform(0.72, 0.84)
    slices = [
        (0.19, 0.22, length - 0.2, half - 0.07),
        (0.3, 0.04, length - 0.03, half - 0.01),
        (0.55, 0, length, half),
        (waist - 0.24, 0.05, length - 0.07, half),
        (waist - 0.12, 0.07, length - 0.3, half - 0.015),
        (waist - 0.02, min(boot, 0.13), scuttle + 0.25, half - 0.04),
        (waist + 0.02, boot, scuttle, half - 0.07),
        (height - 0.09, boot + 0.82 * rear_rake, scuttle - 0.82 * front_rake, roof + 0.03),
        (height - 0.03, boot + 1.1 * rear_rake, scuttle - 1.1 * front_rake, roof - 0.06),
    ]
    rounding = draws.uniform(0.2, 0.34)
    body.shell(slices, rounding)
    _paint_side(body, style, rounding, 0.5 * paint)
    _paint_ends(body, style, roof, 0.5 * paint)
    body.wheels((0.19 * length, 0.81 * length), 0.17 + 0.16 * waist)
    body.add(
        [box(body.trim, (0, 0.15, length / 2), (2 * half - 0.3, 0.2, length - 0.7))],
        [ellipsoid(body.paint, (x * (half + 0.06), waist + 0.07, scuttle - 0.5), (0.11, 0.065, 0.05)) for x in (-1, 1)],
    )
    return body.finished()


def _paint_side(body: Body, style: _Style, rounding: float, seam: object) -> None:
    side, sill, top = body.side, style.waist + 0.02, style.height - 0.1
    back, front = style.boot + rounding + 0.15, body.length - style.bonnet - rounding - 0.06
    upper_back, upper_front = back + 0.82 * style.rear_rake, front - 0.82 * style.front_rake
    windows = [(back, sill + 0.04), (front, sill), (upper_front, top), (upper_back, top)]
    side.polygon(windows, GLASS, GLOSSY)
    side.line([*windows, windows[0]], 0.02, body.draws.pick([TRIM, 0.7]), GLOSSY)
    for door in (front, front - 1.15, front - 2.05):
        side.rectangle(door, 0.28, 0.02, sill - 0.28, seam)
    for pillar in (front - 1.2, front - 2.1):
        if pillar > upper_back:
            side.rectangle(pillar, sill, 0.1, top - sill, 0.16, GLOSSY)
        side.rectangle(pillar + 0.14, sill - 0.16, 0.18, 0.035, body.draws.pick([seam, 0.7]), GLOSSY)
    side.rectangle(0, 0.5, body.length, 0.025, seam, GLOSSY)
    side.rectangle(0, 0, body.length, body.draws.uniform(0.22, 0.34), TRIM)


def _paint_ends(body: Body, style: _Style, roof: float, seam: object) -> None:
    draws, width, waist, top = body.draws, body.width, style.waist, style.height - 0.1
    for end, margin in ((body.front, 0.04), (body.rear, 0.1)):
        low, high = 0.09 + margin, width / 2 - roof + margin
        screen = [(low, waist + margin), (width - low, waist + margin), (width - high, top), (high, top)]
        end.polygon(screen, GLASS, GLOSSY)
        end.rectangle(0, 0, width, draws.uniform(0.28, 0.44), TRIM)
        end.rectangle(0, 0.58, width, 0.02, seam)
    body.rear.line([(0.35, waist), (0.4, 0.62), (width - 0.4, 0.62), (width - 0.35, waist)], 0.015, seam)
    body.rear.rectangle(width / 2 - 0.35, waist - 0.11, 0.7, 0.03, draws.pick([seam, 0.75]), GLOSSY)
    body.rear.rectangle(width / 2 - 0.14, top - 0.04, 0.28, 0.04, TAIL_LIGHT, Finish(1, draws.pick([0, 15]) * body.lit))
    body.grille(waist - 0.42, draws.uniform(0.6, 0.95), draws.uniform(0.15, 0.24))
    body.lamps(waist - 0.33, waist - 0.24)
    body.number_plates(0.36, draws.pick([0.42, waist - 0.3]))
