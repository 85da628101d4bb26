"""Rays against meshes, by Mitsuba. Vectors are 3×N float32."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nightseg.errors import NightsegError
from nightseg.streets.shapes import Mesh


@dataclass(frozen=True)
class Hits:
    """For each ray: the `distance`, infinite for a miss; the triangle; and the weights of its last two corners."""

    distance: np.ndarray
    face: np.ndarray
    weights: np.ndarray


class Geometry:
    def __init__(self, meshes: Sequence[Mesh]) -> None:
        self.meshes = meshes
        self._mitsuba = mitsuba = vectorised_mitsuba()
        starts = np.cumsum([0, *(len(mesh.points) for mesh in meshes)])
        faces = np.vstack([mesh.faces + start for mesh, start in zip(meshes, starts, strict=False)])
        points = np.vstack([mesh.points for mesh in meshes], dtype=np.float32)
        normals = np.vstack([np.zeros_like(mesh.points) if mesh.normals is None else mesh.normals for mesh in meshes])
        uv = np.vstack([mesh.uv for mesh in meshes])
        self.mesh_of_face = np.repeat(np.arange(len(meshes)), [len(mesh.faces) for mesh in meshes])
        self._corners = np.ascontiguousarray(faces.T)
        self._attributes = np.vstack([normals.T, uv.T], dtype=np.float32)
        first, second, third = (points.take(corner, 0) for corner in self._corners)
        self._flat_normals = normalised(np.ascontiguousarray(np.cross(second - first, third - first).T))

        joined = mitsuba.Mesh("street", len(points), len(faces))
        buffers = mitsuba.traverse(joined)
        buffers["vertex_positions"], buffers["faces"] = points.ravel(), faces.astype(np.uint32).ravel()
        buffers.update()
        self._scene = mitsuba.load_dict({"type": "scene", "street": joined})

    def trace(self, origins: np.ndarray, directions: np.ndarray) -> Hits:
        import drjit

        found = self._scene.ray_intersect_preliminary(self._rays(origins, directions), coherent=True)
        drjit.eval(found.t, found.prim_index, found.prim_uv)
        distance = found.t.numpy()
        hit = np.isfinite(distance)
        return Hits(distance, np.where(hit, found.prim_index.numpy(), 0), np.where(hit, found.prim_uv.numpy(), 0))

    def blocked(self, origins: np.ndarray, directions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        rays = self._rays(origins, directions)
        rays.maxt = self._mitsuba.Float(lengths.astype(np.float32))
        return self._scene.ray_test(rays).numpy()

    def normals_and_uv(self, hits: Hits) -> tuple[np.ndarray, np.ndarray]:
        first, second, third = (self._attributes.take(corner.take(hits.face), 1) for corner in self._corners)
        mixed = first + (second - first) * hits.weights[0] + (third - first) * hits.weights[1]
        # A mesh without normals has zeros here, so its faces' own decide.
        return normalised(mixed[:3] + 1e-3 * self._flat_normals.take(hits.face, 1)), mixed[3:]

    def _rays(self, origins: np.ndarray, directions: np.ndarray) -> Any:
        start, along = (
            np.ascontiguousarray(vectors, np.float32) for vectors in np.broadcast_arrays(origins, directions)
        )
        return self._mitsuba.Ray3f(self._mitsuba.Point3f(start), self._mitsuba.Vector3f(along))


def vectorised_mitsuba() -> Any:
    try:
        import drjit
        import mitsuba
    except ImportError:
        raise NightsegError('Rendering needs Mitsuba. In nightseg\'s folder, run: pip install ".[studies]"') from None
    try:
        mitsuba.set_variant("llvm_ad_rgb")
    except ImportError:
        raise NightsegError(
            "Rendering streets needs the LLVM library. Install it (apt install llvm, or brew install llvm), "
            "or name its file in DRJIT_LIBLLVM_PATH."
        ) from None
    drjit.set_thread_count(1)  # frames are rendered in parallel instead
    return mitsuba


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", first, second)


def normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(dot(vectors, vectors) + 1e-30)
