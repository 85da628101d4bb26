"""The light that reaches the camera: direct light with shadows, ambient light with occlusion, and one reflection."""

from collections.abc import Sequence

import cv2
import numpy as np

from nightseg.streets.shapes import Light, unit
from nightseg.streets.texturing import Surfaces, Textures
from nightseg.streets.tracing import Geometry, Hits, dot, normalised
from nightseg.streets.viewpoint import Viewpoint
from nightseg.streets.weather import Weather

_MOST_LIGHTS = 20
# Points are lit in batches that fit the processor's cache.
_BATCH = 4096
_MIRROR_GLOSS = 0.5
_OCCLUSION_REACH = 2.5
_OFF_SURFACE = 0.02


class Lights:
    """The lights that matter most to a viewpoint."""

    def __init__(self, lights: Sequence[Light], view: Viewpoint) -> None:
        ahead = view.position + 12 * view.turn[:, 2]

        def importance(light: Light) -> float:
            return light.intensity.max() ** 0.5 * light.spread / (np.linalg.norm(light.position - ahead) + 8) ** 2

        chosen = sorted(lights, key=importance)[-_MOST_LIGHTS:]
        self.positions = np.array([light.position for light in chosen], np.float32)
        self._intensities = np.array([light.intensity for light in chosen], np.float32).T
        self._directions = unit(np.array([light.direction for light in chosen], np.float32))
        self._narrowness = 1 / (1 - np.cos(np.array([[light.spread] for light in chosen], np.float32)))
        self._dipped = np.flatnonzero([light.dipped for light in chosen])

    def reflected(self, surfaces: Surfaces, rays: np.ndarray, draw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The unshadowed light sent back along the rays, and for each a light that `draw` picks by its share."""
        light, picked = np.empty_like(rays), np.empty(rays.shape[1], int)
        before = np.tri(len(self.positions), dtype=np.float32) * self._intensities.sum(0)
        for start in range(0, rays.shape[1], _BATCH):
            part = slice(start, start + _BATCH)
            diffuse, specular = self._shares(surfaces, rays, part)
            light[:, part] = surfaces.albedo[:, part] * (self._intensities @ diffuse) + self._intensities @ specular
            running = before @ diffuse
            picked[part] = (running < running[-1] * draw[part]).sum(0)
        return light, picked

    def _shares(self, surfaces: Surfaces, rays: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """Lights×points factors for each light's intensity. The highlight is a GGX lobe."""
        points, normals, back = surfaces.points[:, part], surfaces.normals[:, part], -rays[:, part]
        gloss, places = surfaces.gloss[part], self.positions
        squared = np.maximum((places**2).sum(1)[:, None] - 2 * places @ points + dot(points, points), 0.05)
        inverse = 1 / np.sqrt(squared)
        incidence = np.maximum((places @ normals - dot(points, normals)) * inverse, 0)
        on_axis = (self._directions @ points - (self._directions * places).sum(1)[:, None]) * inverse
        arriving = 1 / ((squared + 1) * (1 + np.square((1 - on_axis) * self._narrowness)))
        rise = (points[1] - places[self._dipped, 1:2]) * inverse[self._dipped]
        arriving[self._dipped] *= (0.6 - 14 * rise).clip(0.07, 1)

        viewing = np.maximum(dot(normals, back), 0.02)
        from_behind = (places @ back - dot(points, back)) * inverse
        halfway = np.minimum(np.square(incidence + viewing) / (2.001 + 2 * from_behind), 1)
        roughness = np.square(0.5 - 0.41 * np.sqrt(gloss))
        strength = roughness * np.sqrt(gloss) * np.minimum(_fresnel(viewing), 0.25) / (4 * viewing + 0.8)
        lobe = strength / np.square(1 + halfway * (roughness - 1))
        returned = surfaces.retroreflection[part] * 0.06 / np.maximum(1.01 - from_behind, 0.01)
        return arriving * incidence * (1 + returned), arriving * lobe * np.minimum(8 * incidence, 1)


class Shader:
    def __init__(self, geometry: Geometry, lights: Lights, weather: Weather, random: np.random.Generator) -> None:
        self._geometry, self._lights, self._weather, self._random = geometry, lights, weather, random
        self._textures = Textures(geometry, random)

    def picture(self, view: Viewpoint, width: int, height: int) -> np.ndarray:
        """H×W×3 linear light."""
        origin, rays = view.position.astype(np.float32)[:, None], view.rays(width, height)
        hits, pixel_angle = self._geometry.trace(origin, rays), 2 * view.half_width / width
        surfaces = self._textures.surfaces(origin, rays, hits, pixel_angle)
        direct, picked = self._lights.reflected(surfaces, rays, self._random.random(rays.shape[1:], np.float32))
        lit, open_to_sky = self._visibility(surfaces, picked, width, height)
        light = direct * lit + self._ambient(surfaces) * open_to_sky + surfaces.emission

        mirrors = np.flatnonzero((surfaces.gloss > _MIRROR_GLOSS) & np.isfinite(hits.distance))
        if len(mirrors):
            light[:, mirrors] += self._reflection(surfaces, rays, mirrors, 8 * pixel_angle)
        return np.ascontiguousarray(self._through_air(light, rays, hits).T).reshape(height, width, 3)

    def _ambient(self, surfaces: Surfaces) -> np.ndarray:
        share = 0.7 + 0.3 * surfaces.normals[1]
        if not self._weather.sun:  # at night it has bounced off the street
            share = share / (1 + np.square(surfaces.points[1] / 14))
        return surfaces.albedo * self._weather.ambient * share

    def _visibility(self, surfaces: Surfaces, picked: np.ndarray, width: int, height: int) -> list[np.ndarray]:
        """How much of the direct and of the ambient light arrives: one ray each for every 2×2 samples, blurred."""
        some = np.arange(width * height).reshape(height, width)[::2, ::2]
        normals = surfaces.normals.take(some.ravel(), 1)
        origins = surfaces.points.take(some.ravel(), 1) + _OFF_SURFACE * normals
        to_light = self._lights.positions.T.take(picked[some.ravel()], 1) - origins
        distance = np.sqrt(dot(to_light, to_light))
        around = normalised(1.01 * normals + normalised(self._random.standard_normal(normals.shape, np.float32)))
        shadowed = self._geometry.blocked(origins, to_light / distance, distance - 0.3)
        enclosed = self._geometry.blocked(origins, around, np.full_like(distance, _OCCLUSION_REACH))
        return [
            1
            - depth
            * cv2.resize(
                cv2.GaussianBlur(dark.reshape(some.shape).astype(np.float32), (0, 0), blur), (width, height)
            ).ravel()
            for dark, depth, blur in ((shadowed, 0.95, 0.6 if self._weather.sun else 1.3), (enclosed, 0.85, 1.6))
        ]

    def _reflection(self, surfaces: Surfaces, rays: np.ndarray, mirrors: np.ndarray, pixel_angle: float) -> np.ndarray:
        normals, incoming, gloss = surfaces.normals.take(mirrors, 1), rays.take(mirrors, 1), surfaces.gloss[mirrors]
        viewing = -dot(normals, incoming)
        origins, outgoing = surfaces.points.take(mirrors, 1) + _OFF_SURFACE * normals, incoming + 2 * viewing * normals
        hits = self._geometry.trace(origins, outgoing)
        seen = self._textures.surfaces(origins, outgoing, hits, pixel_angle)
        direct, _ = self._lights.reflected(seen, outgoing, gloss)
        # Lamps already have their highlights, and would only add speckles here.
        light = 0.6 * direct + self._ambient(seen) + np.minimum(seen.emission, 4)
        strength = _fresnel(viewing.clip(0.1, 1)) * (gloss - _MIRROR_GLOSS) / (1 - _MIRROR_GLOSS)
        return self._through_air(light, outgoing, hits) * strength

    def _through_air(self, light: np.ndarray, rays: np.ndarray, hits: Hits) -> np.ndarray:
        haze = 1 - np.exp(-hits.distance / self._weather.visibility)
        light += (self._weather.horizon - light) * haze
        missed = np.flatnonzero(np.isinf(hits.distance))
        light[:, missed] = self._weather.sky(rays.take(missed, 1))
        return light


def _fresnel(cosine: np.ndarray) -> np.ndarray:
    return 0.05 + 0.95 * (1 - cosine) ** 5
