"""Where the camera is and what lens it has, and the car that carries it."""

import math
from dataclasses import dataclass

import numpy as np

from nightseg.streets.draws import Draws
from nightseg.streets.materials import Finish, Material
from nightseg.streets.shapes import Light, Thing, ellipsoid, moved, rotation, sheet, smooth_normals


@dataclass(frozen=True)
class Viewpoint:
    """Angles are in radians. `half_width` is the tangent of half the field of view, and `aspect` height over width."""

    position: np.ndarray
    heading: float
    pitch: float
    roll: float
    half_width: float
    aspect: float
    barrel: float

    @classmethod
    def drawn(cls, draws: Draws, x: float, aspect: float) -> "Viewpoint":
        heading = draws.uniform(-0.9, 0.9) if draws.chance(0.38) else draws.uniform(-0.12, 0.12)
        position = np.array([x, draws.uniform(1.15, 1.9), 0])
        pitch, roll = draws.uniform(-0.06, 0.12), draws.uniform(-0.03, 0.03)
        return cls(position, heading, pitch, roll, draws.log_uniform(0.45, 0.95), aspect, draws.uniform(0, 0.12))

    @property
    def turn(self) -> np.ndarray:
        return rotation(self.heading, self.pitch, self.roll)

    def rays(self, width: int, height: int) -> np.ndarray:
        """3×N unit directions through the pixels' centres, row by row."""
        x, y = ((np.arange(count, dtype=np.float32) + 0.5) * (2 / count) - 1 for count in (width, height))
        x, y = (grid.ravel() for grid in np.meshgrid(x * self.half_width, -y * self.half_width * self.aspect))
        rays = self.turn.astype(np.float32) @ np.stack([x, y, 1 / (1 + self.barrel * (x**2 + y**2))])
        return rays / np.sqrt((rays**2).sum(0))

    def distance_to(self, point: np.ndarray) -> float:
        return math.dist(point, self.position)

    def sees(self, point: np.ndarray, radius: float) -> bool:
        """Whether any of a circle on the ground may be in view."""
        across, _, ahead = point - self.position
        bearing = abs(math.remainder(math.atan2(across, ahead) - self.heading, math.tau))
        return (bearing - math.atan(1.15 * self.half_width)) * math.hypot(across, ahead) < 1.3 * radius


def ego_vehicle(draws: Draws, view: Viewpoint) -> Thing:
    """Headlights, and often a bonnet or a dashboard along the bottom of the picture."""
    colour = np.array(draws.pick([(1, 0.8, 0.52), (1, 0.9, 0.75), (0.85, 0.92, 1)])) * draws.log_uniform(15, 350)
    beams: Thing = [Light((x, 0.72, 2.3), colour, (0, -0.05, 1), draws.uniform(0.25, 0.45), True) for x in (-0.6, 0.6)]
    parts = moved(beams, view.position * (1, 0, 1), view.heading)
    if draws.chance(0.5):
        paint = Material("ego vehicle", draws.shade_of(0.08, 0.1, 0.2, 0.5, draws.hue(0.7, 0.3)), Finish(1), bumps=0.01)
        share = draws.uniform(0.06, 0.28)
        parts += _hump(draws, view, paint, 1.7, share)
        if draws.chance(0.55):
            plastic = Material("ego vehicle", draws.uniform(0.06, 0.25), Finish(draws.uniform(0, 0.4)), grime=0.5)
            parts += _hump(draws, view, plastic, 0.6, share * draws.uniform(0.4, 1.1))
            if draws.chance(0.3):  # a mirror or a mount in an upper corner
                corner = 0.3 * view.half_width * np.array([draws.pick([-1, 1]), view.aspect * draws.uniform(0.4, 1), 0])
                blob = ellipsoid(
                    plastic, corner + (0, 0, 0.3), draws.generator.uniform(0.05, 0.11, 3) * view.half_width
                )
                parts.append(blob.moved(view.turn, view.position))
    return parts


def _hump(draws: Draws, view: Viewpoint, material: Material, distance: float, share: float) -> Thing:
    """A curved panel that ends `distance` ahead, and covers `share` of the picture's height in the middle."""
    x, z = np.meshgrid(np.linspace(-1.3, 1.3, 31) * view.half_width, np.linspace(0.1, 1.2, 14))
    across = x / view.half_width - draws.uniform(-0.25, 0.25)
    creases = draws.uniform(0, 0.012) * np.cos(across * draws.uniform(4, 9))
    drop = (1 - 2 * share) * view.half_width * view.aspect
    y = -drop * (0.75 + 0.25 * z + draws.uniform(0.05, 0.4) * across**2) - 2 * (z - 0.9).clip(0) ** 2 + creases * drop
    grid = np.stack([x, y, z], 2) * distance
    return [sheet(material, grid, grid[..., ::2], smooth_normals(grid)).moved(view.turn, view.position)]
