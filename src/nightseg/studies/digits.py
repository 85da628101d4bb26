"""3DMNIST: MNIST's digits as blocks on a plane under one light, 96×96."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np

from nightseg.data.pictures import to_bytes, write_picture
from nightseg.errors import NightsegError
from nightseg.progress import track
from nightseg.studies.rendering import mitsuba, render, rgb

TEST_SETS = ("baseline", "dark", "local", "color")
_SIDE, _TILE = 96, 32  # a picture's side in pixels, and in blocks
# The thesis gives no scene. These follow its channel statistics, in which Dark and Color are plain gains.
_GROUND, _BLOCKS = (0.16, 0.44, 0.34), (0.92, 0.88, 0.42)
_GAINS = {"baseline": 1.0, "dark": 0.4, "color": (0.40, 0.75, 1.00)}
_CORNERS = np.array([[x, y, z] for z in (0, 2) for y in (0, 1) for x in (0, 1)], np.float32)
_FACES = np.array(
    [[4, 5, 7], [4, 7, 6], [0, 1, 5], [0, 5, 4], [1, 3, 7], [1, 7, 5], [3, 2, 6], [3, 6, 7], [2, 0, 4], [2, 4, 6]]
)


def read_mnist(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """N×28×28 digits and their labels, the test file's first."""

    def read(pattern: str, header: int) -> np.ndarray:
        files = {path.name.partition("-")[0]: path for path in sorted(folder.rglob(pattern)) if path.is_file()}
        if not files:
            raise NightsegError(f"{folder} has no {pattern} file. Put MNIST's idx files there, gzipped or not.")
        contents = [
            gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            for _, path in sorted(files.items())
        ]
        return np.concatenate([np.frombuffer(content, np.uint8, offset=header) for content in contents])

    return read("*-images?idx3-ubyte*", 16).reshape(-1, 28, 28), read("*-labels?idx1-ubyte*", 8)


def render_3dmnist(mnist: Path, folder: Path, train: int, test: int) -> None:
    """Write train/ and test_NAME/ as image folders. The test sets show the same digits, none of which is in train/."""
    digits, labels = read_mnist(mnist)
    order = np.random.default_rng(0).permutation(len(digits))
    held_out, kept = order[:test], order[test : test + train]
    jobs = [("train", kept[start : start + 50]) for start in range(0, len(kept), 50)]
    jobs += [("test", held_out[start : start + 50]) for start in range(0, len(held_out), 50)]

    def write(split: str, indices: np.ndarray, pictures: np.ndarray) -> None:
        for index, picture in zip(indices, pictures, strict=True):
            (folder / split / str(labels[index])).mkdir(parents=True, exist_ok=True)
            write_picture(folder / split / str(labels[index]) / f"{index}.png", to_bytes(picture.astype(np.float32)))

    for split, indices in track(jobs, "Rendering 3DMNIST", len(jobs)):
        pictures = _render_digits(
            digits[indices], {"type": "directional", "direction": [-0.1, 0.35, -1], "irradiance": rgb(3.3)}
        )
        if split == "train":
            write("train", indices, pictures)
            continue
        for name, gain in _GAINS.items():
            write(f"test_{name}", indices, pictures * gain)
        write(
            "test_local",
            indices,
            np.concatenate([_render_digits(digits[index, None], _near_lamp(index)) for index in indices]),
        )


def _near_lamp(seed: int) -> dict[str, Any]:
    """Low over one edge, so that the light falls off across the picture and the blocks cast long shadows."""
    angle = np.random.default_rng(seed).uniform(0, 2 * np.pi)
    return {"type": "point", "position": [14 * np.cos(angle), 14 * np.sin(angle), 16], "intensity": rgb(750)}


def _render_digits(digits: np.ndarray, light: dict[str, Any]) -> np.ndarray:
    """Render digits in a row, since a parallel view and a distant light treat each place alike."""
    mi, count = mitsuba(), len(digits)
    which, row, column = np.nonzero(digits > 127)
    places = np.stack([(which - (count - 1) / 2) * _TILE + column - 14, 13 - row, 0 * row], 1)
    properties = mi.Properties()
    properties["face_normals"], properties["bsdf"] = (
        True,
        mi.load_dict({"type": "diffuse", "reflectance": rgb(_BLOCKS)}),
    )
    blocks = mi.Mesh("blocks", 8 * len(places), 10 * len(places), props=properties)
    buffers = mi.traverse(blocks)
    buffers["vertex_positions"] = (places[:, None] + _CORNERS).astype(np.float32).ravel()
    buffers["faces"] = (8 * np.arange(len(places))[:, None, None] + _FACES).astype(np.uint32).ravel()
    buffers.update()
    place = mi.ScalarTransform4f
    ground = {
        "type": "rectangle",
        "to_world": place().scale([count * _TILE, 40, 1]),
        "bsdf": {"type": "diffuse", "reflectance": rgb(_GROUND)},
    }
    view = place().look_at([0, -20, 60], [0, 0, 1], [0, 1, 0]).scale([count * _TILE / 2, count * _TILE / 2, 1])
    strip = render([blocks, ground, light], {"type": "orthographic", "to_world": view}, (_SIDE, count * _SIDE), 4)
    return np.stack(np.split(strip[..., :3], count, 1))
