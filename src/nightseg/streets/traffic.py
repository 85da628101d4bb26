"""Who is on the road."""

import math
from collections.abc import Callable
from functools import partial

from nightseg.streets.assets.cars import car
from nightseg.streets.assets.cycles import bicycle, motorcycle
from nightseg.streets.assets.heavy_vehicles import bus, tram, truck
from nightseg.streets.assets.people import pedestrian
from nightseg.streets.draws import Draws
from nightseg.streets.scene import Road
from nightseg.streets.shapes import Thing

Vehicle = Callable[[Draws, bool], Thing]

# The width and length that each needs. The rare ones are far commoner than in real streets, so that few frames do.
_FOOTPRINTS: dict[Vehicle, tuple[float, float]] = {
    car: (1.95, 5.2),
    truck: (2.5, 11),
    bus: (2.5, 12.5),
    tram: (2.5, 28),
    motorcycle: (0.9, 2.2),
    bicycle: (0.8, 1.9),
}
_IN_TOWN: dict[Vehicle, float] = {car: 66, truck: 15, bus: 7, tram: 3, motorcycle: 7, bicycle: 5}
_ON_MOTORWAYS: dict[Vehicle, float] = {car: 72, truck: 20, bus: 5, motorcycle: 4}


def drive(road: Road, x: float, start: float, end: float, oncoming: bool, gap: float, motorway: bool = False) -> None:
    """Fill a lane, with about `gap` metres from one vehicle to the next."""
    draws = road.scene.draws
    for z in draws.positions(start + draws.uniform(0, 0.6 * gap), end, 0.3 * gap, 1.7 * gap):
        vehicle = draws.weighted(_ON_MOTORWAYS if motorway else _IN_TOWN)
        _place(road, vehicle, True, x + draws.uniform(-0.3, 0.3), z, math.pi * oncoming + draws.uniform(-0.04, 0.04))


def park(road: Road, x: float, start: float, end: float, oncoming: bool) -> None:
    draws = road.scene.draws
    for z in draws.positions(start + 5, min(end - 5, 85), 5.5, draws.pick([6.5, 9, 18])):
        _place(road, draws.weighted({car: 22, truck: 2.5, motorcycle: 1}), False, x, z, math.pi * oncoming)


def wander(road: Road, left: float, right: float, count: int) -> None:
    """People and cyclists near the camera, going any way."""
    scene, draws = road.scene, road.scene.draws
    for _ in range(count):
        z = draws.log_uniform(5, 24)
        x = scene.view.position[0] + z * math.tan(scene.view.heading) + 0.5 * z * draws.uniform(-1, 1)
        x, heading = (
            min(max(x, left + 0.6), right - 0.6),
            draws.pick([0, math.pi, 1.57, -1.57]) + draws.uniform(-0.4, 0.4),
        )
        if vehicle := draws.weighted({None: 5, bicycle: 3, motorcycle: 1}):
            _place(road, vehicle, True, x, z, heading)
        else:
            road.put(partial(pedestrian, draws), x, z, heading, footprint=(0.7, 0.7))


def _place(road: Road, vehicle: Vehicle, driven: bool, x: float, z: float, heading: float) -> None:
    footprint = _FOOTPRINTS[vehicle]
    road.put(partial(vehicle, road.scene.draws, driven), x, z, heading, 0, footprint[1] / 2 + 1, footprint)
