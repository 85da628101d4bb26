"""What the rendered data sets share."""

from typing import Any

import numpy as np
import torch

from nightseg.data.pictures import to_bytes
from nightseg.errors import NightsegError
from nightseg.physics.colour import to_srgb


def mitsuba() -> Any:
    try:
        import mitsuba
    except ImportError:
        raise NightsegError(
            "Rendering needs Mitsuba. Install nightseg with its extra: pip install '.[studies]'."
        ) from None
    mitsuba.set_variant("scalar_rgb")
    return mitsuba


def rgb(value: Any) -> dict[str, Any]:
    return {"type": "rgb", "value": np.broadcast_to(value, 3).tolist()}


def render(parts: list[Any], camera: dict[str, Any], size: tuple[int, int], samples: int) -> np.ndarray:
    """H×W×3 linear light, with direct lighting only."""
    film = {"type": "hdrfilm", "height": size[0], "width": size[1], "rfilter": {"type": "box"}}
    sensor = camera | {"film": film, "sampler": {"type": "stratified", "sample_count": samples}}
    scene = {"type": "scene", "integrator": {"type": "direct", "bsdf_samples": 0}, "sensor": sensor}
    return np.array(mitsuba().render(mitsuba().load_dict(scene | {f"part{n}": part for n, part in enumerate(parts)})))


def encode(light: np.ndarray) -> np.ndarray:
    return to_bytes(to_srgb(torch.from_numpy(light).float().clamp(0, 1)).numpy())
