"""What motor vehicles share: a rounded shell that is painted from the side and both ends, wheels and lamps."""

import math
from collections.abc import Sequence

import numpy as np

from nightseg.streets.draws import Colour, Draws
from nightseg.streets.materials import GLOSSY, MATTE, Finish, Material, circle
from nightseg.streets.shapes import Light, Thing, moved, plate, sheet, smooth_normals, tube

GLASS, TRIM, TAIL_LIGHT, AMBER = (0.07, 0.08, 0.09), 0.1, (0.85, 0.1, 0.07), (1, 0.6, 0.1)
# A level slice of a shell: its height, where it starts and ends along the vehicle, and its half width.
Slice = tuple[float, float, float, float]


class Body:
    """Paint `side` from the tail at x = 0, and `front` and `rear` from their left edges. `driven` lights its lamps."""

    def __init__(self, draws: Draws, label: str, paint: Colour, size: Sequence[float], driven: bool) -> None:
        self.draws, self.label, self.lit = draws, label, driven and draws.night
        self.width, self.height, self.length = size
        finish = Finish(gloss=draws.uniform(0.6, 1))
        self.side, self.front, self.rear = (
            Material(label, paint, finish, (across, self.height + 0.05), detail, draws.uniform(0.03, 0.2), 0.02)
            for across, detail in ((self.length, 36), (self.width, 48), (self.width, 48))
        )
        self.paint = Material(label, paint, finish, grime=0.05)
        self.trim = Material(label, TRIM)
        self._parts: Thing = []

    def add(self, *parts: Thing) -> None:
        """Parts whose z runs from 0 at the tail."""
        self._parts += [one for part in parts for one in part]

    def finished(self) -> Thing:
        return moved(self._parts, (0, 0, -self.length / 2))

    def shell(self, slices: Sequence[Slice], rounding: float) -> None:
        """`rounding` is how far the corners are set back from the middle of each end."""
        top, start, end, _ = slices[-1]
        closed = np.array([*slices, (top + 0.03, start + rounding + 0.1, end - rounding - 0.1, 0)])
        y, tail, nose, halves = closed.T[..., None]
        across = np.array([-1, -0.93, -0.75, -0.4, 0, 0.4, 0.75, 0.93, 1])
        setback, along = rounding * (0.35 * across**2 + 0.65 * across**10), np.array([0.02, 0.1, 0.5, 0.9, 0.98])
        flank = tail + rounding + (nose - tail - 2 * rounding) * along
        x = np.hstack([across, np.ones(5), -across, -np.ones(5), -1]) * halves
        z = np.hstack([tail + setback, flank, nose - setback, flank[:, ::-1], tail + rounding])
        grid = np.stack([x, np.broadcast_to(y, x.shape), z], 2)
        normals = smooth_normals(grid)
        from_side, from_end = grid[..., [2, 1]], grid[..., :2] + (self.width / 2, 0)
        faces = [(self.rear, from_end, 0, 9), (self.side, from_side, 8, 15)]
        faces += [(self.front, from_end * (-1, 1) + (self.width, 0), 14, 23), (self.side, from_side, 22, 29)]
        self.add([sheet(paint, grid[:, a:b], uv[:, a:b], normals[:, a:b]) for paint, uv, a, b in faces])

    def pair(self, end: Material, box: Sequence[float], colour: Colour, finish: Finish = GLOSSY) -> None:
        """Paint a patch with cut corners, and its mirror image. `box` is x from the edge, y, width and height."""
        x, y, width, height = box
        outline = np.array([(0, 0.2), (0.1, 0), (0.85, 0), (1, 0.3), (0.92, 0.9), (0.1, 1), (0, 0.9)])
        patch = outline * (width, height) + (x, y)
        end.polygon(patch, colour, finish)
        end.polygon(patch * (-1, 1) + (self.width, 0), colour, finish)

    def lamps(self, front_height: float, rear_height: float) -> None:
        draws = self.draws
        white = draws.pick([(1, 0.93, 0.78), (1, 0.97, 0.92), (0.88, 0.94, 1)])
        head, tail = draws.log_uniform(25, 250), draws.log_uniform(2, 35)
        wide, high = draws.pick([(0.42, 0.14), (0.34, 0.18), (0.5, 0.1), (0.2, 0.32), (0.26, 0.22)])
        self.pair(self.rear, (0.03, rear_height, wide, high), TAIL_LIGHT, Finish(1, 0.2 * tail * self.lit, 0.1))
        self.pair(self.rear, (0.1, rear_height + 0.03, 0.16, 0.09), (1, 0.2, 0.1), Finish(1, tail * self.lit, 0.1))
        self.pair(self.front, (0.05, front_height, draws.uniform(0.3, 0.45), 0.16), 0.62, Finish(1, 0.5 * self.lit))
        self.pair(self.front, (0.15, front_height + 0.02, 0.17, 0.12), white, Finish(1, head * self.lit))
        self.side.rectangle(0, rear_height + 0.02, 0.36, 0.12, TAIL_LIGHT, Finish(1, 0.1 * tail * self.lit))
        self.side.rectangle(self.length - 0.5, front_height + 0.03, 0.5, 0.1, 0.7, GLOSSY)
        if self.lit:
            beam = Light((0, 0.75, self.length + 0.3), np.square(white) * (60 + head), (0, -0.05, 1), 0.4, True)
            self.add([beam, Light((0, rear_height, -0.4), np.array([0.04, 0.001, 0.001]) * tail, (0, -0.3, -1), 1.1)])

    def number_plates(self, front_height: float, rear_height: float) -> None:
        draws = self.draws
        colour, (wide, high) = draws.pick([0.9, 0.9, (0.9, 0.72, 0.2)]), draws.pick([(0.52, 0.12), (0.32, 0.16)])
        words, left = draws.word(3, 3).upper() + str(draws.integer(100, 999)), (self.width - wide) / 2
        for end, y in ((self.front, front_height), (self.rear, rear_height)):
            end.rectangle(left - 0.03, y - 0.02, wide + 0.06, high + 0.05, TRIM)
            end.rectangle(left, y, wide, high, colour, Finish(glow=0.15 * self.lit, retroreflection=0.15))
            end.text(words, (left + 0.02, y + 0.01, wide - 0.04, high - 0.02), 0.1)

    def grille(self, y: float, width: float, height: float) -> None:
        left, bars = (self.width - width) / 2, self.draws.pick([0.2, 0.35, 0.7])
        self.front.rectangle(left, y, width, height, 0.05)
        for level in np.arange(y + 0.03, y + height, 0.07):
            self.front.rectangle(left, level, width, 0.02, bars, GLOSSY)
        self.front.ellipse(self.width / 2, y + height / 2, 0.05, 0.8, GLOSSY)

    def wheels(self, axles: Sequence[float], radius: float) -> None:
        draws = self.draws
        hub = Material(self.label, 0.11, MATTE, (2 * radius, 2 * radius), 70)
        metal, rim = draws.pick([0.25, 0.6, 0.75, 0.8]), radius * draws.uniform(0.58, 0.72)
        hub.ellipse(radius, radius, rim, metal, GLOSSY)
        hub.ellipse(radius, radius, 0.88 * rim, draws.pick([0.05, 0.05, 0.7 * metal]))
        for tip in circle(draws.integer(5, 9), draws.uniform()):
            hub.line([(radius, radius), radius + tip * 0.9 * rim], draws.uniform(0.025, 0.045), metal, GLOSSY)
        for z in axles:
            self.side.ellipse(z, radius, 1.2 * radius, 0.03)
            for side in (-1, 1):
                outer = side * (self.width / 2 + 0.012)
                tyre = tube(self.trim, [(outer - side * 0.75 * radius, radius, z), (outer, radius, z)], radius, 14)
                cap = moved([plate(hub, circle(14) * radius, (0, 0, 0))], (outer, radius, z), math.pi / 2)
                self.add([tyre], cap)
