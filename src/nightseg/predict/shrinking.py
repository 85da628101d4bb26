"""Resizing a picture for a network, without PyTorch."""

import numpy as np
from PIL import Image

from nightseg.data.pictures import to_float


def resized_planes(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """H×W×3 pixels as 3×h×w floats in [0, 1]. It equals PyTorch's antialiased bilinear resizing."""
    planes = np.empty((3, *size), np.float32)
    for channel, plane in enumerate(planes):  # one at a time, for very large pictures
        whole = Image.fromarray(to_float(pixels[..., channel]))
        plane[:] = np.asarray(whole.resize(size[::-1], Image.Resampling.BILINEAR))
    return planes
