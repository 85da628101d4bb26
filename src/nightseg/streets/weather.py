"""The sky, the sun and the light that comes from everywhere."""

import math
from dataclasses import dataclass

import numpy as np

from nightseg.streets.draws import Draws
from nightseg.streets.shapes import Light
from nightseg.streets.texturing import noise

_SUN_DISTANCE = 1000.0
_NIGHT_SKIES = ((1, 0.7, 0.45), (1, 0.9, 0.8), (0.8, 0.85, 1), (0.4, 0.55, 1), (0.9, 0.75, 1))


@dataclass(frozen=True)
class Weather:
    """Colours are 3×1 linear light. `cover` is from 0 to 1, and haze hides most things past `visibility` metres."""

    zenith: np.ndarray
    horizon: np.ndarray
    cloud: np.ndarray
    cover: float
    ambient: np.ndarray
    visibility: float
    sun: Light | None
    cloud_offset: float

    @classmethod
    def drawn(cls, draws: Draws) -> "Weather":
        cover, offset, visibility = draws.uniform(), draws.uniform(0, 500), draws.log_uniform(250, 2500)
        if draws.night:
            glow = _column(draws.pick(_NIGHT_SKIES)) * draws.log_uniform(0.0002, 0.012)
            ambient = _column(draws.pick(_NIGHT_SKIES[:3])) * draws.log_uniform(0.012, 0.25) + glow
            return cls(glow * draws.uniform(0.3, 0.9), 1.4 * glow, 1.3 * glow, cover, ambient, visibility, None, offset)
        bearing, elevation = draws.uniform(0, math.tau), draws.uniform(0.3, 1.2)
        towards = np.array([math.sin(bearing), math.tan(elevation), math.cos(bearing)]) * math.cos(elevation)
        strength = draws.uniform(1.5, 4) if cover < 0.7 else 0.15
        sun = Light(towards * _SUN_DISTANCE, np.array([1, 0.92, 0.78]) * strength * _SUN_DISTANCE**2, -towards)
        blue, white = (
            _column((0.2, 0.42, 1)) * draws.uniform(0.7, 1.2),
            _column((0.95, 0.97, 1)) * draws.uniform(1, 1.7),
        )
        return cls(blue, 0.7 * white + 0.3 * blue, white, cover, _column((0.75, 0.82, 0.95)), visibility, sun, offset)

    def sky(self, directions: np.ndarray) -> np.ndarray:
        up = directions[1].clip(0)
        clear = self.zenith + (self.horizon - self.zenith) * np.exp(-5 * up)
        density, shade = noise(directions[::2] / (up + 0.2) * 70 + self.cloud_offset)[:2]
        return clear + (self.cloud * (1 + 0.07 * shade) - clear) * (0.5 * density + 3 * self.cover - 1.1).clip(0, 1)


def _column(colour: tuple[float, float, float]) -> np.ndarray:
    return np.array(colour, np.float32)[:, None]
