"""One frame and its mask."""

from collections.abc import Sequence

import cv2
import numpy as np

from nightseg.streets.camera import develop
from nightseg.streets.draws import Draws
from nightseg.streets.layout import build_scene
from nightseg.streets.materials import CLASSES
from nightseg.streets.shading import Lights, Shader
from nightseg.streets.shapes import Light, Mesh
from nightseg.streets.tracing import Geometry
from nightseg.streets.viewpoint import Viewpoint
from nightseg.streets.weather import Weather

# Samples along each side of a pixel.
_SUPERSAMPLING = 1.5


def render_frame(seed: Sequence[int], night: bool, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """An RGB picture and its mask. One seed gives the same street, and so the same mask, by day and by night."""
    draws = Draws(seed, night)
    scene, weather = build_scene(draws, height / width), Weather.drawn(draws)
    meshes = [part for part in scene.parts if isinstance(part, Mesh)]
    solid = [mesh for mesh in meshes if not mesh.mask_only]
    lights = [weather.sun] if weather.sun else [part for part in scene.parts if isinstance(part, Light)]
    geometry = Geometry(solid)
    shader = Shader(geometry, Lights(lights, scene.view), weather, draws.generator)
    light = shader.picture(scene.view, round(width * _SUPERSAMPLING), round(height * _SUPERSAMPLING))
    picture = develop(draws, cv2.resize(light, (width, height), interpolation=cv2.INTER_AREA))
    fillers = [mesh for mesh in meshes if mesh.mask_only]
    return picture, trace_mask(scene.view, [geometry, *([Geometry(fillers)] if fillers else [])], width, height)


def trace_mask(view: Viewpoint, geometries: Sequence[Geometry], width: int, height: int) -> np.ndarray:
    """The class of the nearest surface through each pixel's centre."""
    rays = view.rays(width, height)
    mask, nearest = np.full(width * height, CLASSES.names.index("sky"), np.uint8), np.full(width * height, np.inf)
    for geometry in geometries:
        hits = geometry.trace(view.position[:, None], rays)
        labels = np.array([mesh.material.label for mesh in geometry.meshes], np.uint8)
        nearer = hits.distance < nearest
        mask[nearer], nearest[nearer] = labels[geometry.mesh_of_face[hits.face[nearer]]], hits.distance[nearer]
    return mask.reshape(height, width)
