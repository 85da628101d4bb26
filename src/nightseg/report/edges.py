"""The invariant W for a report's thumbnails, which must be drawn without PyTorch."""

import cv2
import numpy as np

from nightseg.data.pictures import to_bytes, to_float
from nightseg.physics.formulas import EPS, GAUSSIAN_COLOUR, w_term

_REACH = 4  # CIConv's, at σ = 1
_DRAWN_DEVIATIONS = 2.5


def draw_w(pixels: np.ndarray) -> np.ndarray:
    """H×W bytes, as `nightseg invariant W` draws them."""
    offsets = np.arange(-_REACH, _REACH + 1, dtype=np.float32)
    bell = np.exp(-0.5 * offsets**2)
    smooth, derive = bell / bell.sum(), offsets * bell / np.abs(offsets * bell).sum()
    planes = to_float(pixels) @ np.array(GAUSSIAN_COLOUR, np.float32).T
    level, across, down = (
        cv2.split(cv2.sepFilter2D(planes, -1, *taps, borderType=cv2.BORDER_REPLICATE))
        for taps in ((smooth, smooth), (derive, smooth), (smooth, derive))
    )
    edges = np.log(sum(w_term(*level, *slope, EPS) for slope in (across, down)) + EPS)  # type: ignore[call-arg]
    return to_bytes(0.5 + (edges - edges.mean()) / np.sqrt(edges.var() + EPS) / (2 * _DRAWN_DEVIATIONS))
