"""A whole scene: a road with its junctions, blocks, traffic and skyline."""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from nightseg.streets import traffic
from nightseg.streets.assets import boundaries, furniture, plants, surfaces
from nightseg.streets.assets.buildings import tower
from nightseg.streets.draws import Draws
from nightseg.streets.markings import Markings
from nightseg.streets.roadside import DEPTH, Block, Town, run_along
from nightseg.streets.scene import Road, Scene
from nightseg.streets.shapes import box, moved
from nightseg.streets.viewpoint import Viewpoint, ego_vehicle

_DISTRICTS = {"city": 35, "outskirts": 28, "suburb": 22, "motorway": 15}
_PLOTS: dict[str, dict[str, float]] = {
    "city": {"shops": 10, "park": 1, "car park": 1, "garden": 1},
    "outskirts": {"shops": 1.5, "car park": 3, "park": 3, "garden": 2, "field": 1},
    "suburb": {"garden": 6, "park": 3, "field": 0.5},
    "motorway": {"park": 4, "field": 3, "garden": 0.5},
}
_BEHIND, _AHEAD = -25.0, 190.0
_PARKING = 2.2


def build_scene(draws: Draws, aspect: float) -> Scene:
    return _Street(draws, aspect).build()


class _Street:
    def __init__(self, draws: Draws, aspect: float) -> None:
        self.draws, self.town = draws, _town(draws)
        motorway = self.town.motorway
        # Traffic keeps right, and `oncoming` of the lanes come the other way.
        self.oncoming = draws.pick([0, 2, 3] if motorway else [0, 1, 1, 1, 2])
        count = max(self.oncoming + draws.pick([2, 3] if motorway else [1, 1, 2, 2, 3]), 2)
        self.edges = (np.arange(count + 1) - count / 2) * draws.uniform(3, 3.8)
        self.lanes = [(left + right) / 2 for left, right in pairwise(self.edges)]
        self.parking = [not motorway and draws.chance(0.35) for _ in range(2)]
        self.left, self.right = self.edges[[0, -1]] + np.array([-1, 1]) * (_PARKING * np.array(self.parking) + motorway)
        view = Viewpoint.drawn(
            draws, draws.pick([*self.lanes[self.oncoming :], self.lanes[-1]]) + draws.uniform(-0.6, 0.6), aspect
        )
        self.scene = Scene(draws, view)
        self.road = Road(self.scene, curvature=draws.pick([0, 0, -1, 1]) / draws.log_uniform(90, 600))
        self.markings = Markings(self.road)

    def build(self) -> Scene:
        draws, scene, town = self.draws, self.scene, self.town
        scene.claim(scene.view.position, scene.view.heading, 2.3, 7.5)
        scene.parts += [*ego_vehicle(draws, scene.view), box(town.grass, (0, -1.05, 0), (3000, 1, 3000))]
        self.road.lay(town.asphalt, (self.left - DEPTH, self.right + DEPTH), (_BEHIND, _AHEAD))
        if not town.motorway:
            traffic.wander(self.road, self.left, self.right, draws.pick([0, 0, 1, 2, 3, 5]))
        stretches = {side: [(_BEHIND, _AHEAD)] for side in (-1, 1)}
        if not town.motorway and draws.chance(0.7):
            stretches = self._junction(draws.pick([draws.uniform(-4, 10), draws.uniform(8, 24), draws.uniform(15, 55)]))
        self._carriageway(max(stretches.values(), key=len))
        for side, kerb, parking in zip((-1, 1), (self.left, self.right), self.parking, strict=True):
            roadside = self.road.roadside(side, kerb)
            for start, end in stretches[side]:
                if parking:
                    traffic.park(roadside, -_PARKING / 2, start, end, side < 0 < self.oncoming)
                Block(roadside, town, start, end).build()
        self._skyline()
        return scene

    def _junction(self, near: float) -> dict[int, list[tuple[float, float]]]:
        """Cross the road with another from `near` on, and return the stretches of kerb that are left on each side."""
        draws, road = self.draws, self.road
        far, kind = near + draws.uniform(8, 18), draws.weighted({"crossroads": 5, "T": 3, "side road": 2})
        cross = road.crossing((near + far) / 2)
        for z in (near - 4, far + 1)[: 1 if kind == "T" else 2]:
            if draws.chance(0.7):
                self.markings.crossing(self.left, self.right, z)
        if draws.chance(0.15):
            self.markings.hatching(self.left + 1, self.right - 1, near + 3, far - near - 5)
        if draws.chance(0.8):
            for side, kerb in ((-1, self.left), (1, self.right)):
                for z in (near - 4, far + 2, far + draws.uniform(25, 60))[: 2 if kind == "T" else 3]:
                    reach = -side * draws.pick([0, draws.uniform(3, 5), draws.uniform(4, 8)])
                    if draws.chance(0.7):
                        road.roadside(side, kerb).put(partial(furniture.signal_post, draws, reach), 1, z, radius=8)
        if kind == "side road":
            side = draws.pick([-1, 1])
            return {side: [(_BEHIND, near), (far, _AHEAD)], -side: [(_BEHIND, _AHEAD)]}
        for x in (-2, 2):
            traffic.drive(cross, x, -45, 45, x < 0, draws.uniform(14, 60))
        if kind == "T":
            Block(cross.roadside(-1, (near - far) / 2), self.town, -90, 90).build()
        return {side: [(_BEHIND, near), *([] if kind == "T" else [(far, _AHEAD)])] for side in (-1, 1)}

    def _carriageway(self, stretches: list[tuple[float, float]]) -> None:
        draws, road, motorway = self.draws, self.road, self.town.motorway
        painted = [(start + 6, end - 6) for start, end in stretches]
        if draws.chance(0.88):
            self.markings.lanes(self.edges.tolist(), self.oncoming, painted)
        if self.oncoming and draws.chance(0.9 if motorway else 0.1):
            section = draws.pick([boundaries.concrete_barrier, boundaries.guard_rail, boundaries.low_fence])(draws)
            for start, end in painted:
                run_along(road, section, self.edges[self.oncoming], start, end)
        if draws.chance(0.5 if motorway else 0.06):
            span = self.left - self.right - 2
            road.put(partial(furniture.gantry, draws, span), self.right + 1, draws.uniform(18, 70), radius=-span)
        gap, arrows = draws.log_uniform(14, 80), draws.uniform(5, 25) if draws.chance(0.25) else None
        for index, x in enumerate(self.lanes):
            traffic.drive(road, x, 2, min(stretches[-1][1], 130), index < self.oncoming, gap, motorway)
            if arrows and index >= self.oncoming:
                self.markings.arrow(x, arrows)

    def _skyline(self) -> None:
        """Far towers and trees, all across the view."""
        draws, view = self.draws, self.scene.view
        towers, trees = draws.pick([0, 3, 8, 14]), draws.pick([3, 8, 16])
        for index in range(towers + trees):
            bearing, distance = view.heading + draws.uniform(-0.75, 0.75), draws.uniform(140, 330)
            if index < towers:
                thing, scale = tower(draws, draws.uniform(18, 45), draws.log_uniform(10, 14 * self.town.storeys)), 1.0
            else:
                thing, scale = plants.bush(draws, (7, 4.5, 14), 70), draws.uniform(1.5, 3)
            place = distance * np.array([math.sin(bearing), 0, math.cos(bearing)])
            self.scene.parts += moved(thing, place, draws.uniform(0, math.pi), scale=scale)


def _town(draws: Draws) -> Town:
    district, wetness = draws.weighted(_DISTRICTS), draws.uniform(0.5, 1) if draws.chance(0.2) else 0
    return Town(
        plots=_PLOTS[district],
        motorway=district == "motorway",
        asphalt=surfaces.asphalt(draws, wetness),
        paving=surfaces.paving(draws, wetness),
        kerbstones=surfaces.kerbstones(draws),
        grass=surfaces.grass(draws),
        lamp_colour=furniture.lamp_colour(draws),
        lamp_power=draws.log_uniform(0.2, 1.5),
        storeys=draws.pick([3, 4, 6, 10] if district == "city" else [2, 3, 5, 9]),
        bustle=draws.uniform(0.1, 1 if district == "city" else 0.45),
        winter=draws.chance(0.18),
    )
