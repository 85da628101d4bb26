"""Paint on the road."""

from collections.abc import Sequence

import numpy as np

from nightseg.streets.materials import Finish, Material
from nightseg.streets.scene import Road

_HEIGHT = 0.006


class Markings:
    def __init__(self, road: Road) -> None:
        self.road, self.draws = road, road.scene.draws
        wear, finish = self.draws.uniform(0.15, 0.7), Finish(0.2, 0, self.draws.uniform(0, 0.12))
        self.white = Material("road", self.draws.uniform(0.62, 0.88), finish, grime=wear)
        self.yellow = Material("road", self.draws.shade_of((0.8, 0.66, 0.22)), finish, grime=wear)
        self.width = self.draws.uniform(0.1, 0.18)

    def lanes(self, edges: Sequence[float], middle: int, stretches: Sequence[Sequence[float]]) -> None:
        """Lines between the lanes, whose `edges` run from kerb to kerb. Traffic is oncoming left of edge `middle`."""
        draws = self.draws
        centre, border = draws.pick([self.white, self.yellow]), draws.pick([self.white, self.yellow, None, None])
        dashes, double = draws.pick([(3, 9), (2, 6), (1, 2.5), (4, 6)]), draws.chance(0.5)
        for z in stretches:
            for index, x in enumerate(edges):
                if index in (0, len(edges) - 1):
                    if border:
                        self._solid(border, x + (0.35 if index == 0 else -0.35), z, double and border is self.yellow)
                elif index == middle and (double or centre is self.yellow):
                    self._solid(centre, x, z, double)
                else:
                    for start in np.arange(z[0], min(z[1], 120) - dashes[0], dashes[1]):
                        self._solid(self.white, x, (start, start + dashes[0]))

    def crossing(self, left: float, right: float, z: float) -> None:
        """A zebra crossing or two lines, from `z` on, and a stop line before it."""
        draws = self.draws
        if draws.chance(0.65):
            bar = draws.uniform(0.35, 0.65)
            for x in np.arange(left + 0.3, right - bar, 2.1 * bar):
                self.road.lay(self.white, (x, x + bar), (z, z + 3), _HEIGHT)
        else:
            dash = draws.pick([0.5, 1])
            for x in np.arange(left, right - 1):
                for line in (z, z + 3):
                    self.road.lay(self.white, (x, x + dash), (line, line + 0.22), _HEIGHT)
        self.road.lay(self.white, ((left + right) / 2, right), (z - 2, z - 1.6), _HEIGHT)

    def arrow(self, x: float, z: float) -> None:
        outline = np.array([(0.09, 0), (0.09, 2.6), (0.42, 2.6), (0, 4.2)])
        self.road.cover(self.white, x + outline[:, :1] * (-1, 1), np.array(_HEIGHT), z + outline[:, 1:])

    def hatching(self, left: float, right: float, z: float, length: float) -> None:
        paint, crossed = self.draws.pick([self.white, self.yellow]), self.draws.chance(0.5)
        for start in np.arange(z, z + length, self.draws.uniform(1.5, 4)):
            for slant in (1, -1)[: 1 + crossed]:
                ends = start + np.array([[0], [0.3]]) + slant * (right - left) * np.array([-0.4, 0.4])
                self.road.cover(paint, np.array([[left, right]]), np.array(_HEIGHT), ends)

    def _solid(self, paint: Material, x: float, z: Sequence[float], double: bool = False) -> None:
        for centre in (x - self.width, x + self.width) if double else (x,):
            self.road.lay(paint, (centre - self.width / 2, centre + self.width / 2), z, _HEIGHT)
