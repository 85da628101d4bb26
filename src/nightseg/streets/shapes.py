"""Triangle meshes and lights, and the few shapes that everything is built from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from nightseg.streets.materials import Material, circle

Points = Sequence | np.ndarray


@dataclass(frozen=True)
class Mesh:
    """`uv` places each point on the material, in metres. Without `normals` the faces are flat.

    A `mask_only` mesh fills the gaps of a fence or a wheel in the mask, as Cityscapes' labels do.
    """

    material: Material
    points: np.ndarray
    faces: np.ndarray
    uv: np.ndarray
    normals: np.ndarray | None = None
    mask_only: bool = False

    def moved(self, turn: np.ndarray, offset: np.ndarray) -> "Mesh":
        normals = None if self.normals is None else self.normals @ turn.T
        return Mesh(self.material, self.points @ turn.T + offset, self.faces, self.uv, normals, self.mask_only)


@dataclass(frozen=True)
class Light:
    """A point of linear RGB `intensity`. It is half as bright at `spread` radians from its `direction`.

    A `dipped` headlight sends little light upwards.
    """

    position: Points
    intensity: np.ndarray
    direction: Points = (0, -1, 0)
    spread: float = 1.2
    dipped: bool = False

    def moved(self, turn: np.ndarray, offset: np.ndarray) -> "Light":
        return replace(self, position=turn @ self.position + offset, direction=turn @ self.direction)


Thing = list[Mesh | Light]


def rotation(heading: float = 0, pitch: float = 0, roll: float = 0) -> np.ndarray:
    """In radians. A positive heading turns +z towards +x, and a positive pitch turns it up."""
    (ch, sh), (cp, sp), (cr, sr) = ((math.cos(angle), math.sin(angle)) for angle in (heading, pitch, roll))
    about_y = np.array([[ch, 0, sh], [0, 1, 0], [-sh, 0, ch]])
    return about_y @ np.array([[1, 0, 0], [0, cp, sp], [0, -sp, cp]]) @ np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]])


def moved(thing: Thing, offset: Points = (0, 0, 0), heading: float = 0, roll: float = 0, scale: float = 1) -> Thing:
    turn = rotation(heading, roll=roll) * scale
    return [part.moved(turn, np.asarray(offset)) for part in thing]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-20)[..., None]


def sheet(material: Material, grid: np.ndarray, uv: np.ndarray, normals: np.ndarray | None = None) -> Mesh:
    """A surface through rows×columns×3 points."""
    flat_normals = None if normals is None else normals.reshape(-1, 3)
    return Mesh(material, grid.reshape(-1, 3), _grid_faces(*grid.shape[:2]), uv.reshape(-1, 2), flat_normals)


def smooth_normals(grid: np.ndarray) -> np.ndarray:
    return unit(np.cross(np.gradient(grid, axis=0), np.gradient(grid, axis=1)))


def panel(material: Material, corner: Points, across: Points, up: Points) -> Mesh:
    """A parallelogram, with the material's lower left at `corner`."""
    steps = np.array([[[0, 0], [1, 0]], [[0, 1], [1, 1]]])
    return sheet(material, corner + steps @ np.array([across, up]), steps * (math.hypot(*across), math.hypot(*up)))


def plate(material: Material, outline: np.ndarray, centre: Points) -> Mesh:
    """A convex outline of x and y that faces −z, with the middle of the material at `centre`."""
    fan = np.arange(1, len(outline) - 1)
    points = np.column_stack([outline, np.zeros(len(outline))]) + centre
    return Mesh(material, points, np.column_stack([0 * fan, fan, fan + 1]), outline + np.divide(material.size, 2))


_BOX_CORNERS = np.array([
    [(-1, 0, -1), (1, 0, -1), (-1, 1, -1), (1, 1, -1)], [(1, 0, 1), (-1, 0, 1), (1, 1, 1), (-1, 1, 1)],
    [(1, 0, -1), (1, 0, 1), (1, 1, -1), (1, 1, 1)], [(-1, 0, 1), (-1, 0, -1), (-1, 1, 1), (-1, 1, -1)],
    [(-1, 1, -1), (1, 1, -1), (-1, 1, 1), (1, 1, 1)], [(-1, 0, -1), (1, 0, -1), (-1, 0, 1), (1, 0, 1)],
]).reshape(-1, 3) * (0.5, 1, 0.5)  # fmt: skip
_BOX_FACES = (4 * np.arange(6)[:, None, None] + [(0, 1, 2), (1, 3, 2)]).reshape(-1, 3)


def box(material: Material, base: Points, size: Points) -> Mesh:
    """`base` is the middle of its bottom. Each side shows the material from its lower left."""
    width, height, length = size
    sides = np.repeat([(width, height), (length, height), (width, length)], 2, 0)
    uv = sides[:, None] * [(0, 0), (1, 0), (0, 1), (1, 1)]
    return Mesh(material, _BOX_CORNERS * size + base, _BOX_FACES, uv.reshape(-1, 2))


def tube(material: Material, path: Points, radii: float | Points, sides: int = 6, closed: bool = False) -> Mesh:
    """A pipe along a path, with a radius for each point. `closed` rounds its ends."""
    centres = np.array(path, float)
    widths = np.ones(len(centres)) * radii
    steps = unit(centres[1:] - centres[:-1])
    if closed:
        caps = np.array([[0.9], [0.6]])
        first, last = centres[0] - steps[0] * widths[0] * caps, centres[-1] + steps[-1] * widths[-1] * caps[::-1]
        centres = np.vstack([first, centres, last])
        widths = np.hstack([0, 0.75 * widths[0], widths, 0.75 * widths[-1], 0])
        steps = np.vstack([steps[:1], steps[:1], steps, steps[-1:], steps[-1:]])
    along = unit(np.vstack([steps[:1], steps[:-1] + steps[1:], steps[-1:]]))
    axis = np.abs(along).max(0).argmin()
    first_normal = unit(np.eye(3)[axis] - along * along[:, axis, None])
    ring = _ring(sides)
    normals = ring @ np.stack([first_normal, np.cross(along, first_normal)], 1)
    grid = centres[:, None] + normals * widths[:, None, None]
    return sheet(material, grid, _upright_uv(grid), normals)


def loft(material: Material, sections: Points, sides: int = 10) -> Mesh:
    """A body through level ellipses. Each section is its x, y and z, then its radii along x and z."""
    rings = np.array(sections, float)
    grid = np.repeat(rings[:, None, :3], sides + 1, 1)
    grid[..., ::2] += _ring(sides) * rings[:, None, 3:]
    return sheet(material, grid, _upright_uv(grid), smooth_normals(grid))


def ellipsoid(material: Material, centre: Points, radii: float | Points) -> Mesh:
    grid = _SPHERE * radii + centre
    return sheet(material, grid, _upright_uv(grid), _SPHERE)


def _upright_uv(grid: np.ndarray) -> np.ndarray:
    return grid @ np.array([(1, 0), (0, 1), (0.8, 0)])


@cache
def _ring(sides: int) -> np.ndarray:
    return circle(sides)[[*range(sides), 0]]


@cache
def _grid_faces(rows: int, columns: int) -> np.ndarray:
    corners = (np.arange(rows - 1)[:, None] * columns + np.arange(columns - 1)).reshape(-1, 1, 1)
    return (corners + np.array([(0, 1, columns), (1, columns + 1, columns)])).reshape(-1, 3)


_SPHERE = np.array([[(x * math.sin(a), math.cos(a), z * math.sin(a)) for x, z in _ring(10)]
                    for a in np.linspace(0, math.pi, 7)])  # fmt: skip
