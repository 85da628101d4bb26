"""One block beside a road: its pavement, what stands on it, and what lies behind."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from nightseg.streets.assets import boundaries, furniture, plants
from nightseg.streets.assets.buildings import building
from nightseg.streets.assets.cars import car
from nightseg.streets.assets.cycles import bicycle, motorcycle
from nightseg.streets.assets.people import pedestrian
from nightseg.streets.materials import Material
from nightseg.streets.scene import Road
from nightseg.streets.shapes import Thing

DEPTH = 60.0
_FACING_THE_ROAD = math.pi / 2
# Small things are left out past this distance.
_NEAR = 65.0


@dataclass(frozen=True)
class Town:
    """What all the blocks of a scene share. `plots` weighs the kinds of plot, and `bustle` is from 0 to 1."""

    plots: Mapping[str, float]
    motorway: bool
    asphalt: Material
    paving: Material
    kerbstones: Material
    grass: Material
    lamp_colour: np.ndarray
    lamp_power: float
    storeys: int
    bustle: float
    winter: bool


class Block:
    def __init__(self, road: Road, town: Town, start: float, end: float) -> None:
        self.road, self.town, self.start, self.end = road, town, start, end
        self.draws = draws = road.scene.draws
        self.level = 0.02 if town.motorway else draws.uniform(0.06, 0.18)
        self.verge = draws.uniform(0.8, 3) if draws.chance(0.1 if "shops" in town.plots else 0.55) else 0
        self.width = 0 if town.motorway else self.verge + draws.uniform(2, 6.5)

    def build(self) -> None:
        z, last = self.start + self.width, self.end - self.width
        self._lamps()
        if self.town.motorway:
            self._motorway_edge()
        else:
            self._pavement()
            self._street_furniture()
            self._people()
        while z < last - 6:
            length = self.draws.uniform(12, 32) * (1 + max(z, 0) / 200)
            end = z + length if z + length < last - 9 else last
            _PLOTS[self.draws.weighted(self.town.plots)](self, z, end)
            z = end

    def shops(self, start: float, end: float) -> None:
        cuts = np.linspace(start, end, 1 + max(round((end - start) / self.draws.uniform(9, 22)), 1))
        for first, last in pairwise(cuts):
            storeys = max(round(self.town.storeys * self.draws.log_uniform(0.5, 1.8)), 1)
            self._building(self.width + self.draws.uniform(0, 0.8), first, last, storeys, self.draws.chance(0.7))

    def garden(self, start: float, end: float) -> None:
        draws, setback = self.draws, self.width + self.draws.uniform(4, 14)
        self._lawn(self.width, DEPTH, start, end)
        self._boundary(start, end, 0.8)
        self._building(setback, start + 2, end - 2, draws.pick([1, 2, 2, 3, self.town.storeys]), False)
        self._plant(start, end, self.width + 1, setback - 1, draws.integer(0, 2), draws.integer(0, 3))

    def park(self, start: float, end: float) -> None:
        draws = self.draws
        self._lawn(self.width, DEPTH, start, end, draws.pick([0, 0, draws.uniform(0.5, 3)]))
        self._boundary(start, end, 0.2 if self.town.motorway else 0.55)
        self._plant(start, end, self.width + 2.5, self.width + 22, draws.integer(2, 6), draws.integer(0, 4))

    def field(self, start: float, end: float) -> None:
        self._lawn(self.width, DEPTH, start, end)
        self._plant(start, end, self.width + 15, DEPTH, self.draws.integer(0, 2), 0)

    def car_park(self, start: float, end: float) -> None:
        draws, road, level = self.draws, self.road, self.level + 0.01
        road.lay(self.town.asphalt, (self.width + 1.5, DEPTH), (start, end), level)
        self._lawn(self.width, self.width + 1.5, start, end)
        self._boundary(start, end, 0.6)
        for z in np.arange(start + 2, end - 2, 2.7):
            if draws.chance(0.5) and z < _NEAR:
                road.put(partial(car, draws, False), self.width + 5.5, z, draws.pick([-1.57, 1.57]), level)
        lamp = partial(furniture.street_lamp, draws, furniture.lamp_colour(draws), 7, 0.4, draws.log_uniform(0.2, 1.5))
        road.put(lamp, self.width + 10, draws.uniform(start, end), radius=10)
        self._building(self.width + draws.uniform(14, 30), start, end, draws.pick([1, 2, self.town.storeys]), True)

    def _pavement(self) -> None:
        """A raised slab with round corners."""
        radius, town = min(self.draws.uniform(2, 6), 2 * self.width), self.town
        turn = np.linspace(0, math.pi / 2, 7)
        straight = np.linspace(self.start + radius, self.end - radius, 2 + int((self.end - self.start) / 3))[1:-1]
        z = np.hstack([self.start + radius * (1 - np.cos(turn)), straight, self.end - radius * (1 - np.sin(turn))])
        x = np.hstack([radius * (1 - np.sin(turn)), 0 * straight, radius * (1 - np.cos(turn))])
        self.road.cover(town.paving, np.column_stack([x + 0.1, 0 * x + DEPTH]), np.array(self.level), z[:, None])
        x, z = np.hstack([DEPTH, x, DEPTH]), np.hstack([self.start, z, self.end])
        inwards = np.column_stack([np.gradient(z), -np.gradient(x)])
        inwards = inwards[:, :, None] / np.linalg.norm(inwards, axis=1)[:, None, None] * (-0.03, 0, 0.18)
        heights = np.array([0, 1.03, 1.03]) * self.level
        self.road.cover(town.kerbstones, x[:, None] + inwards[:, 0], heights, z[:, None] + inwards[:, 1])
        if self.verge:
            self._lawn(0.2, self.verge, self.start + radius, self.end - radius)

    def _motorway_edge(self) -> None:
        draws = self.draws
        self._lawn(0, 3, self.start, self.end)
        if make := draws.weighted(
            {boundaries.guard_rail: 3, boundaries.concrete_barrier: 3, boundaries.wall: 2.5, None: 2}
        ):
            run_along(self.road, make(draws), 0.3, self.start, self.end)
        for z in draws.positions(5, 110, 15, 60):
            self.road.put(partial(furniture.sign_post, draws), draws.uniform(1, 3), z)

    def _lamps(self) -> None:
        draws, town = self.draws, self.town
        height, reach = draws.uniform(5, 10), draws.pick([0, 1.2, 2, 3])
        if draws.chance(0.85):
            for z in draws.positions(self.start + 2, self.end, 20, 38):
                power = town.lamp_power * draws.log_uniform(0.6, 1.5)
                lamp = partial(furniture.street_lamp, draws, town.lamp_colour, height, -self.road.side * reach, power)
                self.road.put(lamp, 0.7, z, radius=25, footprint=(0.4, 0.4))

    def _street_furniture(self) -> None:
        draws, road = self.draws, self.road
        start, end = max(self.start + 3, -3), min(self.end - 3, _NEAR)
        # What may line the kerb: the chance of it, and the least and greatest gap.
        rows: list[tuple[Callable[..., Thing], float, float, float]] = [
            (furniture.sign_post, 0.9, 7, 26),
            (furniture.utility_pole, 0.3, 14, 30),
            (furniture.bollard, 0.15, 1.8, 2.2),
            (furniture.clutter, 0.5, 8, 30),
        ]
        for make, chance, nearest, farthest in rows:
            for z in draws.positions(start, end, nearest, farthest) if draws.chance(chance) else ():
                heading = draws.uniform(-0.4, 0.4) + math.pi * draws.chance(0.15)
                road.put(partial(make, draws), 0.6, z, heading, footprint=(0.5, 0.5))
        if draws.chance(0.22):
            first = draws.uniform(start, start + 10)
            run_along(
                road,
                draws.pick([boundaries.low_fence, boundaries.low_fence, boundaries.concrete_barrier])(draws),
                0.35,
                first,
                min(first + draws.uniform(9, 40), end),
                self.level,
            )
        if draws.chance(0.5):
            for z in draws.positions(start, min(self.end - 3, 120), 7, 18):
                road.put(partial(plants.tree, draws, road.distance(1, z), self.town.winter), 1.1, z, radius=6)

    def _people(self) -> None:
        draws, road = self.draws, self.road
        start, end = max(self.start + 2, 0), min(self.end - 1, 50)
        gap = 2 / (self.town.bustle + 0.05)
        for z in draws.positions(start, end, 0.3 * gap, 3 * gap):
            heading = draws.pick([0, math.pi, draws.uniform(0, math.tau)])
            x = draws.uniform(self.verge + 0.5, self.width - 0.5)
            for companion in range(draws.pick([1, 1, 2])):
                road.put(partial(pedestrian, draws), x, z + 0.7 * companion, heading, self.level, 1, (0.55, 0.55))
        for z in draws.positions(start, min(end, 35), 2.5 * gap, 12 * gap):
            make, heading = draws.pick([bicycle, bicycle, motorcycle]), draws.pick([0, 0.9, 1.57, -1.57])
            for slot in range(draws.pick([1, 1, 2, 4])):
                place = 1.2, z + slot * (0.9 if heading else 2)
                road.put(partial(make, draws, False), *place, heading, self.level, footprint=(0.6, 1.7))

    def _building(self, x: float, start: float, end: float, storeys: int, shops: bool) -> None:
        # On the inside of a bend there is less room, and on the outside more.
        width = math.dist(self.road.point(x, 0, start), self.road.point(x, 0, end))
        make = partial(building, self.draws, max(width, 5), self.draws.uniform(9, 20), storeys, shops)
        self.road.put(make, x, (start + end) / 2, _FACING_THE_ROAD, radius=width / 2 + 8)

    def _lawn(self, near: float, far: float, start: float, end: float, bank: float = 0) -> None:
        level = self.level + 0.02
        self.road.lay(
            self.town.grass, (near, min(near + 7, far), far), (start, end), (level, level + bank, level + bank)
        )
        width = min(far - near, 0.8 if bank else 3)
        for z in np.arange(max(start, 0) + 2, min(end, 28) - 1.5, 4):
            self.road.put(partial(plants.tufts, self.draws, self.town.grass, width, 4), near + width / 2, z, y=level)

    def _boundary(self, start: float, end: float, chance: float) -> None:
        draws, x = self.draws, self.width + 0.2 + 2 * self.town.motorway
        kind = draws.weighted({"fence": 5, "wall": 5.5, "hedge": 2.5}) if draws.chance(chance) else None
        if kind == "hedge":
            size = (1.2, draws.uniform(0.9, 2.2), 6)
            for z in np.arange(start + 3, min(end, 90) - 1, 6):
                self.road.put(partial(plants.bush, draws, size, self.road.distance(x, z)), x + 0.6, z)
        elif kind:
            section = boundaries.fence(draws) if kind == "fence" else boundaries.wall(draws)
            run_along(self.road, section, x, start, min(end, 100), self.level)

    def _plant(self, start: float, end: float, near: float, far: float, trees: int, bushes: int) -> None:
        draws = self.draws
        for index in range(trees + bushes):
            x, z, girth = draws.uniform(near, far), draws.uniform(start, end), draws.uniform(1, 3)
            distance = self.road.distance(x, z)
            if index < trees:
                self.road.put(partial(plants.tree, draws, distance, self.town.winter), x, z, radius=6)
            elif distance < _NEAR:
                self.road.put(partial(plants.bush, draws, (girth, 0.8 * girth, girth), distance), x, z)


def run_along(road: Road, section: Thing, x: float, start: float, end: float, y: float = 0) -> None:
    """Repeat a section of a fence or a wall."""
    for z in np.arange(start + boundaries.SECTION / 2, min(end, 150) - 1, boundaries.SECTION):
        road.put(lambda: section, x, z, y=y)


_PLOTS = {
    "shops": Block.shops,
    "garden": Block.garden,
    "park": Block.park,
    "field": Block.field,
    "car park": Block.car_park,
}
