"""A scene while it is built, and the bent coordinates in which things are placed along a road."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from nightseg.streets.draws import Draws
from nightseg.streets.materials import Material
from nightseg.streets.shapes import Points, Thing, moved, rotation, sheet
from nightseg.streets.viewpoint import Viewpoint


@dataclass
class Scene:
    draws: Draws
    view: Viewpoint
    parts: Thing = field(default_factory=list)
    # The x, z and radius of each circle of ground that is taken.
    taken: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))

    def claim(self, point: np.ndarray, heading: float, width: float, length: float) -> bool:
        """Take a piece of ground, if it is free."""
        along = np.linspace(-1, 1, math.ceil(length / width)) * (length - width) / 2
        circles = np.array([point[0], point[2], width / 2]) + along[:, None] * (math.sin(heading), math.cos(heading), 0)
        gaps = np.linalg.norm(circles[:, None, :2] - self.taken[:, :2], axis=2) - self.taken[:, 2] - width / 2
        if (gaps < 0).any():
            return False
        self.taken = np.vstack([self.taken, circles])
        return True


@dataclass(frozen=True)
class Road:
    """z runs along it and x across. For a roadside, x is 0 at the kerb and grows away from the road on either side."""

    scene: Scene
    origin: Points = (0, 0, 0)
    heading: float = 0
    curvature: float = 0
    kerb: float = 0
    side: int = 1

    def roadside(self, side: int, kerb: float) -> "Road":
        return replace(self, side=side, kerb=kerb)

    def crossing(self, z: float) -> "Road":
        """A straight road that crosses this one from left to right."""
        return Road(self.scene, self.point(0, 0, z), self.bearing(z, math.pi / 2))

    def point(self, x: float | np.ndarray, y: float | np.ndarray, z: float | np.ndarray) -> np.ndarray:
        across, angle = self.kerb + self.side * x, self.curvature * z
        if self.curvature:
            radius = 1 / self.curvature
            across, z = radius - (radius - across) * np.cos(angle), (radius - across) * np.sin(angle)
        return np.stack(np.broadcast_arrays(across, y, z), -1) @ rotation(self.heading).T + self.origin

    def bearing(self, z: float, heading: float = 0) -> float:
        return self.heading + self.curvature * z + self.side * heading

    def distance(self, x: float, z: float) -> float:
        return self.scene.view.distance_to(self.point(x, 0, z))

    def put(
        self,
        make: Callable[[], Thing],
        x: float,
        z: float,
        heading: float = 0,
        y: float = 0,
        radius: float = 3,
        footprint: tuple[float, float] | None = None,
    ) -> None:
        """Make a thing if it is within `radius` of the view, and its `footprint`, a width and a length, is free."""
        point, bearing = self.point(x, y, z), self.bearing(z, heading)
        if self.scene.view.sees(point, radius) and (not footprint or self.scene.claim(point, bearing, *footprint)):
            self.scene.parts += moved(make(), point, bearing)

    def lay(self, material: Material, x: Points, z: Points, y: float | Points = 0) -> None:
        """A surface from `z[0]` to `z[1]`, through the cross-section of `x` and `y`."""
        along = np.linspace(z[0], z[1], 2 + int(abs(z[1] - z[0]) * math.sqrt(abs(self.curvature)) * 5))
        self.cover(material, np.array(x)[None], np.array(y), along[:, None])

    def cover(self, material: Material, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> None:
        """A surface through a grid of points."""
        x, y, z = np.broadcast_arrays(x, y, z)
        self.scene.parts.append(sheet(material, self.point(x, y, z), np.stack([x, z], 2)))
