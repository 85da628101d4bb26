"""From the points that rays hit to what the surfaces there are like."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from nightseg.streets.materials import BRIGHTEST, Material
from nightseg.streets.tracing import Geometry, Hits, dot, normalised

_MIP_LEVELS = 5
_NOISE_SIDE = 512
_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)


@dataclass(frozen=True)
class Surfaces:
    """Vectors and colours are 3×N, and the others N."""

    points: np.ndarray
    normals: np.ndarray
    albedo: np.ndarray
    emission: np.ndarray
    gloss: np.ndarray
    retroreflection: np.ndarray


class Textures:
    """Every material's mipmaps in one table, so that all rays look theirs up at once."""

    def __init__(self, geometry: Geometry, random: np.random.Generator) -> None:
        self._geometry, self._random = geometry, random
        numbers: dict[Material, int] = {}
        self._material_of_mesh = np.array([numbers.setdefault(mesh.material, len(numbers)) for mesh in geometry.meshes])
        colours, finishes = ([level for material in numbers for level in _mipmaps(getattr(material, layer))]
                             for layer in ("colours", "finishes"))  # fmt: skip
        self._colours, self._finishes = (
            np.vstack([one.reshape(-1, 3) for one in layer]) for layer in (colours, finishes)
        )
        self._shapes = np.array([level.shape[1::-1] for level in colours], np.float32).T.copy()
        self._starts = np.cumsum([0, *(level.size // 3 for level in colours)])
        rows = [(*one.size, one.colours.shape[1] / one.size[0], one.grime, one.bumps) for one in numbers]
        self._properties = np.array(rows, np.float32).T.copy()
        self._noise_offset = random.uniform(0, 1000, (2, 1)).astype(np.float32)

    def surfaces(self, origins: np.ndarray, directions: np.ndarray, hits: Hits, pixel_angle: float) -> Surfaces:
        distance = np.where(np.isfinite(hits.distance), hits.distance, 1)
        normals, uv = self._geometry.normals_and_uv(hits)
        facing = dot(normals, directions)
        normals *= -np.sign(facing)
        material = self._material_of_mesh.take(self._geometry.mesh_of_face.take(hits.face))
        properties = self._properties.take(material, 1)
        size, (density, grime, bumps) = properties[:2], properties[2:]
        footprint = distance * pixel_angle / np.sqrt(np.abs(facing) + 0.02)

        level = material * _MIP_LEVELS + np.log2(1.3 * footprint * density + 1e-6).clip(0, _MIP_LEVELS - 1).astype(int)
        shape = self._shapes.take(level, 1)
        # Jitter of half a texel is bilinear filtering, once the samples of a pixel are averaged.
        place = uv / size + (self._random.random(uv.shape, np.float32) - 0.5) * 0.7 / shape
        column, row = np.minimum((place - np.floor(place)) * shape, shape - 1).astype(int)
        columns, rows = shape.astype(int)
        texel = self._starts.take(level) + (rows - 1 - row) * columns + column
        colour = (_LEVELS**2.2).take(self._colours.take(texel, 0).T)
        gloss, glow, retroreflection = _LEVELS.take(self._finishes.take(texel, 0).T)

        uv = uv + self._noise_offset
        coarse, fine = noise(uv * 22), noise(uv * 170) / (1 + 25 * footprint)
        stains = np.exp(grime * (0.4 * coarse[0] + 0.35 * fine[0]))
        return Surfaces(
            points=origins + directions * distance,
            normals=normalised(normals + bumps * 0.6 * (fine[1:] + 0.3 * coarse[1:])),
            albedo=np.minimum(colour * stains, 0.9),
            emission=colour * (BRIGHTEST * np.square(np.square(glow)) * stains),
            gloss=(gloss * (1 + 0.6 * grime * coarse[1])).clip(0, 1),
            retroreflection=retroreflection,
        )


def noise(places: np.ndarray) -> np.ndarray:
    """Four planes of fractal noise with unit spread, at 2×N places in texels."""
    column, row = places.astype(np.int32) & (_NOISE_SIDE - 1)
    return _noise_tile().take(row * _NOISE_SIDE + column, 1)


@cache
def _noise_tile() -> np.ndarray:
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(_NOISE_SIDE), np.fft.fftfreq(_NOISE_SIDE)))
    white = np.random.default_rng(0).normal(size=(4, _NOISE_SIDE, _NOISE_SIDE))
    tile = np.fft.irfft2(np.fft.rfft2(white) * (frequency > 0) / (frequency + 0.006) ** 1.3)
    return (tile / tile.std()).astype(np.float32).reshape(4, -1)


def _mipmaps(image: np.ndarray) -> list[np.ndarray]:
    levels = [image]
    while len(levels) < _MIP_LEVELS:
        rows, columns = levels[-1].shape[:2]
        half = ((columns + 1) // 2, (rows + 1) // 2)
        levels.append(
            cv2.resize(levels[-1], half, interpolation=cv2.INTER_LINEAR) if rows * columns > 1 else levels[-1]
        )
    return levels
