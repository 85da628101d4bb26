"""The counts behind boundary IoU (Cheng et al., CVPR 2021): IoU within a band inside each region's outline."""

import math

import cv2
import numpy as np

from nightseg.data.classes import IGNORE
from nightseg.data.masks import count_pairs
from nightseg.evaluation.metrics import class_counts

_BAND_SHARE_OF_DIAGONAL = 0.02


def count_boundaries(truth: np.ndarray, predicted: np.ndarray, ignored: np.ndarray, classes: int) -> np.ndarray:
    """3×C: for each class, the pixels in both bands, in the true band, and in the predicted band.

    The masks are H×W bytes. An index from `classes` up bounds its neighbours, but is not counted. `ignored` is H×W
    booleans: those pixels are in no band, and bound nothing in either mask.
    """
    width = max(round(_BAND_SHARE_OF_DIAGONAL * math.hypot(*truth.shape)), 1)
    blanked = ignored.view(np.uint8) * np.uint8(IGNORE)
    pairs = count_pairs(_bands(truth, blanked, width), _bands(predicted, blanked, width))
    return class_counts(pairs)[:, :classes]


def _bands(mask: np.ndarray, blanked: np.ndarray, width: int) -> np.ndarray:
    """`mask` within `width` of another class or, as in the paper's code, of the picture's edge. 255 elsewhere."""
    # All classes at once: a window holds two classes if its extremes differ. Blanked pixels never are the extreme.
    window = np.ones((2 * width + 1, 2 * width + 1), np.uint8)
    bands = mask | blanked
    uniform = cv2.dilate(mask & ~blanked, window) == cv2.erode(bands, window)
    inner = slice(width, -width), slice(width, -width)
    bands[inner] |= uniform[inner].view(np.uint8) * np.uint8(IGNORE)
    return bands
